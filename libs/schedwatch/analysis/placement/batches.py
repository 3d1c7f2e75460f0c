"""Judges many jobs that differ only in size, by judging a few."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np

from schedwatch.analysis.placement.answers import Size
from schedwatch.analysis.placement.columns import Column, Positions
from schedwatch.model.observation import Job

# With no more jobs than this, it is quicker to judge each size.
_FEW_JOBS = 16


class Judged(Protocol):
    @property
    def answers(self) -> object:
        """If two sizes get the same answers, so does every size between them."""


JudgedT = TypeVar("JudgedT", bound=Judged)


def size_of(job: Job) -> Size:
    """With its memory as Demand takes it."""
    request, unit = job.request, job.needs.memory_per
    if unit in request and "memory" in request:
        request = request | {"memory": request["memory"] / max(request[unit], 1)}
    return tuple(request.values())


def judged(jobs: list[Job], sizes: list[Size], judge: Callable[[Size], JudgedT]) -> Iterator[tuple[JudgedT, list[Job]]]:
    """If the least and the most that they ask for are judged alike, that holds for all. If not, they are halved."""
    if len(jobs) <= _FEW_JOBS:
        by_size: dict[Size, list[Job]] = {}
        for size, job in zip(sizes, jobs, strict=True):
            by_size.setdefault(size, []).append(job)
        for size, alike in by_size.items():
            yield judge(size), alike
    else:
        amounts = np.fromiter(chain.from_iterable(sizes), np.float64).reshape(len(jobs), len(sizes[0])).T.copy()
        for found, members in _by_halving(amounts, cache(judge)):
            yield found, jobs if len(members) == len(jobs) else [jobs[member] for member in members.tolist()]


def _by_halving(amounts: Column, judge: Callable[[Size], JudgedT]) -> Iterator[tuple[JudgedT, Positions]]:
    """`amounts` has a row for each part of a size, and a column for each job."""
    parts = [np.arange(amounts.shape[1])]
    while parts:
        sizes = amounts[:, members := parts.pop()]
        least, most = tuple(sizes.min(axis=1).tolist()), tuple(sizes.max(axis=1).tolist())
        if (found := judge(most)).answers == judge(least).answers:
            yield found, members
            continue
        widest = max(range(len(most)), key=lambda row: 1 - least[row] / most[row] if most[row] else 0)
        row, half = sizes[widest], len(members) // 2
        middle = np.partition(row, half)[half]
        small = row <= middle if middle == least[widest] else row < middle
        parts += members[small], members[~small]
