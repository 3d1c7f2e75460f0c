"""Folded lists of names: `gpu[03-08],login1`.

Only the last number of a name is folded. ClusterShell's NodeSet folds them all, which takes
quadratic time on names like `ip-10-0-1-23`, and it gives `@`, `!` and `&` a meaning. Its RangeSet
is much slower than `fold_numbers`.

A few bytes can stand for a million names. For a list that a job's owner wrote, use `validate`,
`count` and `select`, which never spell them out.
"""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, product
from math import prod
from typing import Generic, NamedTuple, TypeVar

MAX_NAMES = 1_000_000
RESERVED_CHARACTERS = frozenset(",[]")

_CACHE_BYTES = 4 * 2**20
_DIGITS, _MOST_DIGITS = "0123456789", 9
_UP_TO_LAST_DIGIT = re.compile(r".*[0-9]|", re.DOTALL)
_ITEM = re.compile(r"(?:[^,\[\]]+|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")


# A width, and numbers that are all written with so many digits, so that they sort as text too.
_Span = tuple[int, range]


class _Item(NamedTuple):
    """`r[1-2]n[08-09]-ib` has the prefix `r`, and two brackets, each with the text after it."""

    prefix: str
    brackets: list[tuple[list[_Span], str]]


class _Cache(Generic[KeyT, ValueT]):
    """Bounded in bytes, because one entry may be a million times the size of another."""

    def __init__(self) -> None:
        self._entries: dict[KeyT, ValueT] = {}
        self._bytes = 0
        self.get: Callable[[KeyT], ValueT | None] = self._entries.get

    def keep(self, key: KeyT, value: ValueT, folded: str, names: Collection[str]) -> None:
        size = 300 + len(folded) + 100 * len(names) + sum(map(len, names))
        if size > _CACHE_BYTES:
            return
        if self._bytes + size > _CACHE_BYTES:
            self._entries.clear()
            self._bytes = 0
        self._entries[key] = value
        self._bytes += size


_folded: _Cache[frozenset[str], str] = _Cache()
_expanded: _Cache[str, tuple[str, ...]] = _Cache()


def fold(names: Iterable[str]) -> str:
    members = frozenset(names)
    if (folded := _folded.get(members)) is None:
        folded = _fold(members)
        _folded.keep(members, folded, folded, members)
    return folded


def _fold(names: frozenset[str]) -> str:
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    items = []
    for name in names:
        head, suffix = name, ""
        if name[-1:] not in _DIGITS and (match := _UP_TO_LAST_DIGIT.match(name)):
            head, suffix = match[0], name[match.end() :]
        prefix = head.rstrip(_DIGITS)
        if 0 < len(number := head[len(prefix) :]) <= _MOST_DIGITS:
            numbers[prefix, suffix].append(number)
        else:
            items.append(name)
    for (prefix, suffix), found in numbers.items():
        items.append(prefix + (found[0] if len(found) == 1 else f"[{fold_numbers(found)}]") + suffix)
    return ",".join(sorted(items))


def fold_numbers(numbers: Iterable[str]) -> str:
    """`08-11,14`. A range that begins with a padded number keeps to its width."""
    ordered = sorted(set(numbers))
    ordered.sort(key=len)
    pieces, first, last, expected = [], "", "", -1
    for written in ordered:
        number = int(written)
        if number != expected or (len(written) != len(first) and (written[0] == "0" or _is_padded(first))):
            pieces.append(first if first is last else f"{first}-{last}")
            first = written
        last, expected = written, number + 1
    pieces.append(first if first is last else f"{first}-{last}")
    return ",".join(pieces[1:])


def _is_padded(number: str) -> bool:
    return len(number) > 1 and number[0] == "0"


def abridge(names: Iterable[str], limit: int = 120) -> str:
    """A folded list for people to read: cut at a comma, with the total, if it is long."""
    members = frozenset(names)
    folded = fold(members)
    if len(folded) <= limit:
        return folded
    head = folded[:limit].rsplit(",", 1)[0]
    closing = "]" if head.count("[") > head.count("]") else ""
    return f"{head},…{closing} ({len(members):,} in all)"


def validate(hostlist: str) -> None:
    """Raises ValueError, with the cause, for a list that the other functions here would refuse."""
    if "[" in hostlist or "]" in hostlist or len(hostlist) > MAX_NAMES:
        _parse(hostlist)


def count(hostlist: str) -> int:
    return sum(map(_size, _parse(hostlist)))


def expand(hostlist: str) -> tuple[str, ...]:
    if (names := _expanded.get(hostlist)) is None:
        names = tuple(chain.from_iterable(map(_spell, _parse(hostlist))))
        _expanded.keep(hostlist, names, hostlist, names)
    return names


def select(hostlist: str, ordered: Sequence[str]) -> set[str]:
    """Those of the sorted names that are in the list."""
    chosen: set[str] = set()
    for item in _parse(hostlist):
        stems = {item.prefix}
        for spans, text in item.brackets:
            stems = {found for stem in stems for span in spans for found in _continued(stem, span, text, ordered)}
        chosen.update(name for name in stems if name in ordered[(at := bisect_left(ordered, name)) : at + 1])
    return chosen


def _continued(stem: str, span: _Span, text: str, ordered: Sequence[str]) -> list[str]:
    """The stem, a number of the span and the text, at least wherever one of the sorted names starts that way.

    It goes through the numbers or through the names, whichever are fewer.
    """
    width, numbers = span
    first, last = (f"{stem}{numbers[end]:0{width}}" for end in (0, -1))
    start, stop = bisect_left(ordered, first), bisect_left(ordered, last + chr(sys.maxunicode))
    if len(numbers) < stop - start:
        return [f"{stem}{number:0{width}}{text}" for number in numbers]
    written = [name[len(stem) : len(first)] for name in ordered[start:stop] if name.startswith(text, len(first))]
    return [
        stem + digits + text for digits in written if digits.isascii() and digits.isdigit() and int(digits) in numbers
    ]


def _spell(item: _Item) -> Iterator[str]:
    choices = [
        [str(number).zfill(width) + text for width, numbers in spans for number in numbers]
        for spans, text in item.brackets
    ]
    return map("".join, product([item.prefix], *choices))


def _size(item: _Item) -> int:
    return prod([sum([len(numbers) for _, numbers in spans]) for spans, _ in item.brackets])


def _parse(hostlist: str) -> list[_Item]:
    try:
        unpaired = _BRACKETS.sub("", hostlist)
        if "[" in unpaired or "]" in unpaired:
            raise ValueError("a [ is not closed" if "[" in unpaired else "a ] has no [ before it")
        items, total = [], 0
        for written in _ITEM.findall(hostlist):
            pieces = _BRACKETS.split(written)
            items.append(item := _Item(pieces[0], list(zip(map(_spans, pieces[1::2]), pieces[2::2], strict=True))))
            if (total := total + _size(item)) > MAX_NAMES:
                raise ValueError(f"it has more than {MAX_NAMES:,} names")
    except ValueError as error:
        raise ValueError(f"{hostlist[:60]!r} is not a host list: {error}") from None
    return items


def _spans(bracket: str) -> list[_Span]:
    """In order, and with no number twice unless ranges with a step overlap."""
    distinct, covered_width, covered = [], 0, 0
    for width, start, stop, step in sorted(chain.from_iterable(map(_range, bracket.split(",")))):
        numbers = range(start, stop, step)
        if width == covered_width and start < covered:
            numbers = numbers[bisect_left(numbers, covered) :]
        if numbers:
            distinct.append((width, numbers))
            if step == 1:
                covered_width, covered = width, stop
    return distinct


def _range(written: str) -> list[tuple[int, int, int, int]]:
    """For each width in it: that, and the start, stop and step."""
    if not (match := _RANGE.fullmatch(written := written.strip())):
        raise ValueError(f"{written[:20]!r} is not a number or a range such as 01-16")
    low, high, every = match.groups()
    start = int(low)
    stop, step = int(high) + 1 if high else start + 1, int(every) if every else 1
    if stop <= start:
        raise ValueError(f"{written} runs backwards")
    if high and len(low) != len(high) and (_is_padded(low) or _is_padded(high)):
        raise ValueError(f"the ends of {written} are padded to different widths")
    found, width = [], len(low)
    while high and width < len(high):
        found.append((width, start, 10**width, step))
        start, width = start + len(range(start, 10**width, step)) * step, width + 1
    found.append((width, start, stop, step))
    return found
