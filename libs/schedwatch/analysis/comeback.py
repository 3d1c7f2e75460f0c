"""How many of the jobs that wait for unhealthy nodes would start if those came back."""

from collections.abc import Iterable
from heapq import nsmallest

import numpy as np

from schedwatch.analysis.line import rank
from schedwatch.analysis.placement.columns import Column, Mask
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.pools import SLACK
from schedwatch.analysis.verdicts import Verdicts
from schedwatch.model.observation import Job

# As a scheduler does, this looks only so far down the line, and past so many kinds of job that do not fit.
_MOST_TRIED, _MOST_PASSED = 1000, 20


def would_start(verdicts: Verdicts, jobs: Iterable[Job]) -> int:
    """In tasks. They are placed in their order in line, each split evenly over its fewest nodes that will do."""
    columns, free, started = verdicts.fitter.columns, dict[str, Column](), 0
    too_large: set[object] = set()
    for job in nsmallest(_MOST_TRIED, jobs, key=lambda job: rank(job, verdicts.observation)):
        if (kind := (job.queues, repr(job.needs), *job.request.items())) in too_large:
            continue
        fit = verdicts.of_one(job)[1]
        for resource in {*fit.total, "cpu"} - free.keys():
            free[resource] = columns.free_once_mended(resource)
        placed, nodes = 0, fit.suitable & (fit.candidates.open | fit.candidates.unhealthy)
        while placed < job.tasks and (more := _place(fit, nodes, free, job.tasks - placed)):
            placed += more
        if placed < job.tasks:
            too_large.add(kind)
        started += placed
        if len(too_large) == _MOST_PASSED:
            break
    return started


def _place(fit: Fit, nodes: Mask, free: dict[str, Column], tasks: int) -> int:
    """Takes room for some of the tasks out of `free`, and says for how many."""
    cpus, demand = fit.candidates.columns.capacity("cpu"), fit.demand
    if fit.needs.exclusive:
        nodes = nodes & (free["cpu"] >= cpus)
    width = demand.least_nodes
    while any(fit.total.values()) and width <= min(demand.most_nodes, int(np.count_nonzero(nodes))):
        share = {name: max(total / width, fit.each.get(name, 0)) for name, total in fit.total.items() if total}
        copies = np.min([np.floor((free[name] + SLACK) / amount) for name, amount in share.items()], axis=0) * nodes
        if np.count_nonzero(copies) >= width:
            copies = np.minimum(copies, 1) if fit.needs.exclusive or width > 1 else copies
            count = min(tasks, int(copies.sum()) // width)
            taken = np.diff(np.minimum(np.cumsum(copies), count * width), prepend=0)
            for name, amount in share.items():
                free[name] = free[name] - taken * amount
            if fit.needs.exclusive:
                free["cpu"] = np.where(taken > 0, 0, free["cpu"])
            return count
        width += max(1, width // 4)
    return 0
