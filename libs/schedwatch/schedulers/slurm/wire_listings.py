"""The lists of jobs and nodes in slurmrestd's replies."""

from collections.abc import Iterable
from operator import attrgetter
from typing import TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.observation import Job, Node
from schedwatch.schedulers.listing import Column, Listing
from schedwatch.schedulers.records import Refusals, record_decoder
from schedwatch.schedulers.slurm import records, replies
from schedwatch.schedulers.slurm.replies import WireNode
from schedwatch.schedulers.slurm.wire import limit_of, value_of
from schedwatch.schedulers.slurm.wire_jobs import WireJob, key_of, read_job
from schedwatch.schedulers.spool import Body

WireT = TypeVar("WireT")
RecordT = TypeVar("RecordT")

_decode_job, _decode_node, _encode = record_decoder(WireJob), record_decoder(WireNode), msgspec.json.encode


class WireListing(Listing[Raw, WireT, RecordT]):
    """A reply holds the whole list."""

    _BATCH = 200

    def read(self, body: Body, refusals: Refusals) -> None:
        raws = replies.raw_records(body, self._what)
        self.begin()
        for start in range(0, len(raws), self._BATCH):
            self.take(raws[start : start + self._BATCH])
        self.finish(refusals)

    def _hash_each(self, raws: list[Raw], /) -> Iterable[int]:
        return map(hash, map(bytes, raws))


class WireJobs(WireListing[WireJob, Job]):
    """Its columns are the priority, the planned start and the planned nodes."""

    def __init__(self) -> None:
        super().__init__("job", columns=3)
        self._shows_exclusive = True

    def read(self, body: Body, refusals: Refusals, *, shows_exclusive: bool = True) -> None:
        if shows_exclusive != self._shows_exclusive:
            self._shows_exclusive = shows_exclusive
            self.forget()
        super().read(body, refusals)

    def _split(self, raw: Raw, /) -> tuple[int, WireJob]:
        row = _decode_job(raw)
        return key_of(row), row

    def _convert(self, row: WireJob, /) -> Job:
        return read_job(row, self._shows_exclusive)

    def _move(self, columns: list[Column], job: Job, row: WireJob, /) -> None:
        if job.state == "pending":
            priority, start = value_of(row.priority) or 0, value_of(row.start_time)
            records.move_job(columns, job.id, priority, start, row.scheduled_nodes or "")
        else:
            records.settle_job(columns, job.id)

    def _names(self, jobs: Iterable[Job], /) -> Iterable[str]:
        return map(attrgetter("id"), jobs)


class WireNodes(WireListing[WireNode, Node]):
    """Its column is the load."""

    def __init__(self) -> None:
        super().__init__("node", columns=1)

    def _split(self, raw: Raw, /) -> tuple[int, WireNode]:
        row = _decode_node(raw)
        return hash(_encode(replace(row, cpu_load=None))), row

    def _convert(self, row: WireNode, /) -> Node | None:
        return replies.read_node(row)

    def _move(self, columns: list[Column], node: Node, row: WireNode, /) -> None:
        load = limit_of(row.cpu_load)
        records.move_node(columns, node, None if load is None else load / 100)

    def _names(self, nodes: Iterable[Node], /) -> Iterable[str]:
        return map(attrgetter("name"), nodes)
