"""What has changed between two polls' records. Each step works from this, so that its cost follows the changes."""

from collections.abc import Iterable, Mapping
from itertools import compress, repeat
from operator import is_not
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Changes(NamedTuple, Generic[T]):
    """The records that are new or changed, and the keys that are gone."""

    changed: dict[str, T]
    removed: list[str]


class _Revision(dict[str, T]):
    """Records that know how they differ from those that they were made from, without keeping those alive."""

    __slots__ = ("changes", "made_from", "mark")
    changes: Changes[T]
    made_from: object
    mark: object


def revised(before: dict[str, T], changed: Mapping[str, T], removed: Iterable[str] = ()) -> dict[str, T]:
    """A changed copy, which must not be changed in place. A key that is both changed and removed stays."""
    changes = Changes(
        {key: record for key, record in changed.items() if before.get(key) != record},
        [key for key in dict.fromkeys(removed) if key in before and key not in changed],
    )
    if isinstance(before, _Revision) and not any(changes):
        return before
    after = _Revision(before)
    after.update(changes.changed)
    for key in changes.removed:
        del after[key]
    after.mark, after.made_from = object(), getattr(before, "mark", None)
    after.changes = changes if after.made_from else Changes({}, [])
    return after


def compare(before: Mapping[str, T], now: Mapping[str, T]) -> Changes[T]:
    """It costs nothing if `now` was `revised` from `before`, and otherwise one pass. Do not change what it gives."""
    if before is now:
        return Changes({}, [])
    if isinstance(before, _Revision) and isinstance(now, _Revision) and now.made_from is before.mark:
        return now.changes
    if not before:
        return Changes(dict(now), [])
    gone = dict(before)
    # An unchanged record is nearly always the very same object, which can be seen without a Python loop.
    others = compress(now.items(), map(is_not, map(gone.pop, now, repeat(None)), now.values()))
    return Changes({key: value for key, value in others if before.get(key) != value}, list(gone))
