"""The stalled jobs, summed up by cause and by who has waited longest."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from heapq import nsmallest
from itertools import accumulate, islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.explain.diagnosis import describe_cause
from schedwatch.model import words
from schedwatch.model.arrays import fold_ids, fold_tasks
from schedwatch.model.diagnosis import NodesOut
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.observation import Job
from schedwatch.model.reasons import Cause, severity_of
from schedwatch.model.severity import RANK
from schedwatch.model.snapshot import Pending, Stall, StarvedJob

if TYPE_CHECKING:
    from schedwatch.analysis.verdicts import Verdict

Stalled = tuple[Job, "Verdict"]
_LONGEST_LIST, _MOST_KINDS = 400, 20


def _seniority(stalled: Stalled) -> tuple[datetime | None, int, str]:
    job = stalled[0]
    return job.eligible_at or job.submitted_at, len(job.id), job.id


def stalled_in(analysis: Analysis, queue: str) -> list[Stalled]:
    return [item for item in analysis.stalled.get(queue, ()) if item[1].cause != "maintenance"]


def summarise_pending(analysis: Analysis) -> Pending:
    pending = analysis.job_index.pending
    by_reason: Counter[str] = Counter([job.reason.code if job.reason else "missing" for job in pending])
    in_arrays = [job for job in pending if job.array or job.tasks != 1]
    for job in in_arrays:
        by_reason[job.reason.code if job.reason else "missing"] += job.tasks - 1
    stalled = {item[0].id: item for queue in analysis.stalled for item in stalled_in(analysis, queue)}
    return Pending(
        jobs=len(pending) - len(in_arrays) + len({job.array or job.id for job in in_arrays}),
        tasks=by_reason.total(),
        stalled=sum([job.tasks for job, _ in stalled.values()]),
        most_starved=most_starved(analysis, stalled.values(), analysis.settings.top),
        by_reason=dict(sorted(by_reason.items())),
        longest_wait_seconds=analysis.waited_seconds(longest) if (longest := analysis.longest_waiting) else 0,
        tasks_at_least=any(job.tasks_at_least for job in in_arrays),
    )


def most_starved(analysis: Analysis, stalled: Iterable[Stalled], limit: int) -> tuple[StarvedJob, ...]:
    """An array takes one place."""
    arrays: dict[str, list[Stalled]] = defaultdict(list)
    contenders = []
    for item in stalled:
        if item[0].array:
            arrays[item[0].array].append(item)
        else:
            contenders.append(item)
    contenders += [min(members, key=_seniority) for members in arrays.values()]
    return tuple(
        _starved(analysis, item, [job for job, _ in arrays.get(item[0].array, [item])])
        for item in nsmallest(limit, contenders, key=_seniority)
    )


def _starved(analysis: Analysis, first: Stalled, members: list[Job]) -> StarvedJob:
    job, verdict = first
    reason = job.reason
    return StarvedJob(
        id=words.clip(fold_tasks(members)),
        queue=words.clip(job.queue),
        user=words.clip(job.user, 40),
        tasks=sum(member.tasks for member in members),
        request=words.clip(words.request(job)),
        waited_seconds=analysis.waited_seconds(job),
        reason=reason and replace(reason, raw=words.clip(reason.raw, 160), detail=words.clip(reason.detail)),
        cause=verdict.cause,
    )


def stalls_by_cause(analysis: Analysis, stalled: list[Stalled], explained: int) -> tuple[Stall, ...]:
    """Worst first. The first few come with their diagnosis in words."""
    groups: dict[Cause, list[Stalled]] = defaultdict(list)
    for item in stalled:
        groups[item[1].cause].append(item)
    found = []
    for cause, members in groups.items():
        proven = [item for item in members if item[1].proven] if cause == "not_started" else []
        oldest = min(members, key=_seniority)
        stall = Stall(
            cause=cause,
            tasks=sum([job.tasks for job, _ in members]),
            waited_seconds=analysis.waited_seconds(oldest[0]),
            proven=bool(proven),
        )
        found.append((stall, min(proven, key=_seniority, default=oldest)))
    found.sort(
        key=lambda pair: (-RANK[severity_of(pair[0].cause, proven=pair[0].proven)], -pair[0].tasks, pair[0].cause)
    )
    return tuple(
        _explained(analysis, stall, example[0]) if place < explained else stall
        for place, (stall, example) in enumerate(found)
    )


def _explained(analysis: Analysis, stall: Stall, job: Job) -> Stall:
    diagnosis = analysis.diagnosis_of(job)
    why = describe_cause(diagnosis, words.Clock(analysis.observation.at))
    doubts = (
        f" Not considered: {words.clip(', '.join(diagnosis.not_considered), 140)}." if diagnosis.not_considered else ""
    )
    return replace(stall, why=words.clip(why + doubts, 300), nodes=abridge(expand(diagnosis.nodes), 80))


def _nodes_out(analysis: Analysis, stalled: list[Stalled]) -> list[NodesOut]:
    """What the diagnosis blames, for the longest waiter of each kind that waits for unhealthy nodes."""
    kinds: dict[object, Job] = {}
    for job, _ in sorted((item for item in stalled if item[1].cause == "nodes_unhealthy"), key=_seniority):
        kinds.setdefault((job.needs.features, job.needs.required_nodes, job.needs.allowed_nodes, *job.request), job)
    found = [(job, analysis.diagnosis_of(job).evidence[0]) for job in islice(kinds.values(), _MOST_KINDS)]
    return [
        replace(out, required=out.required or bool(job.needs.allowed_nodes))
        for job, out in found
        if isinstance(out, NodesOut)
    ]


def blamed_nodes(analysis: Analysis, stalled: list[Stalled]) -> str:
    """For its waits, and for holds that nobody chose. Known nodes count only if there are no others."""
    held = {job.reason.nodes for job, found in stalled if found.cause == "system_hold" and job.reason}
    blamed = {
        name for nodes in (*held, *(out.nodes for out in _nodes_out(analysis, stalled))) for name in expand(nodes)
    }
    nodes = analysis.observation.nodes
    return fold({name for name in blamed if not (name in nodes and analysis.is_known(nodes[name]))} or blamed)


def sole_nodes(analysis: Analysis, stalled: list[Stalled]) -> str:
    """A job that names its nodes has only itself to blame."""
    found = (out for out in _nodes_out(analysis, stalled) if not out.required and out.state != "degraded")
    return fold({name for out in found if out.count == out.suitable for name in expand(out.nodes)})


def would_start(analysis: Analysis, stalled: list[Stalled]) -> int:
    if not (jobs := [job for job, found in stalled if found.cause == "nodes_unhealthy"]):
        return 0
    from schedwatch.analysis import comeback

    return comeback.would_start(analysis.verdicts, jobs)


def held_jobs(stalled: list[Stalled]) -> tuple[str, ...]:
    """As many ids as fit into one command."""
    ids = fold_ids(job for job, found in stalled if found.cause == "system_hold")
    return tuple(ids[: bisect_right(list(accumulate(len(job) + 1 for job in ids)), _LONGEST_LIST)])


def stall_hash(stalled: list[Stalled]) -> str:
    if not stalled:
        return ""
    return set_digest([f"{job.id} {job.reason.code if job.reason else ''} {found.cause}" for job, found in stalled])
