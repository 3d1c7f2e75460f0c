"""The factors of waiting jobs' priorities, from sprio."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Collection, Iterable
from itertools import filterfalse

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


async def read_priority_factors(
    run: Callable[..., Awaitable[bytes]], observation: Observation, asked: Collection[str] = ()
) -> dict[str, dict[str, int]]:
    """For `Observation.priority_factors`: the first jobs of each queue and of each user, and those asked about.

    It is empty where priorities have no factors. Raises PollError if sprio fails for another reason.
    """
    if not any(job.state == "pending" for job in observation.jobs.values()):
        return {}
    try:
        # These options override the SPRIO_ variables that a login's profile may set.
        output = await run("sprio", "-h", "--local", "-o", _FORMAT)
    except PollError as error:
        if "priority/multifactor" in str(error):
            return {}
        raise
    # Each is a job in one of its queues: its number, the queue, its priority there, and the factors.
    lines = sorted(output.decode(errors="replace").splitlines(), key=_priority, reverse=True)
    del lines[bisect_left(lines, True, key=lambda line: _priority(line) < 0) :]
    jobs, finder = observation.jobs, JobFinder(observation)
    parts = {
        _number(job): job for job in map(jobs.__getitem__, filterfalse(str.isdigit, jobs)) if job.state == "pending"
    }

    def waiting(number: str) -> Job | None:
        return parts.get(number) or (job if (job := jobs.get(number)) and job.state == "pending" else None)

    kept = _first_jobs(lines, waiting) | {_number(job) for wanted in asked for job in finder.find(wanted)}
    found, distances = {}, dict[str, int]()
    for number, _, priority, printed in [line.split(",", 3) for line in lines if line.partition(",")[0] in kept]:
        if (job := waiting(number)) and (factors := _factors(int(priority), printed)) is not None:
            # Of a job in several queues, take the row that is nearest to the priority that it shows.
            distance = abs(int(priority) - observation.moving.priority.get(job.id, job.priority))
            if distance <= distances.get(number, distance):
                found[job.array if number == job.array else job.id], distances[number] = factors, distance
    return found


def _number(job: Job) -> str:
    """As sprio names it. The record that an array's tasks have not left yet has the array's number."""
    return job.alias or job.array or job.id


def _priority(line: str) -> int:
    """Below 0 for a line that cannot be read."""
    try:
        _, _, priority, _ = line.split(",", 3)
        return int(priority)
    except ValueError:
        return -1


def _first_jobs(lines: Iterable[str], waiting: Callable[[str], Job | None]) -> set[str]:
    kept, users, of_queue = set(), set[str](), dict[str, int]()
    for line in lines:
        number, queue, _ = line.split(",", 2)
        ahead = of_queue.get(queue, 0)
        if (ahead < _FIRST_OF_EACH_QUEUE or len(users) < _MOST_USERS) and (job := waiting(number)):
            of_queue[queue] = ahead + 1
            if first_of_user := job.user not in users and len(users) < _MOST_USERS:
                users.add(job.user)
            if first_of_user or ahead < _FIRST_OF_EACH_QUEUE:
                kept.add(number)
    return kept


def _factors(priority: int, printed: str) -> dict[str, int] | None:
    """None if they cannot be read."""
    *cells, resources = printed.split(",", len(_FACTORS))
    try:
        points = {name: int(cell) for name, cell in zip(_FACTORS.values(), cells, strict=True) if cell != "0"}
        if resources and (total := sum([int(item.rpartition("=")[2]) for item in resources.split(",") if item])):
            points["resources"] = total
    except ValueError:
        return None
    if "nice" in points:
        points["nice"] *= -1
    if max(map(abs, (priority, *points.values()))) > 2**40:
        return None
    # A job that has no points still has a priority of 1.
    return points or ({SET_BY_HAND: priority} if priority > 1 else {})
