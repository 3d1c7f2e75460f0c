"""Whether a job's queue has quota for it, in a flavor that the job can use."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from math import inf

from schedwatch.analysis.pools import SLACK
from schedwatch.model.evidence import Fact
from schedwatch.model.observation import Job, Observation
from schedwatch.model.quotas import Quota
from schedwatch.model.records import Amount, Record, Resources


class FlavorShort(Record, frozen=True, kw_only=True, omit_defaults=False):
    """The resource of which one flavor has too little. model/quotas.py explains the figures."""

    flavor: str
    resource: str
    needed: Amount
    nominal: Amount
    used: Amount
    free: Amount
    most: Amount | None

    @property
    def waiting_helps(self) -> bool:
        return self.most is None or self.needed <= self.most + SLACK


class QuotaShort(Fact, frozen=True, kw_only=True, tag="quota"):
    """Each flavor that the job could use has too little. There may be none."""

    queue: str
    cohort: str
    flavors: tuple[FlavorShort, ...]
    waiting_helps: bool


class Flavors:
    """An observation's quotas."""

    def __init__(self, observation: Observation) -> None:
        self._observation = observation

    def blocking(self, job: Job) -> QuotaShort | None:
        """What waiting cannot help comes first."""
        return min(self._shortages(job), key=lambda found: found.waiting_helps, default=None)

    @cached_property
    def _quotas(self) -> dict[tuple[str, str], Quota]:
        return {(quota.queue, quota.flavor): quota for quota in self._observation.quotas}

    @cached_property
    def _flavors_with(self) -> Counter[tuple[str, str]]:
        """By queue and resource."""
        return Counter((quota.queue, name) for quota in self._observation.quotas for name in quota.nominal)

    def _needed(self, job: Job) -> Resources:
        """In one flavor. Beyond its ranks, its pods may take a resource from another, if the queue has one."""
        needs = job.needs
        if not needs.per_rank:
            return job.request
        whole = {name: amount for name, amount in job.request.items() if self._flavors_with[job.queue, name] == 1}
        of_ranks = {name: amount * needs.ranks for name, amount in needs.per_rank.items()}
        return of_ranks if needs.may_shrink else of_ranks | whole

    def _shortages(self, job: Job) -> Iterator[QuotaShort]:
        needed = self._needed(job)
        for choice in job.needs.flavors:
            quotas = [quota for flavor in choice if (quota := self._quotas.get((job.queue, flavor)))]
            flavors = tuple(short for quota in quotas if (short := _short(quota, needed)))
            if len(flavors) == len(choice):
                helps = any(each.waiting_helps for each in flavors)
                cohort = quotas[0].cohort if quotas else ""
                yield QuotaShort(queue=job.queue, cohort=cohort, flavors=flavors, waiting_helps=helps)


def _short(quota: Quota, needed: Resources) -> FlavorShort | None:
    found = [
        FlavorShort(
            flavor=quota.flavor,
            resource=name,
            needed=amount,
            nominal=quota.nominal.get(name, 0),
            used=quota.used.get(name, 0),
            free=quota.free[name],
            most=quota.most.get(name),
        )
        for name, amount in needed.items()
        if amount > quota.free.get(name, inf) + SLACK
    ]
    return min(found, key=lambda each: (each.waiting_helps, each.free / each.needed), default=None)
