"""Evidence of what comes before a job: those it depends on, those ahead of it, and its own earlier runs."""

from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from schedwatch.model.evidence import Fact
from schedwatch.model.observation import Failure, Job, JobState
from schedwatch.model.reasons import Reason

# The factor of a priority that somebody has set, in place of all the others.
SET_BY_HAND = "a setting by hand"


class JobStatus(Struct, frozen=True, kw_only=True):
    """How a job stands, or how it ended."""

    state: JobState
    user: str = ""
    reason: Reason | None = None
    ends_by: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(
            state=job.state,
            user=job.user,
            reason=job.reason,
            ends_by=job.ends_by if job.state == "running" else None,
            exit_code=job.exit_code,
            signal=job.signal,
            failure=job.failure,
        )


class Link(Struct, frozen=True):
    """One job's dependency on another."""

    job: str
    condition: str
    # Empty if the other job is not known.
    on: str


class DependencyChain(Fact, frozen=True, kw_only=True, tag="dependency_chain"):
    """What a job waits on, followed down to the link that matters."""

    first: Link
    last: Link
    length: int
    # "broken": the last link can no longer be met. "circular": it leads back into the chain.
    outcome: Literal["open", "broken", "circular"]
    # Of the job that the last link is on. None if that job is not listed.
    root: JobStatus | None
    # How many more dependencies the job itself has, and whether one of them all is enough.
    others: int = 0
    any_dependency: bool = False


class PlaceInLine(Fact, frozen=True, kw_only=True, tag="place_in_line"):
    """Among the jobs of one queue that could be started. An array or a heterogeneous job counts once."""

    queue: str
    place: int
    of: int
    tasks_ahead: int
    priority: int
    # Why the job in the middle of those ahead is ahead, and its priority. None for the first in line.
    behind_by: Literal["reservation", "priority", "submission"] | None = None
    priority_ahead: int | None = None
    # The factor in which it is furthest behind: its own points, and the median of the jobs ahead that show theirs.
    factor: str = ""
    points: int | None = None
    points_ahead: int | None = None


class Requeue(Fact, frozen=True, kw_only=True, tag="requeue"):
    """A job had started, and was put back in the queue."""

    times: int
    at: datetime | None
    # How its last run ended. None if the scheduler does not say.
    last_run: JobStatus | None
    # The end of the scheduler's own pause, while the job waits for that.
    paused_until: datetime | None
