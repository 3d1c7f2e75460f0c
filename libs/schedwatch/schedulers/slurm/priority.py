"""The factors of waiting jobs' priorities, from sprio."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

from schedwatch.model.errors import PollError
from schedwatch.model.job_finder import JobFinder
from schedwatch.model.observation import Job, Observation
from schedwatch.model.order import SET_BY_HAND

_FACTORS = {
    "A": "age",
    "B": "association",
    "F": "fair share",
    "J": "job size",
    "P": "queue",
    "Q": "QOS",
    "S": "site factor",
    "N": "nice",
}
# The resources come last, since they have commas of their own.
_FORMAT = ",".join(f"%{code}" for code in ("i", "r", "Y", *_FACTORS, "T"))
# A recording stores all that is kept whenever any of it changes, and age changes at every reading.
_FIRST_OF_EACH_QUEUE = 20
_MOST_USERS = 200

_priority = attrgetter("priority")


class _Row(NamedTuple):
    """A job in one of its queues."""

    job: Job
    queue: str
    priority: int
    factors: str


async def read_priority_factors(
    run: Callable[..., Awaitable[bytes]], observation: Observation, asked: Collection[str] = ()
) -> dict[str, dict[str, int]]:
    """For `Observation.priority_factors`: the first jobs of each queue and of each user, and those asked about.

    It is empty where priorities have no factors. Raises PollError if sprio fails for another reason.
    """
    waiting = {_number(job): job for job in observation.jobs.values() if job.state == "pending"}
    if not waiting:
        return {}
    try:
        # These options override the SPRIO_ variables that a login's profile may set.
        output = await run("sprio", "-h", "--local", "-o", _FORMAT)
    except PollError as error:
        if "priority/multifactor" in str(error):
            return {}
        raise
    rows = []
    for line in output.decode(errors="replace").splitlines():
        with suppress(KeyError, ValueError):
            number, queue, priority, factors = line.split(",", 3)
            rows.append(_Row(waiting[number], queue, int(priority), factors))
    finder = JobFinder(observation)
    kept = _first_jobs(rows) | {job.id for wanted in asked for job in finder.find(wanted)}
    found = {}
    # Of a job in several queues, the row that is nearest to the priority that it shows comes last, and stays.
    for row in sorted(
        (row for row in rows if row.job.id in kept),
        key=lambda row: -abs(row.priority - observation.job(row.job).priority),
    ):
        with suppress(ValueError):
            found[row.job.array if _number(row.job) == row.job.array else row.job.id] = _factors(row)
    return found


def _number(job: Job) -> str:
    """As sprio names it. The record that an array's tasks have not left yet has the array's number."""
    return job.alias or job.array or job.id


def _first_jobs(rows: Iterable[_Row]) -> set[str]:
    by_queue, by_user = defaultdict(list), defaultdict(list)
    for row in rows:
        by_queue[row.queue].append(row)
        by_user[row.job.user].append(row)
    kept = nlargest(_MOST_USERS, (max(own, key=_priority) for own in by_user.values()), key=_priority)
    for queued in by_queue.values():
        kept += nlargest(_FIRST_OF_EACH_QUEUE, queued, key=_priority)
    return {row.job.id for row in kept}


def _factors(row: _Row) -> dict[str, int]:
    *cells, resources = row.factors.split(",", len(_FACTORS))
    points = dict(zip(_FACTORS.values(), map(int, cells), strict=True))
    points["nice"] *= -1
    points["resources"] = sum(int(item.rpartition("=")[2]) for item in resources.split(",") if item)
    if any(abs(value) > 2**40 for value in (row.priority, *points.values())):
        raise ValueError("no priority is that large")
    # A job that has no points still has a priority of 1.
    return {name: value for name, value in points.items() if value} or (
        {SET_BY_HAND: row.priority} if row.priority > 1 else {}
    )
