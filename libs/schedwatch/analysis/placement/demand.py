"""A request, as the scheduler takes it, and whether nodes have room for it.

Some of a request may be unknown. The strict reading then asks for the most that it could, and the lenient one for the
least: what fits by the first surely fits, and what does not fit by the second surely does not.
"""

from functools import cached_property
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from schedwatch.analysis.placement.answers import Answer
from schedwatch.analysis.placement.columns import Column, Mask, Positions
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.pools import SLACK
from schedwatch.model.observation import MemoryUnit, Needs, Policy
from schedwatch.model.records import Amount, Resources

# Not infinity, which cannot be multiplied by no nodes.
_ANY_NUMBER = 2.0**62


class Offers(NamedTuple):
    """For each row of a room: what a job could use there, for how many ranks, and whether that is enough."""

    have: dict[str, Column]
    ranks: Column
    able: Mask


class Demand:
    """Between `least_nodes` and `most_nodes` nodes, each with `on_each` and with room for `least_ranks`.

    Together they must have room for `ranks`, of `per_rank` each, and must have the amounts in `pooled`.
    """

    def __init__(
        self, size: Resources, needs: Needs, nodes: tuple[int, float], policy: Policy, *, strict: bool
    ) -> None:
        """`size` is the job's request, with its memory for each of `needs.memory_per` if that is a resource."""
        self._needs, self._strict = needs, strict
        self.least_nodes, self.most_nodes = nodes
        self.on_each: Resources = {name: amount for name, amount in needs.per_node.items() if amount and name in size}
        self.per_rank: Resources = {name: amount for name, amount in needs.per_rank.items() if amount and name in size}
        self.pooled = dict(size)
        self.ranks = self.least_ranks = 0
        self._memory_per: dict[str, Amount] = {}
        if needs.memory_per_gpu and policy.counts_memory:
            self._memory_per["gpu"] = needs.memory_per_gpu
        if "memory" in size and needs.memory_per:
            self._take_memory(self.pooled.pop("memory"), needs.memory_per, policy)
        if needs.ranks:
            self._take_ranks()
        else:
            self._take_unknown_split()
        if self.most_nodes == 1:
            self.least_ranks = max(self.ranks, self.least_ranks)
            self.on_each |= {name: max(amount, self.on_each.get(name, 0)) for name, amount in self.pooled.items()}
            self.pooled = {}

    def _take_memory(self, amount: Amount, unit: MemoryUnit, policy: Policy) -> None:
        if unit == "node":
            amount /= self._needs.nodes or 1
            # A request of one CPU on each node reads the same either way.
            unit = "cpu" if self._strict and "memory_per" in self._needs.unread else "node"
        if unit == "node" or not policy.counts_memory:
            self.on_each["memory"] = amount
        else:
            self._memory_per[unit] = amount

    def _take_ranks(self) -> None:
        needs, cpus = self._needs, self.pooled.pop("cpu", 0)
        self.ranks, self.least_ranks = needs.ranks, needs.ranks_per_node or 1
        if cpus and "cpu" not in self.per_rank:
            # Whole CPUs stay whole, and those that are left over count as further ranks.
            whole = cpus // needs.ranks if cpus == int(cpus) else 0
            self.per_rank["cpu"] = whole or cpus / needs.ranks
            if whole and not needs.ranks_per_node:
                self.ranks = ceil(cpus / whole) if self._strict else int(cpus // whole)
        self.pooled = {
            name: amount
            for name, amount in self.pooled.items()
            if name not in self.on_each and name not in self.per_rank
        }
        # No node is taken without one of the GPUs.
        gpus = {name: amount for name, amount in self.pooled.items() if name.startswith("gpu")}
        self.on_each |= dict.fromkeys(gpus, 1)
        if self._strict:
            self.most_nodes = min([self.most_nodes, *gpus.values()])
        # Nor without a rank. But a job that names no number of ranks gets more with more nodes.
        counted = self.ranks > self.least_nodes * self.least_ranks
        if counted or (self._strict and not needs.max_nodes):
            self.most_nodes = min(self.most_nodes, max(self.ranks, self.least_nodes))

    def _take_unknown_split(self) -> None:
        """An even split may miss a way to fit, but it never invents one."""
        if self._strict:
            self.most_nodes = self.least_nodes
            for name, amount in self.pooled.items():
                share = ceil(amount / self.least_nodes) if amount == int(amount) else amount / self.least_nodes
                self.on_each[name] = max(share, self.on_each.get(name, 0))
            self.pooled = {}

    def least_on_a_node(self) -> Resources:
        return self._sum(1, self.least_ranks, {})

    def total(self) -> Resources:
        """On its fewest nodes."""
        return self._sum(self.least_nodes, self.ranks, self.pooled)

    def _sum(self, nodes: int, ranks: int, pooled: Resources) -> Resources:
        total = dict(pooled)
        for amounts, times in ((self.on_each, nodes), (self.per_rank, ranks)):
            for name, amount in amounts.items():
                total[name] = max(total.get(name, 0), amount * times)
        if self._needs.cpus_per_gpu and "gpu" in total:
            total["cpu"] = max(total.get("cpu", 0), total["gpu"] * self._needs.cpus_per_gpu)
        for unit, amount in self._memory_per.items():
            total["memory"] = max(total.get("memory", 0), amount * total.get(unit, 0))
        return total

    def answer(self, room: Room, required: int) -> Answer:
        """`required` is how many of the room's nodes it must take."""
        have, ranks, able = self.offers(room)
        rows = able.nonzero()[0]
        count, no = room.count[rows], Answer(False, unless_changed_has=self._floor)
        if required and np.count_nonzero(room.required[rows]) < required:
            return no
        if (nodes := count.sum() if len(rows) else 0) < self.least_nodes or self.least_nodes > self.most_nodes:
            return no
        goals = [(have[name][rows], amount) for name, amount in self.pooled.items()]
        if self.ranks > self.least_nodes * self.least_ranks:
            goals.append((ranks[rows], self.ranks))
        if not goals:
            return self._yes(room, rows if required else rows[: self.least_nodes])
        if nodes <= self.most_nodes:
            enough = all(amounts @ count >= wanted - SLACK for amounts, wanted in goals)
            return no if not enough else Answer(True) if goals[1:] else self._yes(room, rows)
        # The nodes that are best for one goal may not be best for another.
        picks = [self.best(amounts, count, room.required[rows]) for amounts, _ in goals]
        met = [[amounts @ pick >= wanted - SLACK for amounts, wanted in goals] for pick in picks]
        if not (any(map(all, met)) if self._strict else all(each[goal] for goal, each in enumerate(met))):
            return no
        return Answer(True) if goals[1:] else self._yes(room, rows if required else rows[picks[0] > 0])

    def _yes(self, room: Room, rows: Positions) -> Answer:
        # Such a job's totals may be more than these nodes have, so that other nodes matter too.
        if "cpu" in self._needs.per_node or self._needs.cpus_per_gpu:
            return Answer(True)
        return Answer(True, on=tuple(room.rows[rows].tolist()))

    @cached_property
    def _floor(self) -> Resources:
        """A node that has less than this free is of no use to it."""
        ranks = {name: amount * self.least_ranks for name, amount in self.per_rank.items()}
        return {name: max(ranks.get(name, 0), self.on_each.get(name, 0)) for name in (*ranks, *self.on_each)}

    def best(self, amounts: Column, count: Column, required: Mask) -> Column:
        """How many nodes of each row to take, to get the most."""
        order = np.argsort(np.where(required, -inf, -amounts))
        pick = np.empty_like(count)
        pick[order] = np.clip(self.most_nodes - (np.cumsum(count[order]) - count[order]), 0, count[order])
        return pick

    def offers(self, room: Room) -> Offers:
        have = {name: room[name] for name in (*self.on_each, *self.per_rank, *self.pooled)}
        ranks = np.full(len(room.count), self._needs.ranks_per_node or _ANY_NUMBER, np.float64)
        if "cpu" in have:
            cpus = self._usable_cpus(room)
            have["cpu"] = self._within_cap(room, cpus)
            if self._needs.rank_per_core and not self._needs.one_cpu_per_core:
                cores = np.ceil(self.per_rank.get("cpu", 1) / room.cpus_per_core)
                ranks = np.minimum(ranks, np.floor(cpus / room.cpus_per_core / cores))
        have |= {
            name: self._usable_gpus(room, name, have.get("cpu")) for name in have if name.partition(":")[0] == "gpu"
        }
        for name, amount in self.per_rank.items():
            # Some schedulers add up the CPUs that are left over on each node, though no rank can use them.
            whole, room_for = self._strict or name != "cpu", have[name] / amount + SLACK
            ranks = np.minimum(ranks, np.floor(room_for) if whole else room_for)
        if self._strict and self._needs.cpus_per_gpu and "gpu" in self.on_each:
            # Its GPUs on a node may bring all the CPUs that it gets there.
            gpus = max(self.on_each["gpu"], self.pooled.get("gpu", 0) // self.least_nodes)
            ranks = np.minimum(ranks, gpus * self._needs.cpus_per_gpu // self.per_rank.get("cpu", 1))
        able = ranks >= self.least_ranks
        for name, amount in self.on_each.items():
            # A scheduler may check a job's least CPUs before it has cut them to what it can use.
            able &= (room if name == "cpu" and not self._strict else have)[name] >= amount - SLACK
        return Offers(have, ranks, able)

    def _within_cap(self, room: Room, cpus: Column) -> Column:
        if (allowed := room.allowed_cpus) is None:
            return cpus
        # While the queue's cap leaves anything, a scheduler may let a job's least CPUs pass it.
        least = 0 if self._strict else self._needs.per_node.get("cpu", 0)
        within: Column = np.minimum(cpus, np.maximum(allowed, least * (allowed > 0)))
        return within

    def _usable_gpus(self, room: Room, name: str, cpus: Column | None) -> Column:
        """GPUs are of use only with their CPUs and memory."""
        needs, gpus = self._needs, room[name]
        if needs.one_socket and self._strict:
            gpus = gpus - np.ceil(room.capacity(name) * (1 - 1 / room.sockets))
        if needs.cpus_per_gpu and cpus is not None:
            gpus = self._cut(gpus, np.floor(cpus / needs.cpus_per_gpu))
        if "gpu" in self._memory_per:
            gpus = self._cut(gpus, np.floor(room["memory"] / self._memory_per["gpu"]))
        return gpus

    def _usable_cpus(self, room: Room) -> Column:
        """CPUs are of use only with their memory."""
        needs, cpus, unit = self._needs, room["cpu"], room.cpu_unit
        if needs.one_socket and self._strict:
            cpus = np.floor(cpus / room.sockets / unit) * unit
        if needs.one_cpu_per_core:
            cpus, unit = np.floor(cpus / room.cpus_per_core), np.ceil(unit / room.cpus_per_core)
        if "cpu" in self._memory_per:
            cpus = self._cut(cpus, np.floor(room["memory"] / self._memory_per["cpu"] / unit) * unit)
        return cpus

    def _cut(self, amounts: Column, most: Column) -> Column:
        """A job that takes whole nodes takes all of each, or none."""
        return amounts * (amounts <= most) if self._needs.exclusive else np.minimum(amounts, most)
