import re
from typing import Self
from unicodedata import normalize

from schedwatch.model.scrubbing import quoted
from schedwatch.model.settings import Duration, Settings

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])(i?))?(?:b|bytes?)?", re.IGNORECASE)
_SMALLEST = 10_000


class Size(int):
    """A number of bytes, as people type it: 500MB, 2 GB, 1.5GiB."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (found := _SIZE.fullmatch(normalize("NFKC", str(text)).strip())):
            raise ValueError(f'{quoted(text, "that")} is not a size; write one like "500MB" or "2 GiB"')
        power = " kmgt".index((found[2] or " ").lower())
        if (size := float(found[1]) * (1024 if found[3] else 1000) ** power) < _SMALLEST:
            raise ValueError(f'{quoted(text, "that")} is less than 10 kB; give it a unit, like "500MB" or "2 GiB"')
        return cls(min(size, 2**60))


class HistorySettings(Settings, frozen=True, kw_only=True):
    """The [history] table."""

    enabled: bool = True
    keep: Duration = Duration(days=14)
    max_size: Size = Size(2 * 10**9)

    def __post_init__(self) -> None:
        if self.keep < Duration(seconds=1):
            raise ValueError("keep must be at least 1s; to keep nothing, write enabled = false")
