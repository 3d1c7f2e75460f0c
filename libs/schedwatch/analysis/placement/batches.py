"""Judges many jobs that differ only in size, by judging a few."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from schedwatch.analysis.placement.columns import Positions
from schedwatch.model.observation import Job
from schedwatch.model.records import Amount, Resources


class Judged(Protocol):
    @property
    def answers(self) -> object:
        """If two sizes get the same answers, so does every size between them."""


JudgedT = TypeVar("JudgedT", bound=Judged)


class Batch(NamedTuple):
    """Jobs of one kind. `sizes` has a row for each of `names`, and a column for each job."""

    jobs: list[Job]
    names: tuple[str, ...]
    sizes: NDArray[np.float64]

    @classmethod
    def of(cls, jobs: list[Job], amounts: Sequence[Amount]) -> Self:
        """`amounts` are the jobs' requests, one after the other. A size has its memory as Demand takes it."""
        names, unit = tuple(jobs[0].request), jobs[0].needs.memory_per
        sizes = np.array(amounts, np.float64).reshape(len(jobs), len(names)).T.copy()
        if "memory" in names and unit and unit in names:
            sizes[names.index("memory")] /= np.maximum(sizes[names.index(unit)], 1)
        return cls(jobs, names, sizes)

    def part(self, members: Positions) -> "Batch":
        return Batch([self.jobs[member] for member in members.tolist()], self.names, self.sizes[:, members])

    def with_row(self, name: str, values: Sequence[Amount]) -> "Batch":
        """One more way in which its jobs differ, where more is harder to place."""
        return Batch(self.jobs, (*self.names, name), np.concatenate((self.sizes, [values])))

    def judged(self, judge: Callable[[Resources], JudgedT]) -> Iterator[tuple[JudgedT, "Batch"]]:
        """If the least and the most that it asks for are judged alike, that holds for all. If not, it is halved."""
        known: dict[tuple[float, ...], JudgedT] = {}

        def judge_once(size: tuple[float, ...]) -> JudgedT:
            if size not in known:
                known[size] = judge(dict(zip(self.names, size, strict=True)))
            return known[size]

        parts = [np.arange(len(self.jobs))]
        while parts:
            sizes = self.sizes[:, members := parts.pop()]
            least, most = tuple(sizes.min(axis=1).tolist()), tuple(sizes.max(axis=1).tolist())
            if (found := judge_once(most)).answers == judge_once(least).answers:
                yield found, self if len(members) == len(self.jobs) else self.part(members)
                continue
            widest = max(range(len(most)), key=lambda row: 1 - least[row] / most[row] if most[row] else 0)
            amounts, half = sizes[widest], len(members) // 2
            middle = np.partition(amounts, half)[half]
            small = amounts <= middle if middle == least[widest] else amounts < middle
            parts += members[small], members[~small]
