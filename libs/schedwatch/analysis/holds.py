"""The nodes that a scheduler keeps for the jobs that are first in line, and what that leaves for the others."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import accumulate, chain, repeat
from math import inf, nan
from typing import NamedTuple

import numpy as np

from schedwatch.analysis.blockers import Blocker
from schedwatch.analysis.job_set import JobSet
from schedwatch.analysis.line import Age, Rank, age, count_ahead, id_of, may_be_in_line, rank, tier_of
from schedwatch.analysis.placement.answers import Size
from schedwatch.analysis.placement.batches import judged
from schedwatch.analysis.placement.candidates import Candidates
from schedwatch.analysis.placement.columns import Mask, NodeColumns, Positions
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.placement.fitter import Reading, run_seconds
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.plans import Plans
from schedwatch.analysis.trials import Trial
from schedwatch.model.observation import Job, Observation
from schedwatch.model.times import EARLIEST, LATEST

# A scheduler plans in steps of a minute or so, and rounds against the job that would slip in.
_MARGIN_SECONDS = 120
_MOST_ROOMS = 64
# In place of a job's seconds: holds count whenever they begin, and also if nobody knows when. Longer than any job runs.
ANY_TIME, _FOR_EVER = -1, 2.0**62


class Left(NamedTuple):
    """What the holds ahead of a job leave of the room that there is for it."""

    fit: Fit
    enough: bool
    # Whether that is so without the nodes that any job ahead could use, and on idle nodes alone.
    unwanted: bool = False
    idle: bool = False

    @property
    def answers(self) -> tuple[bool, bool, bool]:
        return self.enough, self.unwanted, self.idle


def _seconds(job: Job) -> float:
    return min(run_seconds(job), _FOR_EVER)


def _but_for_priority(job: Job) -> tuple[bool, tuple[str, ...], Age, datetime]:
    """What its rank is made of, and from when it is in line."""
    in_line_from = (job.eligible_at or EARLIEST) if may_be_in_line(job) else LATEST
    return not job.needs.reservation, job.queues, age(job), in_line_from


def _ranks_of_planned(observation: Observation, waiting: JobSet, plans: Plans) -> list[Rank]:
    """Sorted. Hundreds of plans move at each poll, so each costs as little as can be."""
    known, planned = waiting.worked_out(_but_for_priority), filter(waiting.by_id.__contains__, plans.nodes)
    tier, priority, now = cache(partial(tier_of, observation=observation)), plans.priority.get, observation.at
    return sorted(
        [
            (unreserved, -tier(queues), -priority(key, 0), its_age)
            for key in planned
            for unreserved, queues, its_age, in_line_from in (known[key],)
            if in_line_from <= now
        ]
    )


class Holds:
    """A hold is the nodes that a waiting job is planned on, or all those that it could use. They are in rank order."""

    def __init__(
        self,
        observation: Observation,
        columns: NodeColumns,
        waiting: JobSet,
        plans: Plans,
        blockers: list[Blocker],
        *,
        sees_all: bool,
    ) -> None:
        self._observation, self._columns, self._waiting = observation, columns, waiting
        self._ranks = _ranks_of_planned(observation, waiting, plans)
        ids = list(map(id_of, self._ranks))
        nodes: list[Sequence[int]] = list(map(columns.positions, map(plans.nodes.__getitem__, ids)))
        starts = list(map(plans.starts.get, ids, repeat(0)))
        for its_rank, job, wanted in blockers:
            self._ranks.insert(place := bisect_right(self._ranks, its_rank), its_rank)
            nodes.insert(place, wanted.nonzero()[0].tolist())
            starts.insert(place, nan if job.id in plans.nodes else plans.starts.get(job.id, 0))
        # For how many seconds a job behind it may have its nodes. A scheduler that backfills keeps nodes only for a
        # planned start. Another may keep them from now on. A job that has a plan keeps no other nodes.
        backfills, until = observation.policy.backfills, np.array(starts, np.float64) - observation.at.timestamp()
        free_for = np.where(until > 0, until - _MARGIN_SECONDS, inf) if backfills else np.where(np.isnan(until), inf, 0)
        # Each node of each hold, in order. These are where each hold's begin.
        self._firsts = [0, *accumulate(sizes := list(map(len, nodes)))]
        self._nodes = np.fromiter(chain.from_iterable(nodes), np.intp, self._firsts[-1])
        self._free_for = free_for.repeat(sizes)
        # Marked as kept for a job whose plan cannot be seen. Where all plans can, the mark is left from an old one.
        self.for_others = columns.none
        if not (sees_all and backfills):
            self.for_others = columns.planned & ~columns.mask(self._nodes[self._free_for < inf])
        self._rooms: dict[tuple[Candidates, int, float, str, bool], Room] = {}

    def ahead_of(self, job: Job) -> int:
        """How many holds."""
        return bisect_left(self._ranks, rank(job, self._observation))

    def held(self, ahead: int, seconds: float, ignored_job: str = "") -> Mask:
        """By those of the first holds that would begin within so many seconds."""
        nodes = self.for_others.copy()
        nodes[self._nodes[self._entries(ahead, seconds, ignored_job)]] = True
        return nodes

    def first_to_hold(self, nodes: Mask, ahead: int, seconds: float) -> tuple[Job, Mask] | None:
        """Of those holds, the job of the first that has any of these nodes, and the nodes that it has."""
        entries = self._entries(ahead, seconds, "")
        if not len(entries := entries[nodes[self._nodes[entries]]]):
            return None
        hold = bisect_right(self._firsts, entries[0]) - 1
        own = self._columns.mask(self._nodes[self._firsts[hold] : self._firsts[hold + 1]])
        return self._waiting.by_id[id_of(self._ranks[hold])], nodes & own

    def _entries(self, ahead: int, seconds: float, ignored_job: str) -> Positions:
        free_for = self._free_for[: self._firsts[ahead]]
        counted = free_for < seconds if seconds != ANY_TIME else np.ones(len(free_for), np.bool_)
        for hold in range(ahead) if ignored_job else ():
            if id_of(self._ranks[hold]) == ignored_job:
                counted[self._firsts[hold] : self._firsts[hold + 1]] = False
        return counted.nonzero()[0]

    def left_for(self, batch: list[Job], sizes: list[Size], trial: Trial) -> Iterator[tuple[Left, list[Job]]]:
        """For a batch that there is room for. The further back a job is, and the longer it runs, the less is left."""
        places = count_ahead(self._ranks, batch, self._observation)
        sizes = [(*size, place, _seconds(job)) for size, place, job in zip(sizes, places, batch, strict=True)]
        return judged(batch, sizes, partial(self._left, trial.with_room, ""))

    def left_at_the_end(self, job: Job, size: Size, trial: Trial) -> Left:
        """As if it gave up its place in line and were submitted again."""
        return self._left(trial.with_room, job.id, (*size, len(self._ranks), _seconds(job)))

    def _left(self, readings: Sequence[Reading], ignored_job: str, size: Size) -> Left:
        def fits(fit: Fit, seconds: float, *, idle: bool = False) -> bool:
            return fit.fits_in(self._room(fit.candidates, int(size[-2]), seconds, ignored_job, idle))

        found = []
        for fit in (reading.fit(size[:-2]) for reading in readings):
            enough = fits(fit, size[-1])
            unwanted = enough and fits(fit, ANY_TIME)
            found.append(Left(fit, enough, unwanted, unwanted and fits(fit, ANY_TIME, idle=True)))
        return max(found, key=lambda left: left.answers)

    def _room(self, candidates: Candidates, ahead: int, seconds: float, ignored_job: str, idle: bool) -> Room:
        if (key := (candidates, ahead, seconds, ignored_job, idle)) not in self._rooms:
            if len(self._rooms) == _MOST_ROOMS:
                del self._rooms[next(iter(self._rooms))]
            nodes = candidates.open & ~self.held(ahead, seconds, ignored_job)
            self._rooms[key] = candidates.room_on(nodes & self._columns.idle if idle else nodes)
        return self._rooms[key]
