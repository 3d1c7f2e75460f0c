"""Waiting jobs' priorities and planned starts, as columns, wherever their reader has put them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self, TypeVar

from schedwatch.analysis.job_set import JobSet
from schedwatch.model.observation import Job, Observation

T = TypeVar("T")


def _priority(job: Job) -> Iterable[tuple[str, int]]:
    """Each job has a key of its own, so the sums are the priorities."""
    return ((job.id, job.priority),) if job.priority else ()


def _has_plan(job: Job) -> object:
    return job.planned_at or job.planned_nodes


def _joined(in_column: Mapping[str, T], in_records: Mapping[str, T]) -> Mapping[str, T]:
    return {**in_records, **in_column} if in_column and in_records else in_column or in_records


class Plans(NamedTuple):
    """By a job's id. A start is in epoch seconds."""

    priority: Mapping[str, float]
    starts: Mapping[str, float]
    nodes: Mapping[str, str]

    @classmethod
    def of(cls, observation: Observation, waiting: JobSet) -> Self:
        moving, planned = observation.moving, waiting.where(_has_plan).values()
        return cls(
            _joined(moving.priority, waiting.summed(_priority)),
            _joined(moving.planned_at, {job.id: job.planned_at.timestamp() for job in planned if job.planned_at}),
            _joined(moving.planned_nodes, {job.id: job.planned_nodes for job in planned if job.planned_nodes}),
        )
