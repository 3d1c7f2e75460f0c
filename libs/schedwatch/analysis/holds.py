"""The nodes that a scheduler keeps for the jobs that are first in line, and what that leaves for the others."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from schedwatch.analysis.line import Rank, is_in_line, rank
from schedwatch.analysis.obstacles import BLOCKED
from schedwatch.analysis.placement.batches import Batch
from schedwatch.analysis.placement.candidates import Candidates
from schedwatch.analysis.placement.columns import Mask, NodeColumns, Positions
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.placement.fitter import Reading, run_seconds
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.trials import Trial
from schedwatch.model.observation import Job, Observation
from schedwatch.model.records import Resources
from schedwatch.model.times import LATEST

# A scheduler plans in steps of a minute or so, and rounds against the job that would slip in.
_MARGIN_SECONDS = 120
# As a part of a job's size: how many of the times at which holds begin fall within its time limit.
_OVERLAPPED = " overlapped"


class Hold(NamedTuple):
    """The nodes that a waiting job is planned on, or all those that it could use."""

    rank: Rank
    job: Job
    nodes: Positions
    # A job behind it may have them for this many seconds.
    free_for: float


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


class Holds:
    """In the order of their jobs."""

    def __init__(
        self,
        observation: Observation,
        columns: NodeColumns,
        waiting: Iterable[Job],
        tried: Iterable[tuple[Trial, Batch]],
        *,
        sees_all: bool,
    ) -> None:
        self._observation, self._columns = observation, columns
        planned = [job for job in waiting if job.planned_nodes and is_in_line(job, observation.at)]
        holds = [self._hold(job, columns.positions(job.planned_nodes), kept=True) for job in planned]
        blocked = list(self._blocked(tried))
        # Many queues may share one set of nodes.
        positions = {key: np.flatnonzero(nodes) for key, nodes in {id(nodes): nodes for _, nodes in blocked}.items()}
        holds += [self._hold(job, positions[id(nodes)], kept=not job.planned_nodes) for job, nodes in blocked]
        self.all = sorted(holds, key=lambda hold: hold.rank)
        self._ranks = [hold.rank for hold in self.all]
        self._ends = sorted({hold.free_for for hold in holds})
        # Marked as kept for a job whose plan cannot be seen. Where all plans can, the mark is left from an old one.
        explained = self.nodes_of([hold for hold in holds if hold.free_for < np.inf])
        self.for_others = columns.none if sees_all and observation.policy.backfills else columns.planned & ~explained
        self._overlapped = cache(lambda seconds: bisect_left(self._ends, np.inf if seconds is None else seconds))
        self._held = lru_cache(maxsize=64)(self._find_held)
        self._room = lru_cache(maxsize=64)(self._find_room)

    def _blocked(self, tried: Iterable[tuple[Trial, Batch]]) -> Iterable[tuple[Job, Mask]]:
        """The jobs that wait for room: the first for each set of nodes."""
        first: dict[tuple[str, int], tuple[Job, Mask]] = {}
        now = self._observation.at
        for trial, batch in tried:
            # A job that needs a failed node cannot be planned, and keeps nothing.
            if trial.obstacle not in BLOCKED or trial.fit.fits("healthy") is False:
                continue
            top = max([job.priority for job in batch.jobs])
            if in_line := [job for job in batch.jobs if job.priority == top and is_in_line(job, now)]:
                job, nodes = min(in_line, key=_place_in_queue), trial.fit.suitable
                key = job.queue, id(nodes)
                if key not in first or _place_in_queue(job) < _place_in_queue(first[key][0]):
                    first[key] = job, nodes
        return first.values()

    def _hold(self, job: Job, nodes: Positions, *, kept: bool) -> Hold:
        """A scheduler that backfills keeps nodes only for a planned start. Another may keep them from now on."""
        observation, free_for = self._observation, np.inf
        if kept and not observation.policy.backfills:
            free_for = 0
        elif kept and job.planned_at and job.planned_at > observation.at:
            free_for = (job.planned_at - observation.at).total_seconds() - _MARGIN_SECONDS
        return Hold(rank(job, observation), job, nodes, free_for)

    def ahead_of(self, job: Job) -> list[Hold]:
        return self.all[: bisect_left(self._ranks, rank(job, self._observation))]

    def nodes_of(self, holds: Sequence[Hold]) -> Mask:
        distinct = {id(hold.nodes): hold.nodes for hold in holds}
        return self._columns.mask(np.concatenate([*distinct.values()])) if holds else self._columns.none

    def left_for(self, batch: Batch, trial: Trial) -> Iterator[tuple[Left, list[Job]]]:
        """For a batch that there is room for."""
        first, ranks = batch.jobs[0], self._ranks
        overlapped = [self._overlapped(first.needs.min_seconds or job.time_limit_seconds) for job in batch.jobs]
        batch, by_place = batch.with_row(_OVERLAPPED, overlapped), defaultdict(list)
        # The jobs of a batch share their queues, so few need a whole rank to find their place.
        no_reservation, tier = rank(first, self._observation)[:2]
        for member, job in enumerate(batch.jobs):
            place = (no_reservation, tier, -job.priority, job.submitted_at or LATEST)
            ahead = bisect_left(ranks, place) if ranks and place <= ranks[-1] else len(ranks)
            if ahead < len(ranks) and ranks[ahead][:4] == place:
                ahead = bisect_left(ranks, rank(job, self._observation))
            by_place[ahead].append(member)
        for ahead, members in by_place.items():
            group = batch.part(np.array(members)) if len(by_place) > 1 else batch
            for left, part in group.judged(partial(self._left, trial.with_room, ahead, "")):
                yield left, part.jobs

    def left_at_the_end(self, batch: Batch, trial: Trial) -> Left:
        """For a lone job, as if it gave up its place in line and were submitted again."""
        (job,) = batch.jobs
        batch = batch.with_row(_OVERLAPPED, [bisect_left(self._ends, run_seconds(job))])
        return next(batch.judged(partial(self._left, trial.with_room, len(self.all), job.id)))[0]

    def _left(self, readings: Sequence[Reading], ahead: int, ignored_job: str, size: Resources) -> Left:
        def fits(fit: Fit, overlapped: int, *, idle: bool = False) -> bool:
            return fit.fits_in(self._room(fit.candidates, ahead, overlapped, ignored_job, idle))

        found = []
        for fit in (reading.fit(size) for reading in readings):
            enough = fits(fit, int(size[_OVERLAPPED]))
            unwanted = enough and fits(fit, len(self._ends))
            found.append(Left(fit, enough, unwanted, unwanted and fits(fit, len(self._ends), idle=True)))
        return max(found, key=lambda left: left.answers)

    def _find_held(self, ahead: int, overlapped: int, ignored_job: str) -> Mask:
        """By the first holds, as far as they begin within the first of `_ends`."""
        last = self._ends[overlapped - 1] if overlapped else -np.inf
        return self.for_others | self.nodes_of(
            [each for each in self.all[:ahead] if each.free_for <= last and each.job.id != ignored_job]
        )

    def _find_room(self, candidates: Candidates, ahead: int, overlapped: int, ignored_job: str, idle: bool) -> Room:
        nodes = candidates.open & ~self._held(ahead, overlapped, ignored_job)
        return candidates.room_on(nodes & self._columns.idle if idle else nodes)


def keeping_out(job: Job, ahead: Sequence[Hold]) -> list[Hold]:
    """Those that would begin before it ended."""
    seconds = run_seconds(job)
    return [hold for hold in ahead if hold.free_for < seconds]


def _place_in_queue(job: Job) -> tuple[int, datetime, int, str]:
    return -job.priority, job.submitted_at or LATEST, len(job.id), job.id
