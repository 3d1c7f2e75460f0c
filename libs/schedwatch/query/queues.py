"""Queues: all of them, or one in full."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import asdict, replace

from schedwatch.analysis import Analysis, summarise_queue
from schedwatch.model.observation import Queue
from schedwatch.model.quotas import Quota
from schedwatch.model.snapshot import QueueSummary
from schedwatch.query.answer import Detailed


class ListedQueue(QueueSummary, frozen=True, kw_only=True, omit_defaults=False):
    stalled: int


class QueueList(Struct):
    """Queues in brief."""

    queues: list[ListedQueue]


class QueueWithSettings(ListedQueue, frozen=True, kw_only=True):
    settings: Queue | None
    quotas: list[Quota]


class QueueAnswer(Detailed[list[str]]):
    """One queue in full. Its detail is the names of its nodes."""

    queue: QueueWithSettings


def _listed(summary: QueueSummary) -> ListedQueue:
    return ListedQueue(**asdict(summary), stalled=sum(stall.tasks for stall in summary.stalls))


def _in_brief(summary: QueueSummary) -> QueueSummary:
    """With one cause explained and one job named, however many its snapshot had room for."""
    others = (replace(stall, why="", nodes="") for stall in summary.stalls[1:])
    return replace(summary, stalls=(*summary.stalls[:1], *others), longest=summary.longest[:1])


def list_queues(queues: Iterable[QueueSummary], only: Collection[str]) -> QueueList:
    return QueueList([_listed(_in_brief(each)) for each in queues if not only or each.name in only])


def one_queue(analysis: Analysis, name: str) -> QueueAnswer:
    listed, settings = _listed(summarise_queue(analysis, name, detail=20)), analysis.observation.queues.get(name)
    nodes = [node.name for pool in analysis.pools.of_queue(name) for node in pool.nodes]
    quotas = [quota for quota in analysis.observation.quotas if quota.queue == name]
    return QueueAnswer(QueueWithSettings(**asdict(listed), settings=settings, quotas=quotas)).with_detail(nodes)
