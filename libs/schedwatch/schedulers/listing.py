"""A scheduler's list of jobs or nodes, followed from poll to poll so that reading it costs what has changed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress, count, repeat
from operator import is_
from typing import Any, Generic, TypeVar

from schedwatch.schedulers.records import UNREADABLE, Refusals, unless_all_failed

RawT = TypeVar("RawT")
RowT = TypeVar("RowT")
RecordT = TypeVar("RecordT")

Column = dict[str, Any]

# So many new entries are read together.
_BATCH = 1000


class Listing(ABC, Generic[RawT, RowT, RecordT]):
    """Each poll calls `begin`, `take` and `finish`. One that fails before `finish` changes nothing.

    An entry that is the same as at the last poll costs one look-up. Of any other, the fields that move are split off
    into columns, and the rest is looked up. Only if that is new too is a record made. Entries are known by their
    hashes, because they would be most of the memory if they were kept.
    """

    def __init__(self, what: str, columns: int) -> None:
        self._what = what
        # By name. The dict of records is changed in place, and a column never is.
        self.records: dict[str, RecordT] = {}
        self.columns: list[Column] = [{} for _ in range(columns)]
        # An entry's key stands for all of it but the fields that move.
        self._keys: dict[int, int] = {}
        self._by_key: dict[int, RecordT | None] = {}
        self._unclear: dict[int, RawT] = {}
        self._same_name: dict[str, list[RecordT]] = {}
        self._forgotten: list[RecordT | None] = []
        self._replaced: dict[str, RecordT | None] = {}
        self._poll = _Poll[RawT, RecordT]({}, columns)

    @abstractmethod
    def _split(self, raws: list[RawT]) -> tuple[list[RowT], Iterable[int]]:
        """The entries with the fields that move set apart, and their keys."""

    @abstractmethod
    def _convert(self, row: RowT) -> RecordT | None:
        """None for an entry that stands for nothing."""

    @abstractmethod
    def _moving(self, records: list[RecordT], rows: list[RowT], /) -> Sequence[Column]:
        """What each column has for these."""

    @abstractmethod
    def _names(self, records: Iterable[RecordT], /) -> Iterable[str]: ...

    def _hashes(self, raws: list[RawT]) -> Iterable[int]:
        return map(hash, raws)

    def _merge(self, records: list[RecordT], /) -> RecordT:
        """Of the entries that have one name."""
        return records[-1]

    def _is_unclear(self, record: RecordT, /) -> bool:
        """Whether its entry must be kept for `convert_again`."""
        return False

    def begin(self) -> None:
        self._poll = _Poll(self._keys.copy(), len(self.columns))

    def take(self, raws: list[RawT]) -> None:
        poll = self._poll
        found = map(poll.unseen.pop, self._hashes(raws), repeat(None))
        if new := list(compress(count(), map(is_, found, repeat(None)))):
            poll.raws += map(raws.__getitem__, new)
            poll.positions += map((poll.taken + 1).__add__, new)
        poll.taken += len(raws)
        if len(poll.raws) >= _BATCH:
            self._read_batch()

    def finish(self, refusals: Refusals) -> None:
        self._read_batch()
        poll, self._poll = self._poll, _Poll({}, 0)
        listed = set(poll.keys.values())
        for entry in poll.unseen:
            del self._keys[entry]
        self._keys.update(poll.keys)
        gone, added = (
            set(poll.unseen.values()) - listed,
            {key: poll.records[key] for key in poll.records if key in listed},
        )
        # Two entries can have one key, and only one of them may have gone.
        if len(self._keys) != len(self._by_key) - len(gone) + len(added):
            gone.difference_update(self._keys.values())
        removed, self._forgotten = [*self._forgotten, *map(self._by_key.pop, gone)], []
        self._by_key.update(added)
        for key in gone:
            self._unclear.pop(key, None)
        self._unclear.update((key, raw) for key, raw in poll.unclear.items() if key in listed)
        poll.names.update(self._replace(removed, added.values()))
        self.columns = [_revised(*pair, poll.names) for pair in zip(self.columns, poll.columns, strict=True)]
        refusals.include(poll.refusals)
        unless_all_failed(self._what, self.records, poll.refusals.first)

    def convert_again(self, outdated: Callable[[RecordT], object]) -> None:
        """Unclear records, once more is known. One that can no longer be read stays as it is."""
        for key, raw in list(self._unclear.items()):
            if (old := self._by_key[key]) and outdated(old):
                try:
                    new = self._by_key[key] = self._convert(self._split([raw])[0][0])
                except UNREADABLE:
                    continue
                self._replace([old], [new])
                if not (new and self._is_unclear(new)):
                    del self._unclear[key]

    def forget(self) -> None:
        """The next poll makes every record anew."""
        self._forgotten += self._by_key.values()
        self._keys, self._by_key, self._unclear = {}, {}, {}

    def take_replaced(self) -> dict[str, RecordT | None]:
        """By name, what there was before of each record that has come, changed or gone since the last call."""
        replaced, self._replaced = self._replaced, {}
        return replaced

    def _read_batch(self) -> None:
        poll = self._poll
        raws, positions, poll.raws, poll.positions = poll.raws, poll.positions, [], []
        for start in range(0, len(raws), 2 * _BATCH):
            self._read_or_refuse(raws[start : start + 2 * _BATCH], positions[start : start + 2 * _BATCH])

    def _read_or_refuse(self, raws: list[RawT], positions: list[int]) -> None:
        """Halves them until those that cannot be read are alone."""
        try:
            self._read(raws)
        except UNREADABLE as error:
            if not (half := len(raws) // 2):
                self._poll.refusals.refuse(self._what, positions[0], error)
                return
        else:
            return
        self._read_or_refuse(raws[:half], positions[:half])
        self._read_or_refuse(raws[half:], positions[half:])

    def _read(self, raws: list[RawT]) -> None:
        poll = self._poll
        rows, found = self._split(raws)
        keys = list(found)
        records = list(map(self._by_key.get, keys))
        for index in list(compress(count(), map(is_, records, repeat(None)))):
            if (key := keys[index]) not in poll.records and key not in self._by_key:
                record = poll.records[key] = self._convert(rows[index])
                if record and self._is_unclear(record):
                    poll.unclear[key] = raws[index]
            records[index] = poll.records.get(key)
        present = list(filter(None, records))
        moving = self._moving(present, list(compress(rows, records)))
        for column, moved in zip(poll.columns, moving, strict=True):
            column.update(moved)
        poll.names.update(self._names(present))
        poll.keys.update(zip(self._hashes(raws), keys, strict=True))

    def _replace(self, removed: Iterable[RecordT | None], added: Iterable[RecordT | None]) -> list[str]:
        """Gives the names that are gone."""
        records, same_name, to_merge = self.records, self._same_name, set()
        old, new = list(filter(None, removed)), list(filter(None, added))
        names = list(self._names(old))
        for name, record in zip(names, old, strict=True):
            self._replaced.setdefault(name, records.get(name))
            if name in same_name:
                same_name[name].remove(record)
                to_merge.add(name)
            else:
                del records[name]
        for name, record in zip(self._names(new), new, strict=True):
            if (other := records.get(name)) is None:
                records[name] = record
            else:
                same_name.setdefault(name, [other]).append(record)
                to_merge.add(name)
            self._replaced.setdefault(name, other)
        for name in to_merge:
            if same := same_name[name]:
                records[name] = self._merge(same)
            else:
                del records[name], same_name[name]
        return [name for name in names if name not in records]


class _Poll(Generic[RawT, RecordT]):
    """What a poll has found so far."""

    def __init__(self, unseen: dict[int, int], columns: int) -> None:
        self.unseen, self.taken, self.refusals = unseen, 0, Refusals()
        # The new entries that are still to be read, and where they are in the list.
        self.raws: list[RawT] = []
        self.positions: list[int] = []
        # Of those that have been read.
        self.keys: dict[int, int] = {}
        self.records: dict[int, RecordT | None] = {}
        self.unclear: dict[int, RawT] = {}
        self.names: set[str] = set()
        self.columns: list[Column] = [{} for _ in range(columns)]


def _revised(column: Column, moved: Column, names: Collection[str]) -> Column:
    """With `moved` in place of all that it had for these names. It is the same object if that changes nothing."""
    unset = (column.keys() & names).difference(moved)
    if not unset and moved.items() <= column.items():
        return column
    column = column.copy()
    column.update(moved)
    for name in unset:
        del column[name]
    return column
