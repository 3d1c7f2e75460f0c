"""Queues: all of them, or one in full."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import asdict

from schedwatch.analysis import Analysis, summarise_queue
from schedwatch.model.observation import Queue
from schedwatch.model.snapshot import QueueSummary
from schedwatch.query.answer import Detailed


class ListedQueue(QueueSummary, frozen=True, kw_only=True, omit_defaults=False):
    stalled: int


class QueueList(Struct):
    """Queues in brief."""

    queues: list[ListedQueue]


class QueueWithSettings(ListedQueue, frozen=True, kw_only=True):
    settings: Queue | None


class QueueAnswer(Detailed[list[str]]):
    """One queue in full. Its detail is the names of its nodes."""

    queue: QueueWithSettings


def _listed(analysis: Analysis, name: str, detail: int) -> ListedQueue:
    summary = summarise_queue(analysis, name, detail)
    return ListedQueue(**asdict(summary), stalled=sum(stall.tasks for stall in summary.stalls))


def list_queues(analysis: Analysis, only: Collection[str]) -> QueueList:
    return QueueList([_listed(analysis, name, detail=1) for name in analysis.queues if not only or name in only])


def one_queue(analysis: Analysis, name: str) -> QueueAnswer:
    listed, settings = _listed(analysis, name, detail=20), analysis.observation.queues.get(name)
    nodes = [node.name for pool in analysis.pools.of_queue(name) for node in pool.nodes]
    return QueueAnswer(QueueWithSettings(**asdict(listed), settings=settings)).with_detail(nodes)
