"""The lists that qstat and pbsnodes print with `-F dsv`, taken chunk by chunk as they come."""

from abc import abstractmethod
from collections.abc import Iterable
from io import BytesIO
from typing import ClassVar, TypeVar

from schedwatch.schedulers.commands import cut_short, unknown_output
from schedwatch.schedulers.listing import Column, Listing
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.records import Refusals

RecordT = TypeVar("RecordT")

_LONGEST_RECORD = 64 * 2**20


class Lines(Listing[bytes, bytes, RecordT]):
    """Give it each chunk between `begin` and `finish`. A record is a line, unless a value has a line break."""

    COMMAND: ClassVar[str]
    HEADING: ClassVar[bytes]

    def __init__(self, what: str) -> None:
        super().__init__(what, columns=0)
        self._first, self._partial, self._open = b"", bytearray(), list[bytes]()

    @abstractmethod
    def _may_go_on(self, lines: list[bytes], /) -> Iterable[bool]:
        """For each, whether its line break may be part of a value."""

    @abstractmethod
    def _goes_on(self, record: list[bytes], line: bytes, /) -> bool:
        """Whether the line is the next of a record that may go on."""

    def _split(self, record: bytes, /) -> tuple[int, bytes]:
        (key,) = self._hash_each([record])
        return key, record

    def _move(self, columns: list[Column], record: RecordT, row: bytes, /) -> None:
        """Nothing that moves is read."""

    @property
    def is_empty(self) -> bool:
        """Whether the command has printed nothing."""
        return not self._first

    def begin(self) -> None:
        super().begin()
        self._first, self._partial, self._open = b"", bytearray(), []

    def take_chunk(self, chunk: bytes) -> None:
        if len(self._first) < len(self.HEADING):
            self._first = (self._first + chunk).lstrip()[:100]
            if not self.HEADING.startswith(self._first[: len(self.HEADING)]):
                raise unknown_output("OpenPBS", self.COMMAND, text.decode(self._first))
        lines = BytesIO(chunk).readlines()
        rest = b"" if chunk.endswith(b"\n") else lines.pop()
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
            self.take(self._records(lines))
        self._partial += rest
        if len(self._partial) > _LONGEST_RECORD:
            raise cut_short(self.COMMAND)

    def _records(self, lines: list[bytes]) -> list[bytes]:
        doubtful, start, records = [*self._may_go_on(lines), True], 0, list[bytes]()
        while start < len(lines):
            if not self._open:
                end = doubtful.index(True, start)
                records += lines[start:end]
                self._open, start = lines[end : end + 1], end + 1
            elif self._goes_on(self._open, lines[start]):
                self._open.append(lines[start])
                start += 1
            else:
                records.append(b"".join(self._open))
                self._open = []
        return records

    def finish(self, refusals: Refusals) -> None:
        if self._partial.strip():
            raise cut_short(self.COMMAND)
        if self._open:
            self.take([b"".join(self._open)])
        super().finish(refusals)
