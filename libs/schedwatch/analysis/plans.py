"""Waiting jobs' priorities and planned starts, as columns, wherever their reader has put them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from schedwatch.analysis.job_set import JobSet
from schedwatch.model.observation import Job, Observation


def _priority(job: Job) -> Iterable[tuple[str, int]]:
    return ((job.id, job.priority),) if job.priority else ()


def _has_plan(job: Job) -> object:
    return job.planned_at or job.planned_nodes


class Plans(NamedTuple):
    """By a job's id. A start is in epoch seconds."""

    priority: Mapping[str, float]
    starts: Mapping[str, float]
    nodes: Mapping[str, str]

    @classmethod
    def of(cls, observation: Observation, waiting: JobSet) -> Self:
        moving, planned = observation.moving, waiting.where(_has_plan).values()
        return cls(
            moving.priority or waiting.summed(_priority),
            moving.planned_at or {job.id: job.planned_at.timestamp() for job in planned if job.planned_at},
            moving.planned_nodes or {job.id: job.planned_nodes for job in planned if job.planned_nodes},
        )
