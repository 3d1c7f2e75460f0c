"""Follows what waiting jobs depend on. Nothing here recurses, since a chain can be as long as the queue."""

from bisect import bisect_left
from collections import defaultdict
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from schedwatch.model.arrays import id_order
from schedwatch.model.job_finder import JobFinder, whole_job
from schedwatch.model.observation import ENDED, Dependency, Job, Observation
from schedwatch.model.order import DependencyChain, JobStatus, Link
from schedwatch.model.times import LATEST


class _Records(NamedTuple):
    """The records that an id stands for, such as an array's."""

    id: str
    one_is_enough: bool = False


class _Namesakes(NamedTuple):
    """The first few of the waiting jobs that have one owner and one name."""

    user: str
    name: str
    earlier: int


# A job's id, or a group of jobs. Many jobs can wait on one group, which is then looked at once.
_Target = str | _Records | _Namesakes


class _Named(NamedTuple):
    """The jobs of one owner and one name, oldest first."""

    waiting: list[Job]
    started: list[Job]
    # Of each that waits, how many are older. The parts of one job are of one age.
    older: dict[str, int]


class _End(NamedTuple):
    """Where a chain leads."""

    last: Link
    length: int
    outcome: Literal["open", "broken", "circular"]
    root: Job | None


class Dependencies:
    """The dependencies among an observation's jobs. Each is worked out once, and only if it is asked for."""

    def __init__(self, observation: Observation) -> None:
        self._jobs, self._finder = observation.jobs, JobFinder(observation)
        self._ends: dict[str, _End] = {}
        self._awaited: dict[tuple[_Records, str], Job | None] = {}

    def never_met(self, job: Job) -> bool:
        """Whether it cannot start until somebody changes or cancels it, or a job that it depends on."""
        return bool(job.dependencies) and job.id in self._stuck

    def chain(self, job: Job) -> DependencyChain | None:
        """None if it waits on no job."""
        if not _depends(job):
            return None
        last, length, outcome, root = self._end(job)
        return DependencyChain(
            first=self._step(job)[0],
            last=last,
            length=length,
            outcome=outcome,
            root=JobStatus.of(root) if root else None,
            others=len(job.dependencies) - 1,
            any_dependency=job.any_dependency,
        )

    @cached_property
    def _stuck(self) -> set[_Target]:
        """What is left once everything that can go ahead has done so: what hangs on a broken link or a circle."""
        missing: dict[_Target, int] = {}
        waiters: dict[_Target, list[_Target]] = defaultdict(list)
        unseen: list[_Target] = [job.id for job in self._jobs.values() if _depends(job)]
        while unseen:
            if (target := unseen.pop()) not in missing:
                missing[target], awaited = self._needs(target)
                unseen += awaited
                for each in awaited:
                    waiters[each].append(target)
        free = [target for target, count in missing.items() if not count]
        while free:
            for waiter in waiters.pop(free.pop(), ()):
                missing[waiter] -= 1
                if missing[waiter] == 0:
                    free.append(waiter)
        return {target for target, count in missing.items() if count > 0}

    def _needs(self, target: _Target) -> tuple[int, list[_Target]]:
        """How many things it needs, and those that it may still get."""
        if isinstance(target, _Namesakes):
            if not target.earlier:
                return 0, []
            latest = self._namesakes[target.user, target.name].waiting[target.earlier - 1]
            return 2, [latest.id, _Namesakes(target.user, target.name, target.earlier - 1)]
        if isinstance(target, _Records):
            ids: list[_Target] = [job.id for job in self._finder.find(target.id)]
            return min(1, len(ids)) if target.one_is_enough else len(ids), ids
        if (job := self._jobs.get(target)) is None or not _depends(job):
            return 0, []
        open_ones = [self._target(job, each) for each in job.dependencies if not each.failed]
        return 1 if job.any_dependency else len(job.dependencies), open_ones

    def _target(self, job: Job, dependency: Dependency) -> _Target:
        if dependency.condition == "singleton":
            return _Namesakes(job.user, job.name, self._namesakes[job.user, job.name].older[job.id])
        if dependency.condition == "aftercorr":
            # Each task waits for the task of the same number.
            same_tasks = dependency.job + job.id.removeprefix(job.array)
            if job.array and self._finder.find(same_tasks):
                return _Records(same_tasks, one_is_enough=True)
        return dependency.job if dependency.job in self._jobs else _Records(dependency.job)

    @cached_property
    def _namesakes(self) -> dict[tuple[str, str], _Named]:
        named: dict[tuple[str, str], _Named] = defaultdict(lambda: _Named([], [], {}))
        for job in sorted(self._jobs.values(), key=_age):
            waiting, started, older = named[job.user, job.name]
            if job.state == "pending":
                older[job.id] = older[waiting[-1].id] if waiting and _age(waiting[-1]) == _age(job) else len(waiting)
                waiting.append(job)
            elif job.state not in ENDED:
                started.append(job)
        return named

    def _end(self, job: Job) -> _End:
        path: dict[str, None] = {}
        while (end := self._ends.get(job.id)) is None:
            link, broken, awaited = self._step(job)
            if broken or awaited is None or not _depends(awaited):
                self._ends[job.id] = _End(link, 1, "broken" if broken else "open", awaited)
            elif awaited.id in path or awaited is job:
                # A circle that has a way out is only a wait.
                self._ends[job.id] = _End(link, 1, "circular" if self.never_met(job) else "open", awaited)
            else:
                path[job.id], job = None, awaited
        for earlier in reversed(path):
            end = self._ends[earlier] = end._replace(length=end.length + 1)
        return end

    def _step(self, job: Job) -> tuple[Link, bool, Job | None]:
        """The dependency that decides when it can start, whether that is broken, and the job that it is on."""
        stuck = self.never_met(job)
        options = [
            (each, self._awaited_job(job, each))
            for each in job.dependencies
            if (each.failed or self._target(job, each) in self._stuck) == stuck
        ]
        if stuck:
            dependency, awaited = max(options, key=lambda option: option[0].failed)
        else:
            dependency, awaited = (min if job.any_dependency else max)(options, key=lambda option: _delay(option[1]))
        return Link(job.id, dependency.condition, awaited.id if awaited else dependency.job), dependency.failed, awaited

    def _awaited_job(self, job: Job, dependency: Dependency) -> Job | None:
        """Of a group, the job that matters most."""
        target = self._target(job, dependency)
        if isinstance(target, str):
            return self._jobs[target]
        if isinstance(target, _Namesakes):
            return self._namesake(target)
        key = target, dependency.condition if dependency.failed else ""
        if key not in self._awaited:
            self._awaited[key] = self._record(*key)
        return self._awaited[key]

    def _namesake(self, target: _Namesakes) -> Job | None:
        """The first that is stuck, or else one that has started, or else the first."""
        waiting, started, _ = self._namesakes[target.user, target.name]
        if target in self._stuck:
            counts = range(1, target.earlier + 1)
            return waiting[bisect_left(counts, True, key=lambda count: target._replace(earlier=count) in self._stuck)]
        return started[0] if started else waiting[0] if target.earlier else None

    def _record(self, target: _Records, failed_condition: str) -> Job | None:
        records = self._finder.find(target.id)
        if failed_condition:
            # Of many, one that ended in the wrong way. Those that did may be forgotten by now.
            wrong = ENDED - {"completed"} if failed_condition != "afternotok" else {"completed"}
            return next((job for job in records if job.state in wrong or job.id == target.id), None)
        stuck = target in self._stuck
        return max((job for job in records if (job.id in self._stuck) == stuck), key=_delay, default=None)


def _depends(job: Job) -> bool:
    return job.state == "pending" and bool(job.dependencies)


def _age(job: Job) -> list[str | int]:
    return id_order(job.alias if job.array and job.alias else whole_job(job))


def _delay(job: Job | None) -> tuple[int, datetime]:
    """Sorts jobs by how long they may keep another waiting."""
    if job is None or job.state in ENDED:
        return 0, LATEST
    if job.state != "pending":
        return 1, job.ends_by or LATEST
    return 3 if job.reason and job.reason.code == "held" else 2, LATEST
