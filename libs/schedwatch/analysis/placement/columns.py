"""A cluster's nodes as columns, so that a question about all of them is a few array operations."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from weakref import proxy

import numpy as np
from numpy.typing import NDArray

from schedwatch.analysis.pools import Pools
from schedwatch.model.hostlist import count, expand, select
from schedwatch.model.observation import DEAD, OUT_OF_SERVICE, Node, Policy

# A set of nodes, as one flag for each node. A column has an amount for each.
Mask = NDArray[np.bool_]
Column = NDArray[np.float64]
Positions = NDArray[np.intp]

# Each job that the scheduler has planned has one.
_KEPT_HOSTLISTS = 1024


class NodeColumns:
    """The nodes, pool by pool. Each column is made when it is first asked for, and only `advance` may change it."""

    def __init__(self, pools: Pools, policy: Policy) -> None:
        self._pools, self.policy = pools, policy
        self.nodes = [node for pool in pools.all for node in pool.nodes]
        sizes = np.array([len(pool.nodes) for pool in pools.all], np.intp)
        # Each node's pool, and each pool's first node.
        self.pool: Positions = np.repeat(np.arange(len(sizes)), sizes)
        self.first_of_pool: Positions = np.cumsum(sizes) - sizes
        self.offered = {resource for pool in pools.all for resource in pool.kind.capacity | pool.kind.missing}
        self.none = self.mask(())
        self.up = self.where(lambda node: node.state in ("up", "degraded"))
        self.out_of_service = self.where(lambda node: node.state in OUT_OF_SERVICE)
        # The resources that some node should have more of.
        self.short_of = {resource for pool in pools.all for resource in pool.kind.missing}
        self.maintenance = self.where(lambda node: node.state == "maintenance")
        self.asleep = self.where(lambda node: node.state in ("powered_off", "starting"))
        self.unknown = self.where(lambda node: node.state == "unknown")
        self.reserved = self.where(lambda node: node.reserved)
        self.cpus_per_core = self.column(lambda node: node.cpus_per_core or 1)
        self.has_threads = bool(np.any(self.cpus_per_core > 1))
        self.cpus_per_socket = self.column(lambda node: node.cpus_per_socket or node.capacity.get("cpu") or 1)
        self._capacity: dict[str, Column] = {}
        self._taken: dict[str, Column] = {}
        self._free: dict[str, Column] = {}
        self._free_before: dict[str, Column] = {}
        self._uncertain: dict[str, Column] = {}
        self._with_blocked = {position for position, node in enumerate(self.nodes) if node.blocked}
        self._with_uncertain = {position for position, node in enumerate(self.nodes) if node.uncertain}
        # The nodes whose use has changed at the last poll.
        self.changed = frozenset[int]()
        self._pool_number = {pool: number for number, pool in enumerate(pools.all)}
        # A cache of a bound method would make a cycle, and all the columns would then wait for the garbage collector.
        weak_self = proxy(self)
        self.missing = cache(partial(NodeColumns._missing, weak_self))
        self.overhead = cache(partial(NodeColumns._overhead, weak_self))
        self.positions = lru_cache(maxsize=_KEPT_HOSTLISTS)(partial(NodeColumns._positions, weak_self))
        self.named = lru_cache(maxsize=16)(partial(NodeColumns._named, weak_self))
        self.of_queue = lru_cache(maxsize=64)(partial(NodeColumns._of_queue, weak_self))

    def advance(self) -> None:
        """To the observation that its pools have advanced to."""
        for node in self._pools.changed:
            self.nodes[self.position[node.name]] = node
        self.changed = frozenset([self.position[node.name] for node in self._pools.used_anew])
        self._free_before, self._free, self._uncertain = self._free, {}, {}
        for position in self.changed:
            node = self.nodes[position]
            (self._with_blocked.add if node.blocked else self._with_blocked.discard)(position)
            (self._with_uncertain.add if node.uncertain else self._with_uncertain.discard)(position)
            self.idle[position] = _is_idle(node)
            for resource, column in self._taken.items():
                column[position] = _taken_on(node, resource)

    def column(self, value: Callable[[Node], float]) -> Column:
        """Of something that the nodes of a pool have in common."""
        return np.array([value(pool.kind) for pool in self._pools.all], np.float64)[self.pool]

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return self.column(test) > 0

    def mask(self, positions: Iterable[int]) -> Mask:
        mask = np.zeros(len(self.nodes), np.bool_)
        mask[positions if isinstance(positions, np.ndarray) else np.fromiter(positions, np.intp)] = True
        return mask

    def capacity(self, resource: str) -> Column:
        """What jobs can have of an empty node, once it is mended."""
        if resource not in self._capacity:
            column = self.column(lambda node: node.capacity.get(resource, 0)) - self.overhead(resource)
            self._capacity[resource] = np.maximum(column + self.missing(resource), 0)
        return self._capacity[resource]

    def _missing(self, resource: str) -> Column:
        """A node that lacks GPUs lacks them of the kind that it has."""
        general = resource.partition(":")[0]
        return self.column(
            lambda node: node.missing.get(resource, node.missing.get(general, 0) if resource in node.capacity else 0)
        )

    def _overhead(self, resource: str) -> Column:
        return self.column(lambda node: node.overhead.get(resource, 0) if self._is_counted(resource) else 0)

    def _is_counted(self, resource: str) -> bool:
        return resource != "memory" or self.policy.counts_memory

    def taken(self, resource: str) -> Column:
        if resource not in self._taken:
            amounts = (pool.taken.get(resource) or [0] * len(pool.nodes) for pool in self._pools.all)
            self._taken[resource] = np.fromiter(chain.from_iterable(amounts), np.float64, len(self.nodes))
        return self._taken[resource]

    def blocked(self, resource: str) -> Column:
        return self._sparse(self._with_blocked, lambda node: node.blocked.get(resource, 0))

    def uncertain(self, resource: str) -> Column:
        if resource not in self._uncertain:
            counted = self._with_uncertain if self._is_counted(resource) else set()
            self._uncertain[resource] = self._sparse(counted, lambda node: node.uncertain.get(resource, 0))
        return self._uncertain[resource]

    def _sparse(self, positions: set[int], value: Callable[[Node], float]) -> Column:
        column = np.zeros(len(self.nodes))
        if positions:
            column[list(positions)] = [value(self.nodes[position]) for position in positions]
        return column

    def free_once_mended(self, resource: str) -> Column:
        """A dead node comes back empty, whatever it is still said to hold."""
        alive = self.where(lambda node: node.state not in DEAD)
        left: Column = np.maximum(self.capacity(resource) - self.taken(resource) * alive, 0)
        return left

    def free(self, resource: str) -> Column:
        if not self._is_counted(resource):
            return self.capacity(resource)
        if resource not in self._free:
            left = self.capacity(resource) - self.missing(resource) - self.taken(resource) - self.blocked(resource)
            self._free[resource] = np.maximum(left, 0)
        return self._free[resource]

    def most_free_on_changed(self, resource: str, nodes: Mask) -> float:
        """The most that one of these had free, before or after the last poll changed it. -1 if none has changed."""
        before, now = self._free_before.get(resource, self.capacity(resource)), self.free(resource)
        return float(max([max(before[each], now[each]) for each in self.changed if nodes[each]], default=-1))

    def has_uncertain(self) -> bool:
        return bool(self._with_uncertain)

    @property
    def planned(self) -> Mask:
        return np.array([node.planned for node in self.nodes], np.bool_)

    @cached_property
    def idle(self) -> Mask:
        return np.array(list(map(_is_idle, self.nodes)), np.bool_)

    def serving(self, queue: str) -> int:
        """A key that queues share if they run on the very same nodes."""
        return id(pools) if (pools := self._pools.of_queue(queue)) else 0

    def _of_queue(self, queue: str) -> Mask:
        chosen = np.zeros(len(self._pool_number), np.bool_)
        chosen[[self._pool_number[pool] for pool in self._pools.of_queue(queue)]] = True
        return chosen[self.pool]

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def _ordered_names(self) -> list[str]:
        return sorted(self.position)

    def _positions(self, hostlist: str) -> tuple[int, ...]:
        """Of those that exist."""
        if hostlist in self.position:
            return (self.position[hostlist],)
        # A few bytes can stand for a million names.
        names = expand(hostlist) if count(hostlist) <= len(self.nodes) else select(hostlist, self._ordered_names)
        return tuple([self.position[name] for name in names if name in self.position])

    def _named(self, hostlist: str) -> Mask:
        return self.mask(self.positions(hostlist)) if hostlist else self.none

    def members(self, nodes: Mask) -> list[Node]:
        return [self.nodes[position] for position in np.flatnonzero(nodes).tolist()]

    def names(self, nodes: Mask) -> list[str]:
        return [node.name for node in self.members(nodes)]


def _is_idle(node: Node) -> bool:
    return not node.foreign and not any(node.allocated.values())


def _taken_on(node: Node, resource: str) -> float:
    return node.allocated.get(resource, 0) + node.foreign.get(resource, 0) if resource in node.capacity else 0
