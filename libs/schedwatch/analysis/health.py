"""The unhealthy nodes, grouped by what is wrong with them, and the harm that they do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.pools import Pool, count_states, nodes_in
from schedwatch.model.arrays import fold_ids
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import DEAD, DRAINED, UNHEALTHY, Job, Node, NodeState
from schedwatch.model.records import Resources
from schedwatch.model.snapshot import JobsHit, Loss, NodeGroup, Nodes
from schedwatch.model.words import clip

# Past this many, the oldest groups lose their reasons. They never lose their nodes.
MAX_GROUPS = 24

_MOST_NAMED = 5
# Health checks drain nodes in the name of root, and begin the reason with their own.
_HEALTH_CHECK = re.compile(r"\bNHC\b|health[\W_]?check|node[\W_]?problem|^\W*(HC|auto(matic|mated)?)\b", re.IGNORECASE)

_Key = tuple[bool, NodeState, str, str, bool]


def summarise_nodes(analysis: Analysis) -> Nodes:
    pools = analysis.pools.all
    groups: dict[_Key, list[Node]] = defaultdict(list)
    for node in nodes_in(pools, UNHEALTHY):
        groups[analysis.is_known(node), node.state, node.reason, node.reason_by, _is_on_purpose(node)].append(node)

    def importance(key: _Key) -> tuple[bool, int, float, _Key]:
        latest = max(node.reason_at.timestamp() if node.reason_at else float("inf") for node in groups[key])
        return key[0], -len(groups[key]), -latest, key

    keys = sorted(groups, key=importance)
    kept: dict[_Key, list[Node]] = defaultdict(list)
    for place, key in enumerate(keys):
        kept[key if place < MAX_GROUPS else (key[0], key[1], "(various)", "", key[4])] += groups[key]
    dead = {node.name for node in nodes_in(pools, DEAD)}
    running = [job for job in analysis.job_index.placed if not dead.isdisjoint(job.placement)] if dead else []
    return Nodes(
        total=len(analysis.observation.nodes),
        by_state=count_states(pools),
        unhealthy=tuple(_group(key, nodes) for key, nodes in kept.items()),
        unjudged=fold(node.name for node in nodes_in(pools, ("maintenance", "starting", "unknown"))),
        unknown=fold(node.name for node in nodes_in(pools, ("unknown",))),
        losses=tuple(_losses(analysis)),
        lost_jobs=_jobs_hit(lost_jobs(analysis, dead)),
        cut_off_jobs=_jobs_hit(
            (name, job) for job in running if not job.completing_at for name in dead & job.placement.keys()
        ),
    )


def _group(key: _Key, nodes: list[Node]) -> NodeGroup:
    known, state, reason, by, on_purpose = key
    return NodeGroup(
        nodes=fold(node.name for node in nodes),
        state=state,
        reason=clip(reason),
        by=clip(by, 40),
        since=min((node.reason_at for node in nodes if node.reason_at), default=None),
        known=known,
        on_purpose=on_purpose,
    )


def _is_on_purpose(node: Node) -> bool:
    by_a_person = bool(node.reason_by) if node.automatic is None else not node.automatic
    # Only a reader can tell that a dead node had been drained first.
    drained = node.state in DRAINED or (node.state in DEAD and node.automatic is False)
    return drained and by_a_person and not _HEALTH_CHECK.search(node.reason)


def lost_by(pool: Pool) -> Resources:
    """What each of its nodes costs, by being unhealthy."""
    return pool.kind.missing if pool.kind.state == "degraded" else pool.kind.capacity


def _losses(analysis: Analysis) -> Iterator[Loss]:
    owners = [name for name in analysis.queues if analysis.pools.owner(name) == name]
    for pool in analysis.pools.all:
        if pool.kind.state in UNHEALTHY:
            # Where no node names a queue, every node serves every queue.
            queues = pool.kind.queues if analysis.pools.queues else tuple(owners)
            yield Loss(nodes=fold(node.name for node in pool.nodes), queues=queues, each=lost_by(pool))


def lost_jobs(analysis: Analysis, dead: set[str]) -> Iterator[tuple[str, Job]]:
    """The scheduler may give up on some only long after their node has died."""
    for job in analysis.job_index.exits if dead else ():
        if job.failure == "node_failure":
            yield from ((name, job) for name in dead & job.placement.keys())
    history = analysis.observation.node_history
    yield from ((name, job) for name in dead & history.keys() for job in history[name].lost_jobs)


def _jobs_hit(found: Iterable[tuple[str, Job]]) -> JobsHit | None:
    """Each job comes with its node."""
    nodes, jobs, users = set(), {}, Counter[str]()
    for node, job in found:
        nodes.add(node)
        jobs[job.id] = job
    for job in jobs.values():
        users[clip(job.user, 40)] += job.tasks
    del users[""]
    if not jobs:
        return None
    ids = fold_ids(jobs.values())
    return JobsHit(
        nodes=fold(nodes),
        jobs=sum(job.tasks for job in jobs.values()),
        requeued=sum(job.tasks for job in jobs.values() if job.state == "pending"),
        users=tuple(sorted(users, key=lambda user: (-users[user], user))[:_MOST_NAMED]),
        user_count=len(users),
        ids=tuple(map(clip, ids[:_MOST_NAMED])),
        id_count=len(ids),
    )
