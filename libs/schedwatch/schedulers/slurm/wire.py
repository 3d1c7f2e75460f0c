"""The forms that numbers and lists take in slurmrestd's replies, which differ from one API version to the next."""

from msgspec import Struct

_UNSET_32 = 0xFFFFFFFE
_UNSET_16 = (0xFFFE, 0xFFFF)


class Wire(Struct, gc=False):
    pass


class NoVal(Struct, frozen=True, gc=False):
    set: bool
    infinite: bool = False
    number: int = 0


Number = int | NoVal | None
Words = str | tuple[str, ...]


def value_of(number: Number) -> int | None:
    if isinstance(number, NoVal):
        return number.number if number.set and not number.infinite else None
    return number


def limit_of(number: Number) -> int | None:
    value = value_of(number)
    return value if value is not None and 0 <= value < _UNSET_32 else None


def seconds_of(minutes: Number) -> int | None:
    limit = limit_of(minutes)
    return None if limit is None else limit * 60


def required(number: Number, field: str) -> int:
    value = value_of(number)
    if value is None:
        raise ValueError(f"`{field}` has no value")
    return value


def list_of(words: Words | None) -> list[str]:
    return [words] if isinstance(words, str) else list(words or ())


def count_of(number: Number) -> int:
    """0 if it is not set."""
    value = value_of(number) or 0
    return value if 0 < value < _UNSET_32 and value not in _UNSET_16 else 0
