"""Nodes that are alike, grouped, so that later work grows with the kinds of node and not their number."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import add, attrgetter, sub

from schedwatch.model.changes import compare
from schedwatch.model.observation import Node, NodeState, Observation
from schedwatch.model.records import Amount
from schedwatch.model.snapshot import Usage

# Sums of fractional CPUs are not exact.
SLACK = 1e-6
BUCKETS = 10
# A percentage is cut to a whole number first, so 10.9% is still in the lowest bucket.
_BUCKET_STARTS = range(11, 100, 10)
_kind = attrgetter(
    *("capacity", "overhead", "missing"),
    *("state", "queues", "features", "reserved", "cpus_per_core", "cpus_per_socket"),
)
_use = attrgetter("allocated", "foreign", "blocked", "uncertain")


@lru_cache(maxsize=1024)
def bucket_edges(capacity: Amount) -> tuple[float, ...]:
    return tuple([capacity * (percent - 1e-9) / 100 for percent in _BUCKET_STARTS])


@dataclass(slots=True, eq=False)
class Pool:
    """Nodes with the same state, queues, capacity and features, all reserved or none. `kind` is any one of them."""

    kind: Node
    nodes: list[Node]
    # By resource, in the order of `nodes`: what the scheduler has placed, and that with foreign use.
    used: dict[str, list[Amount]]
    taken: dict[str, list[Amount]]
    buckets: dict[str, list[int]]
    usage: dict[str, Usage]
    # How many of its nodes the scheduler keeps for jobs that are to come.
    planned: int

    @classmethod
    def of(cls, nodes: list[Node]) -> "Pool":
        pool = cls(nodes[0], nodes, {}, {}, {}, {}, sum([node.planned for node in nodes]))
        pool.add_up()
        return pool

    def add_up(self) -> None:
        nodes = self.nodes
        allocations, any_foreign = [node.allocated for node in nodes], any(map(attrgetter("foreign"), nodes))
        self.buckets = {}
        for resource, capacity in self.kind.capacity.items():
            self.used[resource] = self.taken[resource] = used = [each.get(resource, 0) for each in allocations]
            foreign = [node.foreign.get(resource, 0) for node in nodes] if any_foreign else []
            if foreign:
                self.taken[resource] = list(map(add, used, foreign))
            self.usage[resource] = Usage(capacity * len(nodes), sum(used), sum(foreign))
            # A node that offers none of a resource counts for it only if it holds some all the same.
            if ":" not in resource and (ordered := sorted(used if capacity else filter(None, used))):
                cuts = [bisect_left(ordered, edge) for edge in bucket_edges(capacity)]
                self.buckets[resource] = list(map(sub, [*cuts, len(ordered)], [0, *cuts]))

    @property
    def open(self) -> bool:
        """Whether its free room is there for any job to take, unless the scheduler has plans for a node."""
        return self.kind.state == "up" and not self.kind.reserved


class Pools:
    """A cluster's nodes, grouped so that alike ones are handled once."""

    def __init__(self, observation: Observation, judged: Mapping[str, Node]) -> None:
        """`judged` are the nodes whose state is not what the observation has."""
        self._listed, self._judged, self._queues = observation.nodes, judged, observation.queues
        # The nodes that the last `advance` has changed, and those of them whose use it has.
        self.changed: list[Node] = []
        self.used_anew: list[Node] = []
        alike: dict[object, list[Node]] = defaultdict(list)
        kind, members = None, list[Node]()
        for node in (observation.nodes | dict(judged) if judged else observation.nodes).values():
            # Neighbours are usually alike, and comparing is cheaper than hashing.
            if (this_kind := _kind(node)) != kind:
                kind = this_kind
                members = alike[*kind[3:], *(tuple(amounts.items()) for amounts in kind[:3])]
            members.append(node)
        self.all = list(map(Pool.of, alike.values()))
        self._owners = {name: queue.nodes_of for name, queue in observation.queues.items() if queue.nodes_of}
        self._guests: dict[str, list[str]] = defaultdict(list)
        for name, owner in self._owners.items():
            self._guests[owner].append(name)
        self._by_queue: dict[str, list[Pool]] = defaultdict(list)
        for pool in self.all:
            for queue in set(pool.kind.queues):
                self._by_queue[queue].append(pool)

    def advance(self, observation: Observation, judged: Mapping[str, Node]) -> bool:
        """To a later observation. False, with nothing changed, unless it has the same queues and the same pools."""
        changed, removed = compare(self._listed, observation.nodes)
        if removed or len(observation.nodes) != len(self._listed) or observation.queues != self._queues:
            return False
        nodes = [judged.get(name) or observation.nodes[name] for name in {*changed, *self._judged, *judged}]
        places = [self._places[node.name] for node in nodes]
        if any(_kind(node) != _kind(pool.kind) for node, (pool, _) in zip(nodes, places, strict=True)):
            return False
        self._listed, self._judged, self.changed, self.used_anew, touched = observation.nodes, judged, nodes, [], set()
        for node, (pool, place) in zip(nodes, places, strict=True):
            if _use(node) != _use(pool.nodes[place]):
                self.used_anew.append(node)
                touched.add(pool)
            pool.planned += node.planned - pool.nodes[place].planned
            pool.nodes[place] = node
        for pool in touched:
            pool.add_up()
        return True

    @cached_property
    def _places(self) -> dict[str, tuple[Pool, int]]:
        return {node.name: (pool, place) for pool in self.all for place, node in enumerate(pool.nodes)}

    @property
    def queues(self) -> Iterable[str]:
        return self._by_queue.keys()

    def owner(self, queue: str) -> str:
        return self._owners.get(queue, queue)

    def drawing_on(self, queue: str) -> list[str]:
        """The queues that run on its nodes."""
        return [*([] if queue in self._owners else [queue]), *self._guests.get(queue, ())]

    def of_queue(self, queue: str) -> list[Pool]:
        """Where no node names a queue, every node serves every queue."""
        return self._by_queue.get(self.owner(queue), []) if self._by_queue else self.all


def nodes_in(pools: Iterable[Pool], states: Iterable[NodeState]) -> list[Node]:
    return [node for pool in pools if pool.kind.state in states for node in pool.nodes]


def count_states(pools: Iterable[Pool]) -> dict[NodeState, int]:
    counts: Counter[NodeState] = Counter()
    for pool in pools:
        counts[pool.kind.state] += len(pool.nodes)
    return dict(sorted(counts.items()))


def usage(pools: Iterable[Pool]) -> dict[str, Usage]:
    sums: dict[str, list[Amount]] = defaultdict(lambda: [0, 0, 0])
    for pool in pools:
        for resource, part in pool.usage.items():
            figures = sums[resource]
            figures[0] += part.total
            figures[1] += part.allocated
            figures[2] += part.foreign
    return {name: Usage(*[round(figure, 2) for figure in sums[name]]) for name in sorted(sums)}


def buckets(pools: Iterable[Pool]) -> dict[str, list[int]]:
    counts: dict[str, list[list[int]]] = defaultdict(list)
    for pool in pools:
        if pool.kind.state != "powered_off":
            for resource, row in pool.buckets.items():
                counts[resource].append(row)
    return {name: list(map(sum, zip(*counts[name], strict=True))) for name in sorted(counts)}
