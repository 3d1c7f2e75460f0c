"""One poll's figures for the report: the nodes that are out, the causes of all waits, and what stands idle."""

from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate
from operator import attrgetter

from schedwatch.analysis import pools
from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.health import lost_by, lost_jobs
from schedwatch.analysis.waits import queues_with_unchosen_waits
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import DEAD, UNHEALTHY, Job, NodeState
from schedwatch.model.reasons import Cause
from schedwatch.model.records import Amount, Resources
from schedwatch.model.snapshot import ClusterState
from schedwatch.model.tally import Tally, UnhealthyNodes
from schedwatch.model.words import clip

# Up to this many waiting jobs are diagnosed at each poll. Of more, a sample is, now and then or after a large change.
_FEW, _SAMPLE, _SAMPLE_EVERY, _LARGE_CHANGE = 50, 200, 20, 0.2
# Past this many kinds of trouble, further nodes lose their reasons.
_MOST_GROUPS = 200
# Its multiples spread evenly between 0 and 1.
_GOLDEN_RATIO = 0.6180339887


def count_up(analysis: Analysis, state: ClusterState, last_counted: int) -> Tally:
    """`last_counted` is how many tasks waited when their causes were last counted."""
    is_due = len(analysis.job_index.pending) <= _FEW or analysis.observation.look % _SAMPLE_EVERY == 0
    is_due |= abs(state.pending.tasks - last_counted) > _LARGE_CHANGE * last_counted
    return Tally(
        fresh_seconds=analysis.observation.fresh_seconds,
        unhealthy=_unhealthy(analysis),
        unjudged=state.nodes.unjudged,
        waiting_tasks=state.pending.tasks,
        waiting=_waiting(analysis) if is_due else None,
        idle=_idle(analysis),
    )


def _unhealthy(analysis: Analysis) -> tuple[UnhealthyNodes, ...]:
    dead = {node.name for node in pools.nodes_in(analysis.pools.all, DEAD)}
    taken: dict[str, dict[str, int]] = defaultdict(dict)
    for name, job in lost_jobs(analysis, dead):
        taken[name][job.id] = job.tasks
    groups: dict[tuple[NodeState, str, Amount, int], list[str]] = defaultdict(list)
    for pool in analysis.pools.all:
        for node in pool.nodes if pool.kind.state in UNHEALTHY else ():
            figures = (lost_by(pool).get("gpu", 0), sum(taken.get(node.name, {}).values()))
            if (key := (node.state, clip(node.reason), *figures)) not in groups and len(groups) >= _MOST_GROUPS:
                key = (node.state, "(various)", *figures)
            groups[key].append(node.name)
    return tuple(
        UnhealthyNodes(nodes=fold(names), state=state, reason=reason, lost_gpus=gpus, lost_jobs=jobs)
        for (state, reason, gpus, jobs), names in sorted(groups.items())
    )


def _waiting(analysis: Analysis) -> dict[Cause, float]:
    weighted, tasks = (
        _sample(list(analysis.job_index.pending), analysis.observation.look),
        defaultdict[Cause, float](float),
    )
    causes = analysis.causes if len(analysis.job_index.pending) <= _FEW else analysis.causes_once
    verdicts = causes([job for job, _ in weighted])
    for job, weight in weighted:
        tasks[verdicts[job.id].cause] += weight
    return {cause: round(count, 2) for cause, count in sorted(tasks.items())}


def _sample(jobs: list[Job], turn: int) -> list[tuple[Job, float]]:
    """Each with the tasks that it stands for. Every task has the same chance, and each turn takes others."""
    if len(jobs) <= _SAMPLE:
        return [(job, job.tasks) for job in jobs]
    jobs.sort(key=attrgetter("id"))
    ends = list(accumulate(map(attrgetter("tasks"), jobs)))
    step, offset = ends[-1] / _SAMPLE, turn * _GOLDEN_RATIO % 1
    hits = Counter(bisect_right(ends, (place + offset) * step, hi=len(ends) - 1) for place in range(_SAMPLE))
    return [(jobs[index], count * step) for index, count in hits.items()]


def _idle(analysis: Analysis) -> Resources:
    queues = queues_with_unchosen_waits(analysis.job_index.pending, analysis.settings)
    usage = pools.usage({pool for queue in queues for pool in analysis.pools.of_queue(queue) if pool.open})
    free = {name: round(each.total - each.allocated - each.foreign, 2) for name, each in usage.items()}
    return {name: free[name] for name in ("cpu", "gpu") if free.get(name, 0) > 0}
