"""Converts a scheduler's records one by one, so that a bad one costs only itself."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from schedwatch.model.errors import PollError
from schedwatch.model.hostlist import RESERVED_CHARACTERS
from schedwatch.model.words import clip
from schedwatch.schedulers.spool import Body

RawT = TypeVar("RawT")
RecordT = TypeVar("RecordT")
NumberT = TypeVar("NumberT", int, float)

# The model's limit for any number.
LARGEST = 2**62
UNREADABLE = (ValueError, ArithmeticError, RecursionError)

# What schedulers call the records that become jobs.
_JOB_RECORDS = frozenset({"job", "pods", "application", "request"})
# Half a surrogate pair is the group. The other two forms are matched only so that they are stepped over.
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")
_NOT_FINITE = re.compile(rb"(?:NaN|Infinity)(?=\s*[,}\]])")


class Refusals:
    """Keeps one unreadable record from costing the rest, and keeps its loss visible."""

    def __init__(self) -> None:
        self.count = 0
        # How many of them are known to be jobs.
        self.jobs = 0
        self.first = ""

    def add(self, problem: str) -> None:
        self.count += 1
        self.first = self.first or clip(problem, 300)

    def refuse(self, what: str, position: int, error: Exception) -> str:
        self.jobs += what in _JOB_RECORDS
        self.add(problem := f"{what} record {position}: {error}")
        return problem

    def include(self, others: "Refusals") -> None:
        self.count, self.jobs = self.count + others.count, self.jobs + others.jobs
        self.first = self.first or others.first

    def convert(self, what: str, raws: Iterable[RawT], convert: Callable[[RawT], RecordT]) -> list[RecordT]:
        records, problem = [], ""
        for position, raw in enumerate(raws, 1):
            try:
                records.append(convert(raw))
            except UNREADABLE as error:
                problem = self.refuse(what, position, error)
        return unless_all_failed(what, records, problem)


class Reuse(Generic[RawT, RecordT]):
    """Converts only what has changed since the last poll, which is usually a few records in a hundred."""

    def __init__(self, what: str, convert: Callable[[RawT], RecordT | None], key: Callable[[RawT], int] = hash) -> None:
        self._what, self._convert, self._key = what, convert, key
        # By the hash of the raw record, which would be most of the memory if it were kept.
        self._known: dict[int, RecordT | None] = {}

    def convert(self, raws: Sequence[RawT], refusals: Refusals) -> list[RecordT]:
        keys = list(map(self._key, raws))
        records, problem = list(map(self._known.get, keys)), ""
        for position in [position for position, record in enumerate(records) if record is None]:
            try:
                records[position] = self._convert(raws[position])
            except UNREADABLE as error:
                problem = refusals.refuse(self._what, position + 1, error)
        self._known = dict(zip(keys, records, strict=True))
        return unless_all_failed(self._what, list(filter(None, records)), problem)

    def forget(self, outdated: Callable[[RecordT], object]) -> None:
        """These are converted again, as something else that they depend on has changed."""
        self._known = {key: record for key, record in self._known.items() if record and not outdated(record)}


def unless_all_failed(what: str, records: list[RecordT], problem: str) -> list[RecordT]:
    """Without its jobs, a cluster's nodes can still be judged, and the only job may be the bad one."""
    if problem and not records and what not in _JOB_RECORDS:
        raise PollError(f"no {what} record can be read ({problem}); schedwatch may need an upgrade")
    return records


def checked(number: NumberT, field: str, least: int = 0, most: int = LARGEST) -> NumberT:
    """A number outside the model's range would make the whole observation unreadable to the next service."""
    if not least <= number <= most:
        raise ValueError(f"{field} is {clip(str(number), 40)}, which is out of range")
    return number


def node_name(name: str) -> str:
    """Sets of nodes travel as host lists."""
    if not name or not RESERVED_CHARACTERS.isdisjoint(name):
        raise ValueError(f"{name[:60]!r} cannot be a node's name")
    return name


def decode_reply(decode: Callable[[Body], RawT], body: Body) -> RawT:
    """Some servers write NaN, Infinity or half a surrogate pair. None is JSON, and one would cost the whole reply."""
    try:
        return decode(body)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        if not (_NOT_FINITE.search(body) or any(match[1] for match in _ESCAPE.finditer(body))):
            raise
    repaired = _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)
    # Too large for a float: it is refused if it is read, and is harmless if not.
    return decode(_NOT_FINITE.sub(b"1e999", repaired))


def record_decoder(wire: type[RawT]) -> Callable[[msgspec.Raw], RawT]:
    decode = msgspec.json.Decoder(wire).decode
    return lambda raw: decode(str(raw, "utf-8", "replace"))


def decode_each(what: str, raws: Iterable[msgspec.Raw], wire: type[RawT], refusals: Refusals) -> list[RawT]:
    return refusals.convert(what, raws, record_decoder(wire))
