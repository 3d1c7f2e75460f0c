"""The lists that squeue and sinfo print, taken chunk by chunk as they come."""

import secrets
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import TypeVar

from msgspec.structs import replace

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Job, Node
from schedwatch.schedulers.listing import Column, Listing
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slurm import records, text
from schedwatch.schedulers.slurm.details import NO_DETAILS
from schedwatch.schedulers.slurm.tres import ABSENT

RecordT = TypeVar("RecordT")

# Names can hold any byte, so a record ends with something that no user can guess.
RECORD_END = f"\x1e{secrets.token_hex(4)}"
_LINE_END, _FIELD_END = f"{RECORD_END}\n".encode(), text.FIELD_END.encode()
_LONGEST_RECORD = 16 * 2**20
_NO_TIME, _NOT_GIVEN = (frozenset(map(str.encode, words)) for words in (text.NO_TIME, ABSENT))

_Row = list[bytes]


class TextListing(Listing[bytes, _Row, RecordT]):
    """Give it each chunk of the command's output between `begin` and `finish`."""

    def __init__(self, what: str, command: str, fields: Sequence[str], columns: int) -> None:
        super().__init__(what, columns)
        self.layout, self._command = f":{text.FIELD_END},".join(fields) + f":{RECORD_END}", command
        self._unfinished = bytearray()

    def begin(self) -> None:
        super().begin()
        self._unfinished = bytearray()

    def take_chunk(self, chunk: bytes) -> None:
        # Finding the ends of lines is five times as quick as finding those of records, and most are both.
        lines = BytesIO(chunk).readlines()
        ends = list(map(bytes.endswith, lines, repeat(_LINE_END)))
        start, whole = 0, list[bytes]()
        while start < len(lines):
            if ends[start] and not self._unfinished:
                ends.append(False)
                whole += lines[start : (start := ends.index(False, start))]
                continue
            self._unfinished += lines[start]
            start += 1
            if self._unfinished.endswith(_LINE_END):
                whole.append(bytes(self._unfinished))
                self._unfinished.clear()
        if len(self._unfinished) > _LONGEST_RECORD:
            raise self._not_slurms()
        self.take(whole)

    def finish(self, refusals: Refusals) -> None:
        if self._unfinished.strip():
            raise self._not_slurms()
        super().finish(refusals)

    def _not_slurms(self) -> PollError:
        return PollError(f"the output of {self._command} is cut short or is not Slurm's; run it by hand to see")


def _line(row: _Row) -> bytes:
    return _FIELD_END.join(row)[: -len(_LINE_END)]


class JobLines(TextListing[Job]):
    """Its columns are the priority, the planned start and the planned nodes."""

    def __init__(self) -> None:
        super().__init__("job", "squeue", text.JOB_FIELDS, columns=3)
        self.details = NO_DETAILS

    def _split(self, raws: list[bytes]) -> tuple[list[_Row], Iterable[int]]:
        rows = [line.split(_FIELD_END, 4) for line in raws]
        # The start and the end are a plan while the job waits, and facts after that.
        return rows, [hash(row[-1] if row[-1][:7] == b"PENDING" else tuple(row[2:])) for row in rows]

    def _convert(self, row: _Row) -> Job:
        return text.parse_job(_line(row), self.details)

    def _moving(self, jobs: list[Job], rows: list[_Row], /) -> Sequence[Column]:
        waiting = {job.id: row for job, row in zip(jobs, rows, strict=True) if job.state == "pending"}
        starts = {key: row[2] for key, row in waiting.items() if row[2] not in _NO_TIME}
        return records.job_columns(
            _numbers(waiting, map(itemgetter(0), waiting.values()), "PriorityLong"),
            _numbers(starts, starts.values(), "StartTime"),
            {key: row[1].decode() for key, row in waiting.items() if row[1] not in _NOT_GIVEN},
        )

    def _names(self, jobs: Iterable[Job], /) -> Iterable[str]:
        return map(attrgetter("id"), jobs)

    def _is_unclear(self, job: Job, /) -> bool:
        return bool(job.needs.unread) and job.needs.unread != ("memory",)


def _numbers(keys: Iterable[str], texts: Iterable[bytes], field: str) -> dict[str, int]:
    try:
        return dict(zip(keys, map(int, texts), strict=True))
    except ValueError as error:
        raise ValueError(f"{field} is {str(error).partition(': b')[2][:40]}, not a number") from None


class NodeLines(TextListing[Node]):
    """sinfo prints a node once for each of its partitions. The column is the load."""

    def __init__(self) -> None:
        super().__init__("node", "sinfo", text.NODE_FIELDS, columns=1)
        # What the new lines have said of their partitions' settings. Its owner empties it.
        self.partitions: dict[str, str] = {}

    def _split(self, raws: list[bytes]) -> tuple[list[_Row], Iterable[int]]:
        rows = [line.split(_FIELD_END, 1) for line in raws]
        return rows, map(hash, map(itemgetter(-1), rows))

    def _convert(self, row: _Row) -> Node | None:
        node, settings = text.parse_node(_line(row))
        if node:
            self.partitions[node.queues[0]] = settings
        return node

    def _moving(self, nodes: list[Node], rows: list[_Row], /) -> Sequence[Column]:
        return [records.load_column(nodes, [None if row[0] in _NOT_GIVEN else float(row[0]) for row in rows])]

    def _names(self, nodes: Iterable[Node], /) -> Iterable[str]:
        return map(attrgetter("name"), nodes)

    def _merge(self, nodes: list[Node], /) -> Node:
        return replace(nodes[-1], queues=records.in_order(*{node.queues[0] for node in nodes}))
