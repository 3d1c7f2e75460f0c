"""The order in which a scheduler considers waiting jobs, and a job's place in it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from statistics import median_high
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.model.arrays import id_order
from schedwatch.model.job_finder import whole_job
from schedwatch.model.observation import Job, Observation
from schedwatch.model.order import SET_BY_HAND, PlaceInLine
from schedwatch.model.times import LATEST

# The scheduler does not try to start a job that has one of these reasons.
_OUT_OF_LINE = frozenset({"held", "system_hold", "dependency", "deferred", "throttled", "bad_resreq", "setup"})


# When it was submitted, its id as ids are sorted, and its id.
Age = tuple[datetime, list[str | int], str]
# Whether it has no reservation, minus its tier, minus its priority, and its age. The lower goes first.
Rank = tuple[bool, int, float, Age]


def age(job: Job) -> Age:
    return job.submitted_at or LATEST, id_order(job.id), job.id


def id_of(its_rank: Rank) -> str:
    return its_rank[3][2]


def tier_of(queues: Iterable[str], observation: Observation) -> int:
    return max([observation.queues[name].tier if name in observation.queues else 0 for name in queues])


def rank(job: Job, observation: Observation, queue: str | None = None) -> Rank:
    """In this queue, or in the best of its own. The ranks of jobs in different queues can be compared."""
    tier = tier_of((queue,) if queue else job.queues, observation)
    priority = observation.moving.priority.get(job.id, job.priority)
    return not job.needs.reservation, -tier, -priority, age(job)


def count_ahead(ranks: Sequence[Rank], jobs: Sequence[Job], observation: Observation) -> list[int]:
    """For each job of a batch, how many of these sorted ranks are ahead of it. Its age is slow, and seldom decides."""
    unreserved, tier, priority = (
        not jobs[0].needs.reservation,
        -tier_of(jobs[0].queues, observation),
        observation.moving.priority.get,
    )
    counts = []
    for job in jobs:
        ahead = bisect_left(ranks, head := (unreserved, tier, -priority(job.id, job.priority)))
        is_tied = ahead < len(ranks) and ranks[ahead][:3] == head
        counts.append(bisect_left(ranks, (*head, age(job))) if is_tied else ahead)
    return counts


def is_in_line(job: Job, now: datetime) -> bool:
    """Whether the scheduler would start it, given room and quota."""
    return may_be_in_line(job) and not (job.eligible_at and job.eligible_at > now)


def may_be_in_line(job: Job) -> bool:
    """At any time at which it is eligible."""
    if job.state != "pending" or job.dependencies:
        return False
    return job.reason is None or job.reason.code not in _OUT_OF_LINE


class _Line(NamedTuple):
    """One queue's jobs in order. An array is there once, as its first record."""

    jobs: list[Job]
    positions: dict[str, int]
    tasks_before: list[int]
    # The positions of the jobs whose priority factors are known.
    with_factors: list[int]
    # Without priorities, the order is not known.
    has_priorities: bool


class Lines:
    """An observation's queues, each put in order when it is first asked about."""

    def __init__(self, observation: Observation) -> None:
        self._observation = observation
        self._lines: dict[str, _Line] = {}

    def place(self, job: Job) -> PlaceInLine | None:
        """In whichever of its queues it is furthest forward. It is right only if every job can be seen."""
        if not is_in_line(job, self._observation.at):
            return None
        whole, lines = whole_job(job), {queue: self._line(queue) for queue in job.queues}
        known = [queue for queue, line in lines.items() if line.has_priorities]
        if not known:
            return None
        queue = min(known, key=lambda name: lines[name].positions[whole])
        line = lines[queue]
        ahead = line.positions[whole]
        job = line.jobs[ahead]
        found = PlaceInLine(
            queue=queue, place=ahead + 1, of=len(line.jobs), tasks_ahead=line.tasks_before[ahead], priority=job.priority
        )
        if not ahead:
            return found
        typical = line.jobs[(ahead - 1) // 2]
        found = replace(found, priority_ahead=typical.priority)
        if typical.needs.reservation and not job.needs.reservation:
            return replace(found, behind_by="reservation")
        if typical.priority == job.priority:
            return replace(found, behind_by="submission")
        shown = (line.jobs[position] for position in line.with_factors[: bisect_left(line.with_factors, ahead)])
        higher = [self._factors(other) or {} for other in shown if other.priority > job.priority]
        return _with_factor(replace(found, behind_by="priority"), self._factors(job), higher)

    def _factors(self, job: Job) -> dict[str, int] | None:
        """None if they have not been read. A job with no points has none."""
        known = self._observation.priority_factors
        # A task may have left its array's record since they were read.
        return known.get(job.id, known.get(job.array))

    def _line(self, queue: str) -> _Line:
        if queue not in self._lines:
            observation, firsts, tasks = self._observation, dict[str, Job](), Counter[str]()
            in_queue = [job for job in observation.jobs.values() if job.queue == queue or queue in job.other_queues]
            waiting = [observation.job(job) for job in in_queue if is_in_line(job, observation.at)]
            for job in sorted(waiting, key=lambda job: rank(job, observation, queue)):
                firsts.setdefault(whole := whole_job(job), job)
                tasks[whole] = tasks[whole] + job.tasks if job.array else job.tasks
            jobs = list(firsts.values())
            self._lines[queue] = _Line(
                jobs,
                positions={whole: position for position, whole in enumerate(firsts)},
                tasks_before=[0, *accumulate(tasks.values())],
                with_factors=[position for position, job in enumerate(jobs) if self._factors(job)],
                has_priorities=any(job.priority for job in jobs),
            )
        return self._lines[queue]


def _with_factor(found: PlaceInLine, own: dict[str, int] | None, ahead: list[dict[str, int]]) -> PlaceInLine:
    # A priority that was set by hand has no factors to be behind in.
    if own is None or not ahead or SET_BY_HAND in own:
        return found
    names = sorted({name for factors in (own, *ahead) for name in factors})
    theirs = {name: median_high(factors.get(name, 0) for factors in ahead) for name in names}
    name = max(names, key=lambda name: theirs[name] - own.get(name, 0))
    if theirs[name] <= own.get(name, 0):
        return found
    return replace(found, factor=name, points=own.get(name, 0), points_ahead=theirs[name])
