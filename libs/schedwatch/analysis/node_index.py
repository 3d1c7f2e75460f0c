"""Answers "which nodes have this much?" quickly enough to ask it for thousands of requests.

A set of nodes is an int with one byte per node, so `&`, `|` and `bit_count` do the set algebra,
and `bytes` and `compress` turn columns into sets and back without a Python loop.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property
from heapq import nlargest
from itertools import chain, compress, repeat

from schedwatch.analysis.pools import Pool, Pools
from schedwatch.model.hostlist import select
from schedwatch.model.observation import UNHEALTHY, Node
from schedwatch.model.records import Amount, Resources

NodeSet = int
# Only for intersecting with.
EVERY_NODE = -1

# Sums of fractional CPUs are not exact.
SLACK = 1e-6


def as_set(flags: Iterable[bool]) -> NodeSet:
    return int.from_bytes(bytes(flags), "little")


class NodeAmounts:
    """An amount, such as free capacity, for every node and resource. Each is computed when first asked for."""

    def __init__(self, pools: list[Pool], values: Callable[[Pool, str], Iterable[Amount]]) -> None:
        self._pools, self._values = pools, values
        self._columns: dict[str, tuple[list[Amount], list[Amount]]] = {}
        self._by_amount: dict[tuple[str, Amount], NodeSet] = {}
        self._by_step: dict[tuple[str, int], NodeSet] = {}
        self._totals: dict[tuple[str, NodeSet, int | None], Amount] = {}

    def _column(self, resource: str) -> tuple[list[Amount], list[Amount]]:
        """The figure of each node, and the distinct figures in order."""
        if resource not in self._columns:
            column = list(chain.from_iterable([self._values(pool, resource) for pool in self._pools]))
            self._columns[resource] = column, sorted(set(column))
        return self._columns[resource]

    def at_least(self, resource: str, wanted: Amount) -> NodeSet:
        column, steps = self._column(resource)
        step = bisect_left(steps, wanted - SLACK)
        if step == len(steps):
            return 0
        if step == 0:
            return EVERY_NODE
        if (resource, step) not in self._by_step:
            least = steps[step]
            self._by_step[resource, step] = as_set([value >= least for value in column])
        return self._by_step[resource, step]

    def having(self, wanted: Resources, among: NodeSet) -> NodeSet:
        for item in wanted.items():
            if not among:
                break
            if item not in self._by_amount:
                self._by_amount[item] = self.at_least(*item)
            among &= self._by_amount[item]
        return among

    def total(self, resource: str, nodes: NodeSet, largest: int | None = None) -> Amount:
        """The sum over these nodes, or over the `largest` few of them."""
        key = (resource, nodes, largest)
        if (total := self._totals.get(key)) is None:
            column = self._column(resource)[0]
            chosen = compress(column, nodes.to_bytes(len(column), "little"))
            total = self._totals[key] = sum(chosen if largest is None else nlargest(largest, chosen))
        return total


def _capacity(pool: Pool, resource: str) -> Iterable[Amount]:
    return repeat(pool.kind.capacity.get(resource, 0), len(pool.nodes))


def _free(pool: Pool, resource: str) -> Iterable[Amount]:
    if resource not in pool.taken:
        return repeat(0, len(pool.nodes))
    capacity = pool.kind.capacity[resource]
    return [capacity - used if used < capacity else 0 for used in pool.taken[resource]]


class NodeIndex:
    """The cluster's nodes, as sets by state, queue, feature and capacity."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self.nodes = [node for pool in pools.all for node in pool.nodes]
        self.capacity = NodeAmounts(pools.all, _capacity)
        self.free = NodeAmounts(pools.all, _free)
        self.offered = {resource for pool in pools.all for resource in pool.kind.capacity}
        self.up = self._where(lambda pool: pool.kind.state == "up")
        self.reserved = self._where(lambda pool: pool.kind.reserved)
        self.planned = self._where(lambda pool: pool.kind.planned)
        self.unhealthy = self._where(lambda pool: pool.kind.state in UNHEALTHY)
        self.maintenance = self._where(lambda pool: pool.kind.state == "maintenance")
        self._queues: dict[str, NodeSet] = {}
        self._features: dict[str, NodeSet] = {}
        self._hostlists: dict[str, NodeSet] = {}

    def _where(self, test: Callable[[Pool], bool]) -> NodeSet:
        flags = b"".join((b"\1" if test(pool) else b"\0") * len(pool.nodes) for pool in self._pools.all)
        return int.from_bytes(flags, "little")

    @cached_property
    def idle(self) -> NodeSet:
        return as_set([not node.foreign and not any(node.allocated.values()) for node in self.nodes])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def _ordered_names(self) -> list[str]:
        return sorted(self._positions)

    def of_queue(self, queue: str) -> NodeSet:
        if (queue := self._pools.owner(queue)) not in self._queues:
            members = set(map(id, self._pools.of_queue(queue)))
            self._queues[queue] = self._where(lambda pool: id(pool) in members)
        return self._queues[queue]

    def with_feature(self, feature: str) -> NodeSet:
        if feature not in self._features:
            self._features[feature] = self._where(lambda pool: feature in pool.kind.features)
        return self._features[feature]

    def named(self, hostlist: str) -> NodeSet:
        if hostlist not in self._hostlists:
            flags = bytearray(len(self.nodes))
            for name in select(hostlist, self._ordered_names):
                flags[self._positions[name]] = 1
            self._hostlists[hostlist] = int.from_bytes(flags, "little")
        return self._hostlists[hostlist]

    def members(self, nodes: NodeSet) -> list[Node]:
        return list(compress(self.nodes, nodes.to_bytes(len(self.nodes), "little")))

    def names(self, nodes: NodeSet) -> list[str]:
        return [node.name for node in self.members(nodes)]
