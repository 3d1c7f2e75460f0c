"""Turns what a feed has said into observations, each revised from the one before."""

from typing import Any

from msgspec.structs import replace

from schedwatch.feed.allocations import Allocations
from schedwatch.model.changes import revised
from schedwatch.model.observation import Job, Moving, Node, Observation
from schedwatch.model.packed_parts import COLLECTIONS

# A line gives each of these whole, mostly as it was.
_WHOLE = ("reservations", "diagnostics", "health")


class Revisions:
    """The fields that move are taken out of the records, and given as columns."""

    def __init__(self, empty: Observation) -> None:
        self._last = replace(empty, **{name: {} for name in COLLECTIONS})
        # By collection, the keys that have been set or removed since the last observation. They keep their order.
        self.touched: dict[str, dict[str, None]] = {name: {} for name in COLLECTIONS}

    def forget(self, collection: str, key: str) -> None:
        """A record that has come and gone between two observations leaves no trace."""
        if key in getattr(self._last, collection):
            self.touched[collection][key] = None
        else:
            self.touched[collection].pop(key, None)

    def next(self, known: Observation, allocations: Allocations | None) -> Observation:
        last, changed = self._last, {}
        for name, keys in self.touched.items():
            records = getattr(known, name)
            changed[name] = {key: records[key] for key in keys if key in records}
        jobs, nodes = changed["jobs"], changed["nodes"]
        waiting = [job for job in jobs.values() if _moves(job)]
        planned_at = {job.id: int(job.planned_at.timestamp()) for job in waiting if job.planned_at}
        planned_nodes = {job.id: job.planned_nodes for job in waiting if job.planned_nodes}
        load = {name: node.load for name, node in nodes.items() if node.load is not None}
        of_jobs, moving = self.touched["jobs"], last.moving
        moving = Moving(
            priority=revised(moving.priority, {job.id: job.priority for job in waiting if job.priority}, of_jobs),
            planned_at=revised(moving.planned_at, planned_at, of_jobs),
            planned_nodes=revised(moving.planned_nodes, planned_nodes, of_jobs),
            load=revised(moving.load, load, self.touched["nodes"]),
        )
        jobs |= {job.id: replace(job, priority=0, planned_at=None, planned_nodes="") for job in waiting}
        nodes |= {name: _without_load(node, allocations) for name, node in nodes.items()}
        fields: dict[str, Any] = {name: was for name in _WHOLE if (was := getattr(last, name)) == getattr(known, name)}
        for name, keys in self.touched.items():
            fields[name] = revised(getattr(last, name), changed[name], keys)
            keys.clear()
        self._last = replace(known, moving=moving, **fields)
        return self._last


def _moves(job: Job) -> bool:
    """A column holds whole seconds."""
    if job.state != "pending" or (job.planned_at and job.planned_at.microsecond):
        return False
    return bool(job.priority or job.planned_at or job.planned_nodes)


def _without_load(node: Node, allocations: Allocations | None) -> Node:
    if allocations and node.name not in allocations.own:
        return replace(node, load=None, allocated=allocations.on(node.name))
    return replace(node, load=None)
