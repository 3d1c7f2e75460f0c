"""Finds jobs by their ids, as people type them."""

import re
from collections.abc import Container, Iterable

from schedwatch.model.observation import Job, Observation
from schedwatch.model.typed_names import split_names

_ARRAY_OF = re.compile(r"(.+?)(?:_\d+|_?\[.*\])")


def split_ids(typed: Iterable[str], known: Container[str]) -> list[str]:
    """The "(+3)" that a list prints after an id is no id."""
    return split_names((text if text in known else re.sub(r"(?<=\S) \(\+\d+\)", "", text) for text in typed), known)


def find_job(observation: Observation, wanted: str) -> list[Job]:
    """The job with this id or, for an array or a task that has no record yet, its waiting records."""
    wanted = wanted.partition(" (+")[0]
    if wanted in observation.jobs:
        return [observation.jobs[wanted]]
    listed = (*observation.jobs.values(), *observation.earlier_exits.values())
    if exact := [job for job in listed if job.id == wanted]:
        return exact[-1:]
    task = _ARRAY_OF.fullmatch(wanted)
    members = [job for job in listed if job.array == (task[1] if task else wanted)]
    if task and not re.search(r"[-,]", wanted.removeprefix(task[1])):
        return [job for job in members if job.tasks > 1]
    return [job for job in members if job.state == "pending"] or members
