"""Makes the Fits of an observation's jobs, and shares between them what does not depend on their size."""

from bisect import bisect_left
from functools import cache
from math import inf

from msgspec.structs import replace

from schedwatch.analysis.placement.candidates import Candidates, Reservations
from schedwatch.analysis.placement.columns import NodeColumns
from schedwatch.analysis.placement.fit import Fit, Settled
from schedwatch.analysis.placement.tenants import Tenants
from schedwatch.analysis.pools import Pools
from schedwatch.model.hostlist import count
from schedwatch.model.observation import Job, Needs, Observation, Queue
from schedwatch.model.records import Resources

# A job that would end this close to a reservation may have missed its chance by the time the scheduler looks.
_MARGIN_SECONDS = 30
# Each holds several columns. Only jobs that name nodes need more than a few.
_MOST_KEPT = 128


class Reading:
    """One way to take a kind of job: in one queue, with one choice of features, and strictly or leniently."""

    def __init__(self, needs: Needs, candidates: Candidates, judged: frozenset[str], *, strict: bool) -> None:
        self._needs, self._candidates, self._judged, self._strict = needs, candidates, judged, strict
        self._settled = Settled()

    def fit(self, size: Resources) -> Fit:
        judged = {name: amount for name, amount in size.items() if name in self._judged}
        return Fit(judged, self._needs, self._candidates, self._settled, strict=self._strict)


def run_seconds(job: Job) -> float:
    """For how long it needs its nodes, at the least."""
    return job.needs.min_seconds or (inf if job.time_limit_seconds is None else job.time_limit_seconds)


class Fitter:
    """An observation's nodes, reservations and running jobs, ready for requests to be tried on them."""

    def __init__(self, observation: Observation, pools: Pools, placed: list[Job]) -> None:
        self._observation = observation
        self.columns = NodeColumns(pools, observation.policy)
        self.tenants = Tenants(self.columns, placed)
        coming = (each for each in (observation.reservations or {}).values() if each.ends_at > observation.at)
        self._reservations = sorted(coming, key=lambda each: (each.starts_at, each.name))
        self._starts = [
            (each.starts_at - observation.at).total_seconds() - _MARGIN_SECONDS for each in self._reservations
        ]
        self._magnetic = [each for each in self._reservations if each.magnetic]
        cpus = self.columns.capacity("cpu")
        self._partial = {
            each.name for each in self._reservations if 0 < each.cpus < cpus[self.columns.positions(each.nodes)].sum()
        }
        # For how long a job can still run in each of those that have begun, and that keep their jobs to whole nodes.
        self._time_left = {
            each.name: (each.ends_at - observation.at).total_seconds() - _MARGIN_SECONDS
            for each in self._reservations
            if each.starts_at <= observation.at
            and each.nodes
            and not (each.name in self._partial or each.flexible or each.maintenance)
        }
        limits = (queue.max_seconds or 0 for queue in observation.queues.values())
        steps = sorted({*self._starts, *self._time_left.values(), *limits})
        # Time limits vary widely, and matter only against a reservation or a queue's limit.
        self.time_class = cache(lambda seconds: None if seconds is None else bisect_left(steps, seconds))
        self._candidates: dict[object, Candidates] = {}

    def readings(self, job: Job) -> list[tuple[Reading, Reading]]:
        """The lenient and the strict one, for each way in which it may be placed. All its nodes come from one."""
        options = job.needs.features
        queues = [self._observation.queues.get(name) or Queue(name=name, state="unknown") for name in job.queues]
        return [
            (self._reading(job, queue, features, strict=False), self._reading(job, queue, features, strict=True))
            for queue in queues
            for features in ([(option,) for option in options] if job.needs.same_features and options else [options])
        ]

    def magnetic_for(self, job: Job) -> tuple[str, ...]:
        """The reservations that may take it in unasked. A list with a minus, or none, may let in anyone."""
        return tuple(
            each.name
            for each in self._magnetic
            if not each.users or job.user in each.users or each.users[0].startswith("-") or each.accounts
        )

    def _reading(self, job: Job, queue: Queue, features: tuple[tuple[str, ...], ...], *, strict: bool) -> Reading:
        needs, offered, complete = job.needs, self.columns.offered, self._observation.nodes_complete
        # Unknown is not zero: a resource that no node reports cannot be judged. GPUs always are reported.
        judged = frozenset(name for name in job.request if name in offered or complete or name.startswith("gpu"))
        if not needs.exclusive and (queue.exclusive or (strict and "exclusive" in needs.unread)):
            needs = replace(needs, exclusive=True)
        if strict and self._observation.policy.shuns_spreading:
            needs = replace(needs, may_spread=False)
        if not strict and "max_nodes" in needs.unread:
            needs = replace(needs, may_spread=True, max_nodes=None)
        if not strict and "memory" in needs.unread:
            judged, needs = judged - {"memory"}, replace(needs, all_memory=False)
        named = count(needs.required_nodes) if needs.required_nodes else 0
        # A job that names as many nodes as it can take has no use for the others.
        if named >= max(needs.nodes, 1) and not (
            needs.may_spread and ("gpu" in judged or not 0 < needs.ranks <= named)
        ):
            needs = replace(needs, allowed_nodes=needs.required_nodes)
        in_the_way = bisect_left(self._starts, run_seconds(job))
        inside = run_seconds(job) <= self._time_left.get(needs.reservation, -1)
        magnetic = () if strict else self.magnetic_for(job)
        key = (
            # A queue's cap is on its own jobs. Without one, only its nodes matter.
            self.columns.serving(queue.name) if queue.max_cpus_per_node is None else queue.name,
            *(features, in_the_way, inside, magnetic, strict, self._sharing_user(job), "cpu" in judged),
            *(needs.required_nodes, needs.allowed_nodes, needs.excluded_nodes, needs.reservation),
            frozenset(self.columns.short_of & judged),
            *(needs.exclusive, needs.user_exclusive, needs.exclusive_label, needs.all_memory),
        )
        if key not in self._candidates:
            if len(self._candidates) == _MOST_KEPT:
                del self._candidates[next(iter(self._candidates))]
            others = [each for each in self._reservations[:in_the_way] if each.name != needs.reservation]
            passable = [] if strict else [each for each in others if each.name in (*self._partial, *magnetic)]
            own = (self._observation.reservations or {})[needs.reservation] if inside else None
            reservations = Reservations([each for each in others if each not in passable], passable, own)
            read = replace(job, needs=needs)
            self._candidates[key] = Candidates(
                self.columns, self.tenants, read, queue, features, reservations, strict=strict
            )
        return Reading(needs, self._candidates[key].in_name_of(queue), judged, strict=strict)

    def _sharing_user(self, job: Job) -> str:
        """Its owner, if that decides which nodes it may share."""
        return job.user if job.needs.user_exclusive or job.user in self.tenants.owners else ""
