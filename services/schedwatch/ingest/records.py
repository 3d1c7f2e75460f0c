"""Converts a scheduler's records one by one, so that a bad one costs only itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from schedwatch.model.errors import PollError
from schedwatch.model.words import clip

RawT = TypeVar("RawT")
RecordT = TypeVar("RecordT")


class Refusals:
    """Keeps one unreadable record from costing the rest, and keeps its loss visible."""

    def __init__(self) -> None:
        self.count = 0
        self.first = ""

    def add(self, problem: str) -> None:
        self.count += 1
        self.first = self.first or clip(problem, 300)

    def convert(self, what: str, raws: Iterable[RawT], convert: Callable[[RawT], RecordT]) -> list[RecordT]:
        records, problem = [], ""
        for position, raw in enumerate(raws, 1):
            try:
                records.append(convert(raw))
            except (ValueError, OverflowError) as error:
                self.add(problem := f"{what} record {position}: {error}")
        return _unless_all_failed(what, records, problem)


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
            except (ValueError, OverflowError) as error:
                refusals.add(problem := f"{self._what} record {position + 1}: {error}")
        self._known = dict(zip(keys, records, strict=True))
        return _unless_all_failed(self._what, list(filter(None, records)), problem)


def _unless_all_failed(what: str, records: list[RecordT], problem: str) -> list[RecordT]:
    if problem and not records:
        raise PollError(f"no {what} record can be read ({problem}); schedwatch may need an upgrade")
    return records


def record_decoder(wire: type[RawT]) -> Callable[[msgspec.Raw], RawT]:
    decode = msgspec.json.Decoder(wire).decode
    return lambda raw: decode(str(raw, "utf-8", "replace"))


def decode_each(what: str, raws: Iterable[msgspec.Raw], wire: type[RawT], refusals: Refusals) -> list[RawT]:
    return refusals.convert(what, raws, record_decoder(wire))
