"""Which limits cover a job, and how much of each the running jobs leave."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import product
from math import inf
from operator import attrgetter

from schedwatch.analysis.charges import least_charge_per_node
from schedwatch.analysis.job_set import JobSet
from schedwatch.model.charge import least_charge
from schedwatch.model.evidence import Holders
from schedwatch.model.limits import BILLING, NODES, JobClass, Limit
from schedwatch.model.observation import Job

# User, account, QOS and queue: all that decides which limits cover a job.
Key = tuple[str, str, str, str]
# "qos" or "queue", and its name.
_Class = tuple[str, str]
_class_of = attrgetter("qos", "queue")


class Usage:
    """One limit, and the running jobs that share it. Each figure is a least and a most, which are often equal."""

    def __init__(self, limit: Limit, allowed: float, share: str, jobs: list[Job], now: datetime, sees_all: bool):
        """`share` is the user or the account, if each has the limit to itself."""
        self.limit, self.allowed, self.share, self._jobs, self._now = limit, allowed, share, jobs, now
        self.outdated = False
        # No job that shares it is running.
        self.idle = sees_all and not jobs
        self.timed = limit.measure != "held"
        per_node = limit.per == "node"
        self.charge = least_charge_per_node(limit.resource) if per_node else least_charge(limit.resource, self.timed)
        self.least_used, self.most_used = self._used(sees_all)
        # A job that counts for more than `room` must wait, and one that counts for more than `ceiling` waits in vain.
        self.room, self.sure_room = self._room(self.least_used), self._room(self.most_used)
        self.ceiling = self._room(self.spent)
        if limit.resource == NODES and not self.timed:
            # A node counts once, and the job may land on those that are counted already.
            self.room = allowed

    @property
    def spent(self) -> float:
        """The part of the use that no job gives back when it ends."""
        return (self._told or 0) if self.limit.measure in ("spent", "spent_or_booked") else 0

    @cached_property
    def holders(self) -> Holders:
        amount = least_charge(self.limit.resource, False)
        return Holders.of(self.limit.resource, [(job, amount(job)) for job in self._jobs])

    @property
    def _told(self) -> float | None:
        return None if self.limit.used is None else self.limit.used.get(self.share, 0)

    def _used(self, sees_all: bool) -> tuple[float, float]:
        if self.limit.per in ("job", "node"):
            return 0, 0
        told, shown = self._told, sees_all and self.limit.resource != BILLING
        if self.limit.measure == "spent":
            return self.spent, inf if told is None else told
        least, most = self._of_jobs()
        if self.limit.measure == "spent_or_booked":
            return self.spent + least, told + most if shown and told is not None else inf
        if shown:
            return least, most
        return (least, inf) if told is None else (max(least, told), max(most, told))

    def _of_jobs(self) -> tuple[float, float]:
        if not self.timed:
            if self.limit.resource == NODES:
                held: float = len({node for job in self._jobs for node in job.placement})
            else:
                held = sum(map(self.charge, self._jobs))
            return held, held
        # A scheduler may be slow to take the minutes that have passed off what a job has booked.
        left = booked = 0.0
        amount = least_charge(self.limit.resource, False)
        for job in self._jobs:
            if rate := amount(job) * self.limit.weights.get(job.qos, 1):
                left += rate * max(0, ((job.ends_by or self._now) - self._now).total_seconds()) / 60
                booked += rate * (job.time_limit_seconds or inf) / 60
        return left, booked

    def _room(self, used: float) -> float:
        if self.limit.measure == "spent":
            return inf if used < self.allowed else 0
        return max(0, self.allowed - used)


def _of_user(job: Job) -> Iterable[str]:
    return (job.user,)


def _of_account(job: Job) -> Iterable[str]:
    return (job.account,)


def _classes(job_class: JobClass) -> list[_Class]:
    return [*(("qos", name) for name in job_class.qos), *(("queue", name) for name in job_class.queues)]


def _of_class(job: Job) -> Iterable[_Class]:
    return ("qos", job.qos), ("queue", job.queue)


class LimitIndex:
    """Finds the limits of a job, and the running jobs of a limit, without a walk over all of either."""

    def __init__(self, limits: Sequence[Limit], placed: JobSet, now: datetime, sees_all: bool) -> None:
        self._placed, self._now, self._sees_all = placed, now, sees_all
        self._limits = limits
        # Their positions by user and account, and then by class. An empty name, or no class, stands for all.
        self._positions: dict[tuple[str, str], dict[_Class | None, list[int]]] = defaultdict(dict)
        for position, limit in enumerate(limits):
            for account, each in product(limit.accounts or ("",), _classes(limit.only) if limit.only else [None]):
                self._positions[limit.user, account].setdefault(each, []).append(position)
        self._usage: dict[tuple[int, str], Usage] = {}
        self._timed: list[tuple[int, str]] = []

    def advance(self, now: datetime, changed: Iterable[Job]) -> None:
        """To a later poll. Each Usage that time, or one of the placed jobs that have changed, may alter is outdated."""
        keys = {(job.user, job.account, job.qos, job.queue) for job in changed}
        touched = [(id(limit), _share(limit, key)) for key in keys for limit in self._may_count(key)]
        for each in (*touched, *self._timed):
            if usage := self._usage.pop(each, None):
                usage.outdated = True
        self._now, self._timed = now, []

    def _may_count(self, key: Key) -> list[Limit]:
        """The most personal come first."""
        user, account, qos, queue = key
        classes, positions = (None, ("qos", qos), ("queue", queue)), list[int]()
        for owner in dict.fromkeys([(user, account), (user, ""), ("", account), ("", "")]):
            if by_class := self._positions.get(owner):
                positions += sorted({position for each in classes for position in by_class.get(each, ())})
        return [self._limits[position] for position in positions]

    def covering(self, key: Key) -> list[Limit]:
        return [limit for limit in self._may_count(key) if limit.holds_for(*key[2:])]

    def usage(self, limit: Limit, allowed: float, key: Key) -> Usage:
        share = _share(limit, key)
        if (usage := self._usage.get((id(limit), share))) is None:
            jobs = [] if limit.per in ("job", "node") else self._sharing(limit, share)
            usage = self._usage[id(limit), share] = Usage(limit, allowed, share, jobs, self._now, self._sees_all)
            if usage.timed:
                self._timed.append((id(limit), share))
        return usage

    def _sharing(self, limit: Limit, share: str) -> list[Job]:
        user = share if limit.per == "user" else limit.user
        accounts = (share,) if limit.per == "account" else limit.accounts
        if user or limit.per == "user":
            jobs = list(self._placed.grouped(_of_user).get(user, {}).values())
            jobs = [job for job in jobs if job.account in accounts] if accounts else jobs
        elif accounts:
            by_account = self._placed.grouped(_of_account)
            jobs = [job for account in accounts for job in by_account.get(account, {}).values()]
        elif limit.only:
            by_class = self._placed.grouped(_of_class)
            by_id = {key: job for each in _classes(limit.only) for key, job in by_class.get(each, {}).items()}
            jobs = list(by_id.values())
        else:
            jobs = list(self._placed)
        if not limit.counts_suspended:
            jobs = [job for job in jobs if job.state != "suspended"]
        if limit.only is None and not (limit.apart.qos or limit.apart.queues):
            return jobs
        counts = {each: limit.counts(*each) for each in set(map(_class_of, jobs))}
        return jobs if all(counts.values()) else [job for job in jobs if counts[job.qos, job.queue]]


def _share(limit: Limit, key: Key) -> str:
    return key[0] if limit.per == "user" else key[1] if limit.per == "account" else ""
