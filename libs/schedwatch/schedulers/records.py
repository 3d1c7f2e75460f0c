"""Converts a scheduler's records one by one, so that a bad one costs only itself."""

import re
from collections.abc import Callable, Iterable, Sized
from typing import TypeVar

import msgspec

from schedwatch.model.errors import PollError
from schedwatch.model.hostlist import RESERVED_CHARACTERS
from schedwatch.model.words import clip
from schedwatch.schedulers.spool import Body

RawT = TypeVar("RawT")
RecordT = TypeVar("RecordT")
SizedT = TypeVar("SizedT", bound=Sized)
NumberT = TypeVar("NumberT", int, float)

# The model's limit for any number.
LARGEST = 2**62
UNREADABLE = (ValueError, ArithmeticError, RecursionError)

# What schedulers call the records that become jobs.
_JOB_RECORDS = frozenset({"job", "pods", "application", "request", "jobs", "workloads"})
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


def unless_all_failed(what: str, records: SizedT, problem: str) -> SizedT:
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

    def decode_record(raw: msgspec.Raw) -> RawT:
        try:
            return decode(raw)
        except ValueError:
            # It may be only that a name is not UTF-8.
            return decode(str(raw, "utf-8", "replace"))

    return decode_record


def decode_each(what: str, raws: Iterable[msgspec.Raw], wire: type[RawT], refusals: Refusals) -> list[RawT]:
    return refusals.convert(what, raws, record_decoder(wire))
