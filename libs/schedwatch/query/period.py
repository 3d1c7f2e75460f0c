"""The report on a period, from the history's summaries."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from itertools import accumulate, groupby

from msgspec import Struct

from schedwatch.alerting import self_health
from schedwatch.archive import ClusterHistory, Outage, Summary, joined
from schedwatch.model.arrays import id_order
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.reasons import Cause
from schedwatch.model.severity import Severity
from schedwatch.model.typed_times import in_both_zones
from schedwatch.query.past import Past


class LostCapacity(Struct):
    reason: str
    node_hours: float
    gpu_hours: float


class FailingNode(Struct):
    name: str
    failures: int
    seconds_out: int
    lost_jobs: int
    reasons: list[str]
    still_out: bool


class Repairs(Struct):
    """Of the outages that both began and ended within the period."""

    count: int
    median_seconds: int | None
    p95_seconds: int | None


class QueueWaits(Struct):
    """Of the jobs that started, each from when it became eligible."""

    queue: str
    started: int
    median_seconds: int | None
    p95_seconds: int | None


class WaitingTime(Struct):
    cause: Cause
    job_hours: float
    share: float


class ReportedIncident(Struct):
    incident: str
    scenario: str
    scope: str
    severity: Severity
    summary: str
    opened_at: datetime
    resolved_at: datetime | None
    notices: int


class Day(Struct):
    """In UTC."""

    day: date
    seen_seconds: int
    node_hours_lost: float
    job_hours_waited: float


class ClusterReport(Struct, kw_only=True):
    """Each list has the worst first. Blind time is in none of the other figures."""

    cluster: str
    # The part of the period that its history covers.
    since: datetime
    until: datetime
    seen_seconds: int
    partly_seen_seconds: int
    blind_seconds: int
    node_hours_lost: float
    gpu_hours_lost: float
    lost: list[LostCapacity]
    nodes: list[FailingNode]
    repairs: Repairs
    queues: list[QueueWaits]
    waiting: list[WaitingTime]
    idle_cpu_hours: float
    idle_gpu_hours: float
    incidents: list[ReportedIncident]
    days: list[Day]


class ReceiverLoad(Struct):
    receiver: str
    notices: int
    incidents: int


class Report(Struct):
    since: datetime
    until: datetime
    clusters: list[ClusterReport]
    # Those of which the history has nothing by then.
    without_history: list[str]
    receivers: list[ReceiverLoad]
    # About schedwatch itself.
    own_incidents: list[ReportedIncident]


def report_on(past: Past, only: str | None, since: datetime, until: datetime) -> Report:
    histories = [past.of(name) for name in past.names(only)]
    begun = [each for each in histories if each.first_moment and each.first_moment < until]
    if not begun:
        first = min((each.first_moment for each in histories if each.first_moment), default=None)
        why = f"it begins at {in_both_zones(first, None)}" if first else "`run` and `serve history` keep it"
        raise SchedwatchError(f"there is no history of that period; {why}")
    parts = {each.name: each.summaries(since, until) for each in begun}
    if not only and self_health.CLUSTER not in parts:
        parts[self_health.CLUSTER] = past.of(self_health.CLUSTER).summaries(since, until)
    wholes = {name: joined(each or [Summary(since=until, until=until)]) for name, each in parts.items()}
    reports = [_of_cluster(each, wholes[each.name], parts[each.name], since, until) for each in begun]
    own = [wholes[name] for name in wholes.keys() - {each.name for each in begun}]
    lacking = [each.name for each in histories if each not in begun]
    return Report(since, until, reports, lacking, _receivers(wholes.values()), _incidents(own[0]) if own else [])


def find_incident(past: Past, only: str | None, wanted: str) -> tuple[str, datetime]:
    """Its cluster, and when it opened. A notice's id will do too, since it begins with its incident's."""
    for name in past.names(only):
        for summary in reversed(past.of(name).summaries(past.of(name).begins or datetime.now(UTC))):
            if (found := summary.incidents.get(wanted.partition("-")[0])) and found.opened_at:
                return name, found.opened_at
    raise SchedwatchError(f"there is no file {wanted}, and the history has no incident with that id")


def percentile(counts: Mapping[int, int], share: float) -> int | None:
    """Between two values it is interpolated."""
    values = sorted(counts)
    ends = list(accumulate(counts[value] for value in values))
    if not ends or not ends[-1]:
        return None
    rank = share * (ends[-1] - 1)
    low, high = (values[bisect_right(ends, min(int(rank) + step, ends[-1] - 1))] for step in (0, 1))
    return round(low + (high - low) * (rank % 1))


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 4)


def _of_cluster(
    history: ClusterHistory, whole: Summary, parts: list[Summary], since: datetime, until: datetime
) -> ClusterReport:
    since, until = min(max(since, history.first_moment or since), whole.since), max(until, whole.until)
    lost = [
        LostCapacity(reason, _hours(whole.lost_nodes.get(reason, 0)), _hours(whole.lost_gpus.get(reason, 0)))
        for reason in whole.lost_nodes | whole.lost_gpus
    ]
    repairs = Counter(
        round((each.until - each.since).total_seconds()) for each in whole.outages if each.began and each.ended
    )
    queues = [
        QueueWaits(queue, sum(counts.values()), percentile(counts, 0.5), percentile(counts, 0.95))
        for queue, counts in whole.waits.items()
    ]
    waited = sum(whole.waiting.values())
    waiting = [
        WaitingTime(cause, _hours(each), round(each / waited, 4)) for cause, each in whole.waiting.items() if each
    ]
    return ClusterReport(
        cluster=history.name,
        since=since,
        until=until,
        seen_seconds=round(whole.seen_seconds),
        partly_seen_seconds=round(whole.partly_seen_seconds),
        blind_seconds=max(0, round((until - since).total_seconds() - whole.seen_seconds)),
        node_hours_lost=_hours(sum(whole.lost_nodes.values())),
        gpu_hours_lost=_hours(sum(whole.lost_gpus.values())),
        lost=sorted(lost, key=lambda each: (-each.node_hours, -each.gpu_hours, each.reason)),
        nodes=_nodes(whole.outages),
        repairs=Repairs(repairs.total(), percentile(repairs, 0.5), percentile(repairs, 0.95)),
        queues=sorted(queues, key=lambda each: (-(each.p95_seconds or 0), each.queue)),
        waiting=sorted(waiting, key=lambda each: (-each.share, each.cause)),
        idle_cpu_hours=_hours(whole.idle.get("cpu", 0)),
        idle_gpu_hours=_hours(whole.idle.get("gpu", 0)),
        incidents=_incidents(whole),
        days=[_day(day, list(own)) for day, own in groupby(sorted(parts, key=_day_of), _day_of)],
    )


def _nodes(outages: list[Outage]) -> list[FailingNode]:
    by_node = defaultdict(list)
    for outage in outages:
        by_node[outage.node].append(outage)
    nodes = [
        FailingNode(
            name=name,
            failures=len(own),
            seconds_out=round(sum(each.seconds_out for each in own)),
            lost_jobs=sum(each.lost_jobs for each in own),
            reasons=[reason for reason, _ in Counter(text for each in own for text in each.reasons).most_common(3)],
            still_out=not own[-1].ended,
        )
        for name, own in by_node.items()
    ]
    return sorted(nodes, key=lambda each: (-each.failures, -each.lost_jobs, -each.seconds_out, id_order(each.name)))


def _incidents(whole: Summary) -> list[ReportedIncident]:
    found = [
        ReportedIncident(
            name, one.scenario, one.scope, one.severity, one.summary, at, one.resolved_at, len(one.notices)
        )
        for name, one in whole.incidents.items()
        if (at := one.opened_at)
    ]
    return sorted(found, key=lambda each: (-each.notices, each.opened_at))


def _receivers(wholes: Iterable[Summary]) -> list[ReceiverLoad]:
    loads: dict[str, ReceiverLoad] = {}
    for incident in (each for whole in wholes for each in whole.incidents.values()):
        for name, ordinals in incident.sent.items():
            load = loads.setdefault(name, ReceiverLoad(name, 0, 0))
            load.notices, load.incidents = load.notices + len(ordinals), load.incidents + 1
    return sorted(loads.values(), key=lambda each: (-each.notices, each.receiver))


def _day_of(part: Summary) -> date:
    return (part.since + (part.until - part.since) / 2).astimezone(UTC).date()


def _day(day: date, parts: list[Summary]) -> Day:
    lost, waited = (sum(sum(getattr(each, name).values()) for each in parts) for name in ("lost_nodes", "waiting"))
    return Day(day, round(sum(each.seen_seconds for each in parts)), _hours(lost), _hours(waited))
