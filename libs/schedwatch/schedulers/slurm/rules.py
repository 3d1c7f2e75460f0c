"""Slurm's slowly changing rules, by which it starts jobs: its configuration, limits, licences and priorities."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from functools import partial
from itertools import chain
from math import inf
from typing import Protocol

from msgspec.structs import replace

from schedwatch.model.limits import License
from schedwatch.model.observation import Job, Observation, Policy, Queue
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime
from schedwatch.schedulers.slurm.configuration import Configuration
from schedwatch.schedulers.slurm.counters import Counters
from schedwatch.schedulers.slurm.limits import LimitTable
from schedwatch.schedulers.slurm.limits_own import at_own_limit
from schedwatch.schedulers.slurm.privacy import PrivacyCheck
from schedwatch.schedulers.source import SourceState

_PER_USER_LIMIT = re.compile(r"QOSMax(Cpu|GRES|Memory|Node)PerUser(Limit)?")
_BY_RULE = frozenset({"limit_user", "limit_global", "bad_resreq", "license"})


class RuleReader(Protocol):
    """Each gives None if there is no way to read it, and raises PollError if there is one and it fails."""

    async def configuration(self) -> Configuration | None: ...

    async def limits(self) -> LimitTable | None: ...

    async def licenses(self) -> dict[str, License] | None: ...

    async def priority_factors(
        self, observation: Observation, asked: Collection[str]
    ) -> dict[str, dict[str, int]] | None: ...


class Rules:
    """Adds the rules to each observation. Those that only explain a wait are read only while some job waits."""

    def __init__(self, timeout: timedelta, state: SourceState | None, asked: Collection[str]) -> None:
        self._timeout, self.asked, self._privacy = timeout, asked, PrivacyCheck(state)
        self._configuration = SlowFact[Configuration]("configuration")
        self._limits = SlowFact[LimitTable]("limits")
        self._licenses = SlowFact[dict[str, License]]("licences")
        self._factors = SlowFact[dict[str, dict[str, int]]]("priority factors")
        self._held_back: set[tuple[str, str, str, str]] = set()
        # The controller's mark of its configuration: now, and when we last read that.
        self._mark = self._mark_read = object()

    @property
    def configuration(self) -> Configuration | None:
        return self._configuration.value

    def note(self, counters: Counters) -> None:
        """So that a new configuration is read at once."""
        if counters.since is not None:
            self._mark = counters.configuration_mark

    def spare_time(self) -> SpareTime:
        return SpareTime(self._timeout)

    async def added_to(self, observation: Observation, read: RuleReader, spare: SpareTime) -> Observation:
        waiting = [job for job in observation.jobs.values() if job.state == "pending"]
        accounted = any(job.account or job.qos for job in waiting)
        held_back = {
            (job.user, job.account, job.qos, job.reason.raw)
            for job in waiting
            if job.reason and job.reason.code in _BY_RULE
        }
        # A rule that has begun to hold somebody back may be new.
        early, self._held_back = not held_back <= self._held_back, held_back
        reconfigured = self._mark != self._mark_read
        reads = [self._configuration.refresh(partial(self._read_configuration, read), spare, early=reconfigured)]
        if accounted:
            reads.append(self._limits.refresh(read.limits, spare, early=early))
        if licensed := any(job.needs.licenses for job in waiting):
            reads.append(self._licenses.refresh(read.licenses, spare, early=early))
        if waiting[1:]:
            reads.append(self._factors.refresh(partial(read.priority_factors, observation, self.asked), spare))
        await asyncio.gather(*reads)

        configuration, table = self._configuration.value, self._limits.value if accounted else None
        enforced = configuration.enforced if configuration else None
        limits = table.covering(waiting, observation.queues, enforced) if table else None
        jobs = observation.jobs.values()
        corrected = chain(
            _over_quota_alone(jobs) if limits is None else at_own_limit(jobs, limits),
            _short_enough(waiting, observation.queues),
        )
        unseen = configuration.unseen_rules if configuration else ("topology",)
        observation = replace(
            observation,
            jobs=observation.jobs | {job.id: job for job in corrected} if held_back else observation.jobs,
            limits=limits,
            licenses=self._licenses.value if licensed else None,
            priority_factors=(waiting[1:] and self._factors.value) or {},
            policy=replace(
                (configuration and configuration.policy) or _apparent_policy(observation), exempt_qos=_exempt_qos(table)
            ),
            unseen_rules=(*unseen, *(["limits"] if accounted and self._limits.error else []), "the site's plugins"),
        )
        return await self._privacy.marked(observation, self._configuration, spare)

    async def _read_configuration(self, read: RuleReader) -> Configuration | None:
        self._mark_read = self._mark
        return await read.configuration()


def _exempt_qos(table: LimitTable | None) -> tuple[str, ...] | None:
    found = [table and table.qos_with(f"Partition{limit}") for limit in ("TimeLimit", "MaxNodes", "MinNodes")]
    return None if None in found else tuple(sorted({name for names in found for name in names or ()}))


def _apparent_policy(observation: Observation) -> Policy:
    """What the busy nodes show of it."""
    busy = [node for node in observation.nodes.values() if node.allocated]
    by_socket = all(node.allocated.get("cpu", 0) % (node.cpus_per_socket or 1) == 0 for node in busy)
    shared = (job for job in observation.jobs.values() if job.state == "running" and not job.needs.exclusive)
    return Policy(
        unit="any" if by_socket and busy and any(shared) else None,
        counts_memory=not busy or any("memory" in node.allocated for node in busy),
        backfills=True,
        max_memory_per_cpu=None,
    )


def _over_quota_alone(jobs: Collection[Job]) -> Iterable[Job]:
    """For when limits cannot be read. A job at its owner's limit, though the owner holds nothing, is over it alone."""
    at_limit = [job.reason for job in jobs if job.reason is not None and job.reason.code == "limit_user"]
    by_size = {raw for raw in {reason.raw for reason in at_limit} if _PER_USER_LIMIT.fullmatch(raw)}
    if not by_size:
        return
    held: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        # Jobs that have just ended count too: the reason may not have caught up with them.
        if job.placement:
            held[job.user].update(job.request)
    for job, raw in [(job, job.reason.raw) for job in jobs if job.reason and job.reason.raw in by_size]:
        counted = job.request.keys() - {"cpu", "memory"} if "GRES" in raw else {"cpu"}
        if counted and counted.isdisjoint(held[job.user]):
            yield replace(job, reason=Reason("bad_resreq", raw, inferred=True))


def _short_enough(waiting: Iterable[Job], queues: Mapping[str, Queue]) -> Iterable[Job]:
    """Slurm calls a job too long for its partition even if --time-min lets it cut the job down, as it then does."""
    for job in waiting:
        if job.needs.min_seconds and job.reason and job.reason.raw in ("PartitionTimeLimit", "PartitionConfig"):
            most = [queues[name].max_seconds for name in job.queues if name in queues]
            if any(job.needs.min_seconds <= seconds < (job.time_limit_seconds or inf) for seconds in most if seconds):
                detail = "its time limit can be cut to fit"
                yield replace(job, reason=Reason("no_resource", job.reason.raw, inferred=True, detail=detail))
