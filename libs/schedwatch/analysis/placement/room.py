"""What a set of nodes has to give."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedwatch.analysis.placement.answers import Settled
from schedwatch.analysis.placement.columns import Column, Mask, NodeColumns


class CpuCap(NamedTuple):
    """A queue's limit on the CPUs that its jobs have on one node, and what they have on each."""

    most: int
    used: Column


class Room:
    """Some nodes as they are `now`, and others as if they were `empty`.

    Each node of the first kind is a row. The empty nodes of a pool are alike, and share one, which has a `count`.
    """

    def __init__(
        self, columns: NodeColumns, now: Mask, empty: Mask | None, required: Mask, cap: CpuCap | None, *, strict: bool
    ) -> None:
        self._columns, self._cap, self._strict = columns, cap, strict
        single = (now if empty is None else now | (empty & required)).nonzero()[0]
        # The node that stands for each row.
        self.rows, self.count, self.required = single, np.ones(len(single)), required[single]
        # None if every row is.
        self._is_now: Mask | None = None
        if empty is not None:
            in_pool = np.bincount(columns.pool[empty & ~required], minlength=len(columns.first_of_pool))
            pools = np.flatnonzero(in_pool)
            no_pool = np.zeros(len(pools), np.bool_)
            self.rows = np.concatenate((single, columns.first_of_pool[pools]))
            self.count = np.concatenate((self.count, in_pool[pools]))
            self._is_now = np.concatenate((now[single], no_pool))
            self.required = np.concatenate((self.required, no_pool))
        # By kind of job.
        self.settled: dict[object, Settled] = defaultdict(Settled)
        self._amounts: dict[str, Column] = {}
        self._bounds: dict[str, tuple[float, float]] = {}

    def __getitem__(self, resource: str) -> Column:
        if resource not in self._amounts:
            amounts = self._columns.free(resource)[self.rows]
            if self._strict and self._columns.has_uncertain():
                amounts = np.maximum(amounts - self._columns.uncertain(resource)[self.rows], 0)
            self._amounts[resource] = self._unless_empty(amounts, self.capacity, resource)
        return self._amounts[resource]

    def _unless_empty(self, now: Column, empty: Callable[[str], Column | float], resource: str) -> Column:
        return now if self._is_now is None else np.where(self._is_now, now, empty(resource))

    def capacity(self, resource: str) -> Column:
        return self._columns.capacity(resource)[self.rows]

    def bounds(self, resource: str) -> tuple[float, float]:
        """The most on one node, and the total."""
        if resource not in self._bounds:
            self._bounds[resource] = float(self[resource].max(initial=0)), float(self[resource] @ self.count)
        return self._bounds[resource]

    @cached_property
    def allowed_cpus(self) -> Column | None:
        """What the queue's cap leaves on each node."""
        if self._cap is None:
            return None
        left: Column = np.maximum(self._cap.most - self._unless_empty(self._cap.used[self.rows], lambda _: 0, "cpu"), 0)
        return np.floor(left / self.cpu_unit) * self.cpu_unit if self._strict else left

    @cached_property
    def sockets(self) -> Column:
        return np.maximum(np.ceil(self.capacity("cpu") / self._columns.cpus_per_socket[self.rows]), 1)

    @cached_property
    def cpus_per_core(self) -> Column:
        return self._columns.cpus_per_core[self.rows]

    @cached_property
    def cpu_unit(self) -> Column:
        """A job is given CPUs in multiples of this. A scheduler that counts single CPUs may still keep to cores."""
        unit = self._columns.policy.unit
        if unit == "socket" or (unit == "any" and self._strict):
            return self._columns.cpus_per_socket[self.rows]
        return self.cpus_per_core if unit == "core" or self._strict else np.ones(len(self.rows))
