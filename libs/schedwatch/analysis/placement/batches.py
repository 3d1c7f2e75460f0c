"""Judges many jobs that differ only in size, by judging a few."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Protocol, TypeVar

from schedwatch.model.observation import Job
from schedwatch.model.records import Amount

# A request's amounts, in the order of their names.
Size = tuple[Amount, ...]
# Jobs of one kind, by their size.
Batch = dict[Size, list[Job]]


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


def jobs_of(batch: Batch) -> list[Job]:
    return list(chain.from_iterable(batch.values()))


def judged(batch: Batch, judge: Callable[[Size], JudgedT]) -> Iterator[tuple[JudgedT, Batch]]:
    """If the least and the most that it asks for are judged alike, that holds for all. If not, it is halved."""
    known: dict[Size, JudgedT] = {}

    def judge_once(size: Size) -> JudgedT:
        return known.get(size) or known.setdefault(size, judge(size))

    parts = [list(batch)]
    while parts:
        if len(sizes := parts.pop()) <= 2:
            for size in sizes:
                yield judge_once(size), {size: batch[size]}
            continue
        amounts = list(zip(*sizes, strict=True))
        least, most = tuple(map(min, amounts)), tuple(map(max, amounts))
        if (found := judge_once(most)).answers == judge_once(least).answers:
            yield found, {size: batch[size] for size in sizes}
            continue
        widest = max(range(len(most)), key=lambda row: 1 - least[row] / most[row] if most[row] else 0)
        sizes.sort(key=(amount_of := itemgetter(widest)))
        middle = amount_of(sizes[len(sizes) // 2])
        half = (bisect_right if middle == least[widest] else bisect_left)(sizes, middle, key=amount_of)
        parts += sizes[:half], sizes[half:]
