"""The snapshot of an observation: a pure function."""

from schedwatch.analysis import pools, stalls
from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.exits import summarise_exits
from schedwatch.analysis.health import lost_by, summarise_nodes
from schedwatch.analysis.overcommit import find_overcommit
from schedwatch.analysis.skew import find_skew
from schedwatch.model.hashing import digest
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import OUT_OF_SERVICE, UNHEALTHY, Observation, Queue
from schedwatch.model.records import Resources
from schedwatch.model.settings import SnapshotSettings, settling_time
from schedwatch.model.snapshot import ClusterState, QueueSummary, Snapshot

# The queues share this many named jobs and explained causes, so that a snapshot stays small.
_DETAIL, _MOST_DETAIL_PER_QUEUE = 20, 3


def build_snapshot(observation: Observation, settings: SnapshotSettings) -> Snapshot:
    return Snapshot(
        cluster=observation.cluster,
        at=observation.at,
        clock_steps=observation.clock_steps,
        error=observation.error,
        state=None if observation.error else summarise(Analysis(observation, settings)),
        hints=observation.hints,
        replayed=observation.replayed,
    )


def summarise(analysis: Analysis) -> ClusterState:
    observation = analysis.observation
    detail = min(max(1, _DETAIL // max(1, len(analysis.stalled))), _MOST_DETAIL_PER_QUEUE)
    return ClusterState(
        nodes=summarise_nodes(analysis),
        resources=analysis.usage,
        running=len(analysis.job_index.placed),
        pending=stalls.summarise_pending(analysis),
        queues=tuple(summarise_queue(analysis, name, detail) for name in analysis.queues),
        exits=summarise_exits(analysis),
        overcommit=find_overcommit(analysis),
        diagnostics=observation.diagnostics,
        health=observation.health,
        hidden_jobs=analysis.hidden_jobs,
        refused=observation.refused,
        refused_jobs=observation.refused_jobs,
        refusal=observation.refusal,
        gaps=observation.gaps,
        unwatched=observation.unwatched,
        private=observation.private,
    )


def summarise_queue(analysis: Analysis, name: str, detail: int) -> QueueSummary:
    queue = analysis.observation.queues.get(name) or Queue(name=name, state="unknown")
    shared = analysis.pools.of_queue(name)
    members = [] if queue.nodes_of else shared
    unhealthy = [pool for pool in members if pool.kind.state in UNHEALTHY]
    stranded = all(pool.kind.state in OUT_OF_SERVICE for pool in members)
    stalled = stalls.stalled_in(analysis, name)
    waiting = analysis.job_index.pending_in.get(name, ())
    pending_in, expected = analysis.job_index.pending_in, analysis.settings.expected_waits
    drawing = analysis.pools.drawing_on(name) if members and stranded else ()
    guests = (job for each in drawing for job in pending_in.get(each, ()))
    limits = {"seconds": queue.max_seconds, "nodes": queue.max_nodes, "cpus_per_node": queue.max_cpus_per_node}
    return QueueSummary(
        name=name,
        state=queue.state,
        refuses_jobs=queue.refuses_jobs or queue.state == "draining",
        limits={key: value for key, value in limits.items() if value is not None},
        quota=queue.quota,
        nodes_of=queue.nodes_of,
        nodes=pools.count_states(members),
        resources=pools.usage(members),
        buckets=pools.buckets(members),
        lost=_lost(unhealthy),
        stranded_by=fold(node.name for pool in members for node in pool.nodes) if stranded else "",
        stranded_jobs=sum(job.tasks for job in guests if not (job.reason and job.reason.code in expected)),
        running=analysis.job_index.placed_count[name],
        pending=sum([job.tasks for job in waiting]),
        behind_maintenance=len(stalled) < len(analysis.stalled.get(name, ())),
        stalls=stalls.stalls_by_cause(analysis, stalled, detail),
        stall_hash=stalls.stall_hash(stalled),
        blamed_nodes=stalls.blamed_nodes(analysis, stalled),
        would_start=stalls.would_start(analysis, stalled),
        sole_nodes=stalls.sole_nodes(analysis, stalled),
        held_jobs=stalls.held_jobs(stalled),
        longest=stalls.most_starved(analysis, stalled, detail),
        moving=any(found.cause == "not_started" for _, found in stalled) and _is_moving(analysis, name),
        room_hash=digest(queue.state, repr(pools.usage(pool for pool in shared if pool.open)))
        if waiting or members
        else "",
        skew=find_skew(analysis, name) if members else None,
    )


def _lost(unhealthy: list[pools.Pool]) -> Resources:
    lost: Resources = {}
    for pool in unhealthy:
        for name, amount in lost_by(pool).items():
            lost[name] = round(lost.get(name, 0) + amount * len(pool.nodes), 2)
    return dict(sorted(lost.items()))


def _is_moving(analysis: Analysis, queue: str) -> bool:
    """Whether any job has just started or ended on the queue's nodes."""
    since = analysis.observation.at - settling_time(analysis.settings.stall_threshold(queue))
    started = [job for job in analysis.job_index.placed if job.started_at and job.started_at > since]
    nodes = {node.name for pool in analysis.pools.of_queue(queue) for node in pool.nodes}
    return any(not nodes.isdisjoint(job.placement) for job in (*started, *analysis.job_index.ended_since(since)))
