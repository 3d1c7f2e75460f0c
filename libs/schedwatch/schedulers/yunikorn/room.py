"""Which of a partition's nodes could take a request."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Node
from schedwatch.model.records import Amount, Resources

TOLERANCE = 1e-6
_MAX_SHAPES = 256

Column = NDArray[np.float64]


class _Shape(NamedTuple):
    """The nodes for requests that differ only in memory. Most differ in that alone."""

    has_room: NDArray[np.bool_]
    # In rising order: the memory of those that are large enough, and the free memory of those that have room.
    sizes: Sequence[float]
    free: Sequence[float]
    # By their number, those with room as a host list.
    host_lists: dict[int, str]


class Room:
    """For one poll."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self.places = {node.name: place for place, node in enumerate(nodes)}
        self._is_up = np.array([node.state == "up" for node in nodes], bool)
        self._columns: dict[str, tuple[Column, Column]] = {}
        self._shapes: dict[tuple[tuple[str, Amount], ...], _Shape] = {}

    def count(self, request: Resources) -> tuple[int, int]:
        """How many nodes have room for it now, and how many ever could."""
        _, sizes, free, _ = self._shape(request)
        memory = request.get("memory", -np.inf)
        return len(free) - bisect_left(free, memory), len(sizes) - bisect_left(sizes, memory)

    def is_on(self, node: str, request: Resources) -> bool:
        return bool(self._with_room(request)[self.places[node]])

    def host_list(self, request: Resources) -> str:
        """The nodes that have room for it now."""
        known, (count, _) = self._shape(request).host_lists, self.count(request)
        if count not in known:
            known[count] = fold(self._nodes[place].name for place in np.flatnonzero(self._with_room(request)).tolist())
        return known[count]

    def _with_room(self, request: Resources) -> NDArray[np.bool_]:
        return self._shape(request).has_room & (self._column("memory")[1] >= request.get("memory", -np.inf))

    def _shape(self, request: Resources) -> _Shape:
        others = request.copy()
        others.pop("memory", None)
        if (shape := self._shapes.get(key := tuple(others.items()))) is None:
            is_large, has_room = np.ones_like(self._is_up), self._is_up.copy()
            for name, amount in key:
                size, free = self._column(name)
                is_large &= size >= amount
                has_room &= free >= amount
            size, free = self._column("memory")
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
            sizes, frees = (cast(Sequence[float], np.sort(each).data) for each in (size[is_large], free[has_room]))
            shape = self._shapes[key] = _Shape(has_room, sizes, frees, {})
        return shape

    def _column(self, name: str) -> tuple[Column, Column]:
        """Each node's capacity with what it has lost, and what is free."""
        if name not in self._columns:
            size = np.array([node.capacity.get(name, 0) for node in self._nodes], float)
            used = np.array([node.allocated.get(name, 0) + node.foreign.get(name, 0) for node in self._nodes], float)
            lost = np.array([node.missing.get(name, 0) for node in self._nodes], float)
            self._columns[name] = size + lost, size - used + TOLERANCE
        return self._columns[name]
