"""How much a limit counts a job for, as far as its request shows."""

from collections.abc import Callable
from functools import lru_cache

from schedwatch.model.limits import JOBS, LICENSE, NODES
from schedwatch.model.observation import Job


@lru_cache(maxsize=1024)
def least_charge(resource: str, timed: bool) -> Callable[[Job], float]:
    """Gives what a job asks for, times its least time limit in minutes if `timed`. A running job shows what it got."""
    if timed:
        amount = least_charge(resource, False)
        return lambda job: amount(job) * (job.needs.min_seconds or job.time_limit_seconds or 0) / 60
    if resource == JOBS:
        return lambda job: 1
    if resource == NODES:
        return lambda job: job.needs.nodes
    if resource.startswith(LICENSE):
        name = resource.removeprefix(LICENSE)
        return lambda job: job.needs.licenses.get(name, 0)
    return lambda job: job.request.get(resource, 0)
