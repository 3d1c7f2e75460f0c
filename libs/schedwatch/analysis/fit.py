"""Where one request could run: on which nodes ever, and on which of them now."""

from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from math import ceil
from operator import and_, or_

from schedwatch.analysis.node_index import EVERY_NODE, SLACK, NodeIndex, NodeSet
from schedwatch.model.hostlist import count
from schedwatch.model.observation import Job, Observation, Reservation
from schedwatch.model.records import Amount, Resources


@dataclass(slots=True)
class Shortage:
    """The nodes of the queue, all empty, have too little of a resource."""

    resource: str
    wanted: Amount
    most: Amount
    # How many of the largest nodes `most` adds up. None: all of them.
    over: int | None


class Fit:
    """Which nodes could take a job's request: when empty, and now."""

    def __init__(self, job: Job, queues: list[str], node_index: NodeIndex, observation: Observation) -> None:
        self.job, self.node_index = job, node_index
        needs = job.needs
        self._named = count(needs.required_nodes) if needs.required_nodes else 0
        self.count = max(needs.nodes, self._named, 1)
        # Unknown is not zero: a resource that no node reports cannot be judged. GPUs always are reported.
        self.request = {
            name: amount
            for name, amount in job.request.items()
            if amount > 0 and (name in node_index.offered or name.startswith("gpu") or observation.nodes_complete)
        }
        self.in_queue = reduce(or_, map(node_index.of_queue, queues), 0)
        self.required = node_index.named(needs.required_nodes) if needs.required_nodes else 0
        self.candidates = self._candidates()
        self.share = self._even_share()
        self.suitable = node_index.capacity.having(self.share, self.candidates)
        self.with_enough_free = node_index.free.having(self.share, self.suitable)
        if needs.exclusive:
            self.with_enough_free &= node_index.idle
        self.reservations = self._reservations_in_the_way(observation)
        self.booked = self.booked_for_maintenance = 0
        for reservation in self.reservations:
            if reservation.maintenance:
                self.booked_for_maintenance |= node_index.named(reservation.nodes)
            else:
                self.booked |= node_index.named(reservation.nodes)
        held = node_index.reserved | node_index.planned | self.booked | self.booked_for_maintenance
        self.usable = self.with_enough_free & node_index.up & ~held

    def _candidates(self) -> NodeSet:
        needs, node_index, nodes = self.job.needs, self.node_index, self.in_queue
        if needs.features:
            nodes &= reduce(
                or_, (reduce(and_, map(node_index.with_feature, all_of), EVERY_NODE) for all_of in needs.features)
            )
        if needs.excluded_nodes:
            nodes &= ~node_index.named(needs.excluded_nodes)
        if self._named == self.count:
            nodes &= self.required
        return nodes

    def _even_share(self) -> Resources:
        """What each node must give. An even split may miss a way to fit, but it never invents one."""
        share = self.request
        if self.count > 1:
            share = {
                name: ceil(amount / self.count) if amount == int(amount) else amount / self.count
                for name, amount in share.items()
            }
        if per_node := self.job.needs.per_node:
            share = share | {name: max(amount, share.get(name, 0)) for name, amount in per_node.items()}
        return share

    def _reservations_in_the_way(self, observation: Observation) -> list[Reservation]:
        """Those that begin before the job would end."""
        if not observation.reservations:
            return []
        limit = self.job.time_limit_seconds
        return [
            reservation
            for name, reservation in sorted(observation.reservations.items())
            if name != self.job.needs.reservation
            and reservation.ends_at > observation.at
            and (limit is None or reservation.starts_at - observation.at < timedelta(seconds=limit))
        ]

    def enough(self, nodes: NodeSet) -> bool:
        return nodes.bit_count() >= self.count and nodes & self.required == self.required

    def shortage(self, *, strict: bool) -> Shortage | None:
        """Proof that the request can never fit. Unless `strict`, it may use more nodes than it names."""
        if self.enough(self.suitable):
            return None
        capacity = self.node_index.capacity
        for resource, wanted in self.job.needs.per_node.items():
            if wanted > (most := capacity.total(resource, self.candidates, 1)) + SLACK:
                return Shortage(resource, wanted, most, 1)
        over = self.count if strict or not self.job.needs.may_spread else None
        for resource, wanted in sorted(self.request.items()):
            if wanted > (most := capacity.total(resource, self.candidates, over)) + SLACK:
                return Shortage(resource, wanted, most, over)
        return None

    def scarcest(self, nodes: NodeSet) -> str:
        """The resource that the fewest of these nodes have enough of, free."""

        def supply(resource: str) -> tuple[int, str]:
            return (self.node_index.free.at_least(resource, self.share[resource]) & nodes).bit_count(), resource

        return min(self.share, key=supply)

    def free_in_total(self, nodes: NodeSet) -> bool:
        return all(self.node_index.free.total(name, nodes) >= amount - SLACK for name, amount in self.request.items())
