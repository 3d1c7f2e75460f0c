"""What the running jobs mean for who else may use their nodes."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from schedwatch.analysis.job_set import JobSet
from schedwatch.analysis.placement.columns import Column, Mask, NodeColumns
from schedwatch.model.observation import Job


def _shuts_some_out(job: Job) -> bool:
    return job.needs.user_exclusive or bool(job.needs.exclusive_label)


class Tenants:
    """The running jobs, by the nodes that they are on."""

    def __init__(self, columns: NodeColumns, placed: JobSet) -> None:
        self._columns, self._placed = columns, placed
        self.exclusive = sorted(placed.where(_shuts_some_out).values(), key=lambda job: job.id)
        # The users who have nodes to themselves.
        self.owners = {job.user for job in self.exclusive if job.needs.user_exclusive}
        self._cpus_used: dict[tuple[str, bool], Column] = {}

    def nodes_of(self, jobs: Iterable[Job]) -> Mask:
        position = self._columns.position
        return self._columns.mask(position[name] for job in jobs for name in job.placement if name in position)

    def shutting_out(self, job: Job) -> list[Job]:
        """The running jobs that share their nodes with some, but not with this one."""
        return [
            other
            for other in self.exclusive
            if (other.needs.user_exclusive and other.user != job.user)
            or other.needs.exclusive_label not in ("", job.needs.exclusive_label)
        ]

    def acceptable_to(self, job: Job) -> Mask:
        """The nodes that have only such jobs as this one is willing to share with."""
        needs, nodes = job.needs, ~self._columns.none
        if needs.user_exclusive:
            nodes &= self._columns.idle | self._columns.mask(self._used_only_by.get(job.user, ()))
        if needs.exclusive_label:
            alike = (other for other in self.exclusive if other.needs.exclusive_label == needs.exclusive_label)
            nodes &= self._columns.idle | self.nodes_of(alike)
        return nodes

    @cached_property
    def _by_node(self) -> dict[int, list[Job]]:
        position, jobs = self._columns.position, defaultdict(list)
        for job in self._placed:
            for name in job.placement.keys() & position.keys():
                jobs[position[name]].append(job)
        return jobs

    @cached_property
    def _used_only_by(self) -> dict[str, list[int]]:
        nodes = defaultdict(list)
        for position, jobs in self._by_node.items():
            if len({job.user for job in jobs}) == 1:
                nodes[jobs[0].user].append(position)
        return nodes

    def cpus_used_by(self, queue: str, *, at_most: bool) -> Column:
        """On each node. How a job is split over its nodes may not be shown, so this is known only within bounds."""
        if (queue, at_most) not in self._cpus_used:
            columns = self._columns
            taken, ours, theirs = columns.taken("cpu"), np.zeros(len(columns.nodes)), np.zeros(len(columns.nodes))
            for position, jobs in self._by_node.items():
                for job in jobs:
                    (ours if job.queue == queue else theirs)[position] += self._least_cpus(job, position)
            # What no job is known to hold is one side's for certain if the other has no job there.
            is_ours = (ours > 0) | (theirs == 0) if at_most else (ours > 0) & (theirs == 0)
            # While a queue has no job anywhere, a scheduler may count the others' against it.
            used = taken if at_most and not ours.any() else np.where(is_ours, taken - theirs, ours)
            self._cpus_used[queue, at_most] = used
        return self._cpus_used[queue, at_most]

    def _least_cpus(self, job: Job, position: int) -> float:
        node = self._columns.nodes[position]
        evenly_split = job.needs.ranks_per_node or job.needs.ranks == len(job.placement)
        even_share = job.request.get("cpu", 0) // len(job.placement) if evenly_split else 0
        return job.placement[node.name].get("cpu") or max(even_share, node.cpus_per_core)
