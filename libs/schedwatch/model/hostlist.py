"""Folded lists of names: `gpu[03-08],login1`.

Only the last number of a name is folded. ClusterShell's NodeSet folds them all, which takes
quadratic time on names like `ip-10-0-1-23`, and it gives `@`, `!` and `&` a meaning.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from math import prod

from ClusterShell.RangeSet import RangeSet, RangeSetException

MAX_NAMES = 1_000_000
RESERVED_CHARACTERS = frozenset(",[]")

_LAST_NUMBER = re.compile(r"(.*?)(?<![0-9])([0-9]{1,9})([^0-9]*)", re.DOTALL)
_ITEM = re.compile(r"(?:[^,\[\]]+|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"(\d+)-(\d+)")


def fold(names: Iterable[str]) -> str:
    return _fold(frozenset(names))


@lru_cache(maxsize=512)
def _fold(names: frozenset[str]) -> str:
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    items = []
    for name in names:
        if match := _LAST_NUMBER.fullmatch(name):
            numbers[match[1], match[3]].append(match[2])
        else:
            items.append(name)
    for (prefix, suffix), found in numbers.items():
        items.append(prefix + (found[0] if len(found) == 1 else f"[{fold_numbers(found)}]") + suffix)
    return ",".join(sorted(items))


def fold_numbers(numbers: Iterable[str]) -> str:
    ranges = RangeSet()
    ranges.update(numbers)
    return str(ranges)


@lru_cache(maxsize=4096)
def expand(hostlist: str) -> tuple[str, ...]:
    if "[" not in hostlist:
        return tuple(filter(None, hostlist.split(",")))
    names: list[str] = []
    for item in _ITEM.findall(hostlist):
        pieces = _BRACKETS.split(item)
        if len(names) + prod(_size(ranges) for ranges in pieces[1::2]) > MAX_NAMES:
            raise ValueError(f"the host list {hostlist[:60]!r} has more than {MAX_NAMES:,} names")
        try:
            choices = [RangeSet(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        except RangeSetException:
            raise ValueError(f"{hostlist[:60]!r} is not a host list") from None
        names.extend(map("".join, product(*choices)))
    return tuple(names)


def _size(ranges: str) -> int:
    return ranges.count(",") + 1 + sum(abs(int(high) - int(low)) for low, high in _RANGE.findall(ranges))


def abridge(names: Iterable[str], limit: int = 120) -> str:
    """A folded list for people to read: cut at a comma, with the total, if it is long."""
    members = frozenset(names)
    folded = _fold(members)
    if len(folded) <= limit:
        return folded
    head = folded[:limit].rsplit(",", 1)[0]
    closing = "]" if head.count("[") > head.count("]") else ""
    return f"{head},…{closing} ({len(members):,} in all)"
