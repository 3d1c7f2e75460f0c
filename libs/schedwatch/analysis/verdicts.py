"""Why each waiting job waits, in a form that is cheap enough to work out for them all."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from functools import cached_property
from itertools import chain
from typing import NamedTuple, get_args

from schedwatch.analysis.dependencies import Dependencies
from schedwatch.analysis.doubts import Doubts
from schedwatch.analysis.holds import Holds, Left
from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.licenses import Licenses
from schedwatch.analysis.limits import Quotas
from schedwatch.analysis.obstacles import BELIEVED, REFUSED_CODES, Obstacle, code_of
from schedwatch.analysis.placement.batches import Batch
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.placement.fitter import Fitter
from schedwatch.analysis.pools import Pools
from schedwatch.analysis.requeues import is_paused_after_requeue
from schedwatch.analysis.trials import Trial, Trials
from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Cause
from schedwatch.model.times import EARLIEST, LATEST

# A scheduler that has started a job this lately is at work.
_LATELY = timedelta(minutes=5)
# A trial may hold columns of its own. Past this many trials times nodes, they are made again when needed.
_KEPT_NODES = 10_000_000
_OLDEST_PLAN = timedelta(minutes=10)
# A scheduler gives its times in whole seconds.
_CLOCK_ERROR = timedelta(seconds=1)
# The scheduler does not look at the nodes for these.
_HELD_CODES = frozenset(code for code, cause in BELIEVED.items() if cause in ("chosen", "system_hold"))
# A job that one of its queues refuses may still wait for room in another.
_NOT_FOR_ROOM = BELIEVED.keys() - set(REFUSED_CODES)


class Verdict(NamedTuple):
    """A cause, and the step of the diagnosis that found it."""

    cause: Cause
    obstacle: Obstacle
    proven: bool = False


_PLAIN = {obstacle: Verdict(obstacle.cause, obstacle) for obstacle in Obstacle}
_BY_RULE = {cause: Verdict(cause, Obstacle.RULE) for cause in get_args(Cause)}
_PROVEN = Verdict("not_started", Obstacle.NONE, proven=True)


class Verdicts:
    """Takes each job through the nodes, then the jobs ahead of it, then limits and licences, and last the doubts."""

    def __init__(self, observation: Observation, pools: Pools, job_index: JobIndex, sees_all: bool) -> None:
        self.observation, self.job_index, self._sees_all = observation, job_index, sees_all
        self.fitter = Fitter(observation, pools, job_index.placed)
        self.quotas = Quotas(observation, job_index, sees_all)
        self.licenses = Licenses(observation, job_index, sees_all)
        self.dependencies = Dependencies(observation)
        self.doubts = Doubts(observation, job_index, self.quotas, self.licenses, sees_all=sees_all)
        # A job that is cancelled while it waits may be given a start time too.
        starts = [job.started_at for job in (*job_index.placed, *job_index.exits) if job.started_at and job.placement]
        self._last_start = max(starts, default=EARLIEST)
        self._trials = Trials(observation, self.fitter, self._last_start)
        self._tried: list[tuple[Trial, Batch]] = []

    def of(self, jobs: Collection[Job]) -> dict[str, Verdict]:
        """By id, of jobs of the observation."""
        found = {job.id: self._by_reason(job) for job in jobs if job.reason and job.reason.code in _HELD_CODES}
        self._tried, left_over, most_kept = [], [], _KEPT_NODES // (len(self.observation.nodes) or 1)
        for trial, batch in self._trials.of([job for job in jobs if job.id not in found] if found else jobs):
            if trial.obstacle is not Obstacle.NONE:
                found |= self._without_room(trial, batch.jobs)
            if len(self._tried) < most_kept:
                self._tried.append((trial, batch))
            elif trial.obstacle is Obstacle.NONE:
                left_over += batch.jobs
        # What is left for those that have room depends on all the others.
        for trial, batch in chain(self._tried, self._trials.of(left_over)):
            for left, part in self.holds.left_for(batch, trial) if trial.obstacle is Obstacle.NONE else ():
                found |= self._with_room(left, part)
        return found

    def of_one(self, job: Job, *, submitted_again: bool = False) -> tuple[Verdict, Fit]:
        """The job may be a changed copy."""
        ((trial, batch),) = self._trials.of([job])
        if code_of(job) in _HELD_CODES:
            return self._by_reason(job), trial.fit
        if trial.obstacle is not Obstacle.NONE:
            return self._without_room(trial, [job])[job.id], trial.fit
        left = (
            self.holds.left_at_the_end(batch, trial) if submitted_again else next(self.holds.left_for(batch, trial))[0]
        )
        return self._with_room(left, [job])[job.id], left.fit

    @cached_property
    def holds(self) -> Holds:
        waiting, tried = self.job_index.pending, self._tried
        rest: Iterable[Job] = ()
        if sum(len(batch.jobs) for _, batch in tried) < len(waiting):
            done = {job.id for _, batch in tried for job in batch.jobs}
            rest = (job for job in waiting if job.id not in done and code_of(job) not in _NOT_FOR_ROOM)
        return Holds(
            self.observation, self.fitter.columns, waiting, chain(tried, self._trials.of(rest)), sees_all=self._sees_all
        )

    def _without_room(self, trial: Trial, batch: list[Job]) -> dict[str, Verdict]:
        if trial.obstacle is Obstacle.RULE:
            return {job.id: self._by_reason(job) for job in batch}
        if trial.obstacle is Obstacle.UNCLEAR_REQUEST:
            return {job.id: self._by_figures(job) or self._unless_planned(job, _PLAIN[trial.obstacle]) for job in batch}
        return dict.fromkeys([job.id for job in batch], _PLAIN[trial.obstacle])

    def _with_room(self, left: Left, batch: list[Job]) -> dict[str, Verdict]:
        verdict = self._of_batch(left, batch[0])
        found = dict.fromkeys([job.id for job in batch], verdict)
        one_by_one = self.doubts.differ_by_job(batch[0], left.fit)
        for job in batch if one_by_one else [job for job in batch if job.planned_at]:
            in_doubt = verdict.obstacle is Obstacle.NONE and self.doubts.of_job(job, left.fit)
            own = self._unless_planned(job, _PLAIN[Obstacle.UNREAD_RULE] if in_doubt else verdict)
            found[job.id] = self._by_figures(job) or own
        return found

    def _of_batch(self, left: Left, job: Job) -> Verdict:
        if not left.enough:
            return _PLAIN[Obstacle.KEPT]
        at_work_since = max(self.observation.at - _LATELY, job.waiting_since or LATEST) < self._last_start
        if at_work_since and not left.unwanted:
            return _PLAIN[Obstacle.PASSED_OVER]
        if self.doubts.of_batch(job, left.fit):
            return _PLAIN[Obstacle.UNREAD_RULE]
        return _PROVEN if left.idle and not self.doubts.of_fault(job, left.fit) else _PLAIN[Obstacle.NONE]

    def _unless_planned(self, job: Job, verdict: Verdict) -> Verdict:
        """A plan to start it later is the scheduler's word that it does not fit now. Only proof overrules that."""
        planned_later = job.planned_at and job.planned_at > self.observation.at and self._plans_are_current
        return (
            _PLAIN[Obstacle.PLANNED_LATER]
            if planned_later and verdict.cause != "backfill" and not verdict.proven
            else verdict
        )

    @cached_property
    def _plans_are_current(self) -> bool:
        """A scheduler that has stopped goes on showing the plans that it made before room came free."""
        if (age := self.observation.diagnostics.get("backfill_age_seconds")) is None:
            return True
        if age > _OLDEST_PLAN.total_seconds():
            return False
        planned_at = self.observation.at - timedelta(seconds=age)
        ended = [job for job in self.job_index.ended_since(planned_at + _CLOCK_ERROR) if job.placement]
        return not ended or any(self._last_start >= (job.ended_at or LATEST) for job in ended)

    def _by_reason(self, job: Job) -> Verdict:
        cause = BELIEVED[code_of(job)]
        if job.dependencies and self.dependencies.never_met(job):
            return _BY_RULE["bad_request"]
        if job.restarts and is_paused_after_requeue(job):
            return _BY_RULE["requeued"]
        return (cause in ("quota", "license") and self._by_figures(job)) or _BY_RULE[cause]

    def _by_figures(self, job: Job) -> Verdict | None:
        """If a limit or a licence holds it back."""
        if (standing := self.quotas.standing(job)) != "within":
            return _BY_RULE["bad_request" if standing == "beyond" else "quota"]
        if job.needs.licenses and (short := self.licenses.blocking(job)):
            return _BY_RULE["license" if short.waiting_helps else "bad_request"]
        return None
