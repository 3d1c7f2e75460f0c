"""Finds the jobs at the head of each line that wait for room, without trying all those behind them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, filterfalse, groupby, islice, repeat
from operator import itemgetter

import numpy as np

from schedwatch.analysis.job_set import JobSet
from schedwatch.analysis.line import Rank, is_in_line, may_be_in_line, rank
from schedwatch.analysis.obstacles import BELIEVED, BLOCKED, REFUSED_CODES, code_of
from schedwatch.analysis.placement.columns import Mask, NodeColumns
from schedwatch.analysis.plans import Plans
from schedwatch.analysis.trials import Trials
from schedwatch.model.observation import Job, Observation
from schedwatch.model.times import LATEST

# A job that one of its queues refuses may still wait for room in another.
_NOT_FOR_ROOM = BELIEVED.keys() - set(REFUSED_CODES)
# So many jobs of each line are tried first, and then this many times more each time.
_FIRST_TRIED, _GROWTH = 2, 4
_HIGHEST = 1000

# The jobs of a line have the same queues, and all or none have a reservation. Only priority and age set their order.
Line = tuple[tuple[str, ...], bool]
# A job that waits for room, with its rank and the nodes that it could use.
Blocker = tuple[Rank, Job, Mask]
# Ahead of every job.
_FIRST: Rank = False, -(2**63), 0, (LATEST, [], "")


def _line_of(job: Job) -> Iterable[Line]:
    if not may_be_in_line(job) or code_of(job) in _NOT_FOR_ROOM:
        return ()
    return ((job.queues, bool(job.needs.reservation)),)


def _highest(priority: Mapping[str, float]) -> set[str]:
    """Some jobs with a higher priority than all the others, and than one that has none."""
    if len(priority) < 4 * _HIGHEST:
        return set()
    ids, values = list(priority), np.fromiter(priority.values(), np.int64, len(priority))
    return {ids[place] for place in (values > max(np.partition(values, -_HIGHEST)[-_HIGHEST], 0)).nonzero()[0].tolist()}


def _in_order(line: Mapping[str, Job], highest: set[str], plans: Plans, now: datetime) -> Iterator[Job]:
    """Those that are not among the `highest` are seldom needed, and are looked at only then."""
    for keys in (line.keys() & highest, filterfalse(highest.__contains__, line)):
        priorities = np.fromiter(map(plans.priority.get, ids := list(keys), repeat(0)), np.int64, len(ids))
        for _, tied in groupby((-priorities).argsort(), priorities.item):
            jobs = sorted([line[ids[place]] for place in tied], key=_oldest_first)
            yield from (job for job in jobs if is_in_line(job, now))


def _oldest_first(job: Job) -> tuple[datetime, int, str]:
    return job.submitted_at or LATEST, len(job.id), job.id


def _blocked(jobs: Iterable[Job], observation: Observation, trials: Trials) -> Iterator[Blocker]:
    for trial, batch in trials.of(jobs):
        # A job that needs a failed node cannot be planned, and keeps nothing.
        if trial.obstacle in BLOCKED and trial.fit.fits("healthy") is not False:
            yield from ((rank(job, observation), job, trial.fit.suitable) for job in batch)


def planned_anywhere(observation: Observation, waiting: JobSet, plans: Plans, trials: Trials) -> list[Blocker]:
    """Those that have a planned start, on nodes that are not shown: the first for each set of nodes."""
    jobs = (waiting.by_id[key] for key in plans.starts.keys() - plans.nodes.keys() if key in waiting.by_id)
    in_line = (job for job in jobs if _line_of(job) and is_in_line(job, observation.at))
    last_first = sorted(_blocked(in_line, observation, trials), key=itemgetter(0), reverse=True)
    return list({id(blocker[2]): blocker for blocker in last_first}.values())


def find_blockers(
    observation: Observation, waiting: JobSet, plans: Plans, trials: Trials, columns: NodeColumns
) -> "Wanted":
    """It goes down each line only until all of that line's nodes are wanted."""
    highest, now = _highest(plans.priority), observation.at
    lines = {line: _in_order(jobs, highest, plans, now) for line, jobs in waiting.grouped(_line_of).items()}
    wanted, count = Wanted([], columns), _FIRST_TRIED
    while lines:
        taken = {line: list(islice(jobs, count)) for line, jobs in lines.items()}
        wanted = Wanted([*wanted.blockers, *_blocked(chain(*taken.values()), observation, trials)], columns)
        lines = {
            line: lines[line]
            for line, jobs in taken.items()
            if len(jobs) == count and not ((last := wanted.last_in(line[0])) and last <= rank(jobs[-1], observation))
        }
        count *= _GROWTH
    return wanted


class Wanted:
    """For each node that is up, the first job that waits for room and could use it. `blockers` are those, in order."""

    def __init__(self, blockers: list[Blocker], columns: NodeColumns) -> None:
        self._columns, self.blockers = columns, list[Blocker]()
        self._last: dict[tuple[str, ...], Rank | None] = {}
        self._first, unwanted, seen = np.full(len(columns.nodes), len(blockers)), columns.up.copy(), set()
        for blocker in sorted(blockers, key=itemgetter(0)):
            # Many queues may share one set of nodes.
            if id(nodes := blocker[2]) not in seen and (new := nodes & unwanted).any():
                self._first[new], unwanted[new] = len(self.blockers), False
                self.blockers.append(blocker)
            seen.add(id(nodes))

    def last_in(self, queues: tuple[str, ...]) -> Rank | None:
        """By this rank, all the nodes of these queues are wanted. None if some never are."""
        if queues not in self._last:
            columns = self._columns
            last = max(self._first[columns.of_queue(name) & columns.up].max(initial=-1) for name in queues)
            self._last[queues] = _FIRST if last < 0 else self.blockers[last][0] if last < len(self.blockers) else None
        return self._last[queues]
