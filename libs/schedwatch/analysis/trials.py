"""Tries waiting jobs on the nodes, as if no job were ahead of any."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from schedwatch.analysis.obstacles import BLOCKED, CROWDED, REFUSED_CODES, Obstacle, code_of, find_obstacle
from schedwatch.analysis.placement.batches import Batch
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.placement.fitter import Fitter, Reading
from schedwatch.model.observation import Job, Observation
from schedwatch.model.records import Amount, Resources
from schedwatch.model.times import LATEST

_encode = msgspec.msgpack.Encoder().encode
_MAY_BE_BLOCKED = (*BLOCKED, Obstacle.UNCLEAR_REQUEST, Obstacle.UNKNOWN_NODES)


class Trial(NamedTuple):
    """A request, tried in each of its queues. `obstacle` and `fit` are of the one that comes closest to taking it."""

    obstacle: Obstacle
    fit: Fit
    answers: object
    # The strict readings by which there is room for it.
    with_room: tuple[Reading, ...] = ()


class Trials:
    """Jobs that differ only in size are tried together, so the cost follows the kinds of job and not their number."""

    def __init__(self, observation: Observation, fitter: Fitter, last_start: datetime) -> None:
        """`last_start` is when the scheduler last started a job."""
        self._observation, self._fitter, self._last_start = observation, fitter, last_start

    def of(self, jobs: Iterable[Job]) -> Iterator[tuple[Trial, Batch]]:
        groups: dict[bytes, tuple[list[Job], list[Amount]]] = defaultdict(lambda: ([], []))
        time_class, owners, last_start = self._fitter.time_class, self._fitter.tenants.owners, self._last_start
        exempt = self._observation.policy.exempt_qos
        any_magnetic = any(each.magnetic for each in (self._observation.reservations or {}).values())
        for job in jobs:
            needs, reason, request = job.needs, job.reason, job.request
            # All that is read of a job below, but for its size.
            kind = (
                job.queue,
                job.other_queues,
                needs,
                tuple(request),
                request.get("gpu"),
                # CPUs that its ranks cannot share equally may be harder to place than more would be.
                needs.ranks > 1 and (cpus := request.get("cpu", 0)) % needs.ranks and cpus,
                reason and reason.code,
                reason and (reason.nodes or reason.maintenance),
                time_class(job.time_limit_seconds),
                job.qos and (exempt is None or job.qos in exempt),
                (needs.user_exclusive or job.user in owners) and job.user,
                any_magnetic and self._fitter.magnetic_for(job),
                (job.eligible_at or job.submitted_at or LATEST) < last_start,
            )
            group, amounts = groups[_encode(kind)]
            group.append(job)
            amounts += request.values()
        for group, amounts in groups.values():
            yield from Batch.of(group, amounts).judged(partial(self._try, group[0], self._fitter.readings(group[0])))

    def _try(self, job: Job, readings: list[tuple[Reading, Reading]], size: Resources) -> Trial:
        trials = [self._try_by(job, *each, size) for each in readings]
        if len(trials) == 1:
            return trials[0]
        if (
            job.other_queues
            and code_of(job) in REFUSED_CODES
            and any(each.obstacle.cause == "never_fits" for each in trials)
        ):
            # The scheduler has spoken of that queue, and another may take the job.
            trials += [self._try_by(replace(job, reason=None), *each, size) for each in readings]
        if job.other_queues and (blocked := [each.fit for each in trials if each.obstacle in _MAY_BE_BLOCKED]):
            trials = [_beside(blocked, each) if each.obstacle is Obstacle.NONE else each for each in trials]
        best = min(trials, key=lambda trial: trial.obstacle.order)
        with_room = tuple(reading for each in trials for reading in each.with_room)
        return Trial(best.obstacle, best.fit, [each.answers for each in trials], with_room)

    def _try_by(self, job: Job, lenient: Reading, strict: Reading, size: Resources) -> Trial:
        """Only the strict reading can show that it fits, and only the lenient one that it does not."""
        complete, code = self._observation.nodes_complete, code_of(job)
        # A scheduler that refuses a job has read it strictly.
        possible = (strict if code in REFUSED_CODES else lenient).fit(size)
        obstacle = find_obstacle(job, possible, nodes_complete=complete)
        passed_over = (job.waiting_since or LATEST) < self._last_start
        may_displace = possible.candidates.queue.oversubscribe or self._observation.policy.preempts
        if obstacle in CROWDED and may_displace and code is None and not passed_over:
            obstacle = Obstacle.MAY_DISPLACE
        if obstacle is not Obstacle.NONE:
            return Trial(obstacle, possible, possible.answers)
        sure = strict.fit(size)
        obstacle, answers = find_obstacle(job, sure, nodes_complete=complete), (possible.answers, sure.answers)
        if obstacle is Obstacle.NONE:
            return Trial(obstacle, sure, answers, (strict,))
        # The scheduler has looked at it, and has found no room either.
        if (code == "no_resource" or passed_over) and obstacle is not Obstacle.TOO_LARGE:
            return Trial(obstacle, sure, answers)
        return Trial(Obstacle.UNCLEAR_REQUEST, possible, answers)


def _beside(blocked: list[Fit], trial: Trial) -> Trial:
    """While a job waits for room in one of its queues, the scheduler may keep those nodes from it in the others."""
    candidates = trial.fit.candidates
    nodes = candidates.open.copy()
    for other in blocked:
        nodes &= ~other.candidates.nodes
    if trial.fit.fits_in(candidates.room_on(nodes)):
        return trial
    return Trial(Obstacle.UNCLEAR_REQUEST, trial.fit, (trial.answers, Obstacle.UNCLEAR_REQUEST))
