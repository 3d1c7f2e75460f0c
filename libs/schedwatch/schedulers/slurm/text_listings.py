"""The lists that squeue and sinfo print, taken chunk by chunk as they come."""

import secrets
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import repeat
from operator import attrgetter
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

    def _split(self, line: bytes, /) -> tuple[int, _Row]:
        row = line.split(_FIELD_END, 4)
        # The start and the end are a plan while the job waits, and facts after that.
        return hash(row[-1] if row[-1][:7] == b"PENDING" else tuple(row[2:])), row

    def _convert(self, row: _Row, /) -> Job:
        return text.parse_job(_line(row), self.details)

    def _move(self, columns: list[Column], job: Job, row: _Row, /) -> None:
        if job.state != "pending":
            records.settle_job(columns, job.id)
            return
        priority, nodes, start, _, _ = row
        try:
            points, planned_at = int(priority), None if start in _NO_TIME else int(start)
        except ValueError:
            shown = (each.decode(errors="replace")[:40] for each in (priority, start))
            raise ValueError("PriorityLong is {!r} and StartTime is {!r}, not both numbers".format(*shown)) from None
        records.move_job(columns, job.id, points, planned_at, "" if nodes in _NOT_GIVEN else nodes.decode())

    def _names(self, jobs: Iterable[Job], /) -> Iterable[str]:
        return map(attrgetter("id"), jobs)

    def _is_unclear(self, job: Job, /) -> bool:
        return bool(job.needs.unread) and job.needs.unread != ("memory",)


class NodeLines(TextListing[Node]):
    """sinfo prints a node once for each of its partitions. The column is the load."""

    def __init__(self) -> None:
        super().__init__("node", "sinfo", text.NODE_FIELDS, columns=1)
        # What the new lines have said of their partitions' settings. Its owner empties it.
        self.partitions: dict[str, str] = {}

    def _split(self, line: bytes, /) -> tuple[int, _Row]:
        row = line.split(_FIELD_END, 1)
        return hash(row[-1]), row

    def _convert(self, row: _Row, /) -> Node | None:
        node, settings = text.parse_node(_line(row))
        if node:
            self.partitions[node.queues[0]] = settings
        return node

    def _move(self, columns: list[Column], node: Node, row: _Row, /) -> None:
        records.move_node(columns, node, None if row[0] in _NOT_GIVEN else float(row[0]))

    def _names(self, nodes: Iterable[Node], /) -> Iterable[str]:
        return map(attrgetter("name"), nodes)

    def _merge(self, nodes: list[Node], /) -> Node:
        return replace(nodes[-1], queues=records.in_order(*{node.queues[0] for node in nodes}))
