"""How much more than its request a limit may count a job for, once the job has nodes."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, lru_cache
from math import inf

from schedwatch.model.charge import least_charge
from schedwatch.model.limits import BILLING, NODES
from schedwatch.model.observation import Job, Observation
from schedwatch.model.records import Resources


def most_nodes(job: Job) -> float:
    if not job.needs.may_spread:
        return job.needs.nodes
    return max(job.needs.nodes, job.request.get("cpu", 0) // job.needs.per_node.get("cpu", 1))


@lru_cache(maxsize=1024)
def least_charge_per_node(resource: str) -> Callable[[Job], float]:
    """The average over a job's nodes, rounded down."""
    amount = least_charge(resource, False)
    return lambda job: amount(job) // (most_nodes(job) or 1)


class MostCharge:
    """The most that a waiting job can come to, on any nodes of a queue."""

    def __init__(self, observation: Observation) -> None:
        self._observation = observation

    def of(self, job: Job, queue: str, resource: str, timed: bool) -> float:
        amount = self._amount(job, queue, resource)
        if not (timed and amount):
            return amount
        return amount * (inf if job.time_limit_seconds is None else job.time_limit_seconds / 60)

    def _amount(self, job: Job, queue: str, resource: str) -> float:
        if resource == BILLING:
            return inf
        if resource == NODES:
            return most_nodes(job)
        asked, largest = least_charge(resource, False)(job), self._largest[queue].get(resource, 0)
        whole_nodes = max(asked, largest * most_nodes(job))
        # To ask for no amount of memory is to ask for all of it.
        if job.needs.exclusive or (resource == "memory" and not asked):
            return whole_nodes
        # One that asks for any GPU may get this kind.
        general = resource.partition(":")[0]
        if largest:
            asked = max(asked, job.request.get(general, 0))
        if general == "memory" or general in job.needs.per_node.keys() - {"cpu"}:
            return asked * most_nodes(job) / max(job.needs.nodes, 1)
        return asked

    @cached_property
    def _largest(self) -> dict[str, Resources]:
        """By queue, the most of each resource that one of its nodes has."""
        largest: dict[str, Resources] = defaultdict(dict)
        for node in self._observation.nodes.values():
            for queue in node.queues:
                for resource, amount in node.capacity.items():
                    largest[queue][resource] = max(amount, largest[queue].get(resource, 0))
        return largest
