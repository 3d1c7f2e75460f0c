"""The jobs by state and queue, which everything else in a snapshot shares."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from datetime import datetime
from operator import attrgetter, itemgetter

from schedwatch.analysis.job_set import JobSet
from schedwatch.model.changes import compare
from schedwatch.model.observation import ENDED, Job, Observation
from schedwatch.model.records import Amount
from schedwatch.model.settings import SnapshotSettings

_queues = attrgetter("queues")


def _one_in_its_queue(job: Job) -> Iterable[tuple[str, int]]:
    return ((job.queue, 1),)


def _by_start(job: Job) -> Iterable[tuple[None, tuple[datetime, str]]]:
    # A job that is cancelled while it waits may be given a start time too.
    return ((None, (job.started_at, job.id)),) if job.started_at and job.placement else ()


class JobIndex:
    """The jobs of a cluster's latest observation, by state and queue."""

    def __init__(self, observation: Observation, settings: SnapshotSettings) -> None:
        self._window = settings.exit_window
        # Those that are placed are running or suspended.
        self.pending, self.placed, self._ended = JobSet(), JobSet(), JobSet()
        self._jobs: Mapping[str, Job] = {}
        self.advance(observation)

    def advance(self, observation: Observation) -> None:
        changed, removed = compare(self._jobs, observation.jobs)
        gone = [key for key in (*changed, *removed) if key in self._jobs] if self._jobs else []
        others = [job for job in changed.values() if job.state != "pending"]
        placed = [job for job in others if job.state not in ENDED]
        # The placed jobs that have changed, as they were and as they are.
        self.placed_changes = [self.placed.by_id[key] for key in gone if key in self.placed.by_id] + placed
        self.pending.update(gone, [job for job in changed.values() if job.state == "pending"])
        self.placed.update(gone, placed)
        self._ended.update(gone, [job for job in others if job.state in ENDED])
        self._jobs, self._earlier_exits = observation.jobs, observation.earlier_exits
        self.exits = self.ended_since(observation.at - self._window)

    @property
    def pending_in(self) -> Mapping[str, Mapping[str, Job]]:
        """By queue, and then by id."""
        return self.pending.grouped(_queues)

    @property
    def placed_count(self) -> Mapping[str, Amount]:
        return self.placed.summed(_one_in_its_queue)

    def ended_since(self, oldest: datetime) -> list[Job]:
        ended = (*self._earlier_exits.values(), *self._ended)
        return [job for job in ended if job.ended_at and job.ended_at > oldest]

    def started_since(self, oldest: datetime) -> list[Job]:
        """Of those that are placed."""
        starts = self.placed.ordered(_by_start).get(None, [])
        return [self.placed.by_id[key] for _, key in starts[bisect_right(starts, oldest, key=itemgetter(0)) :]]

    def last_start(self) -> datetime | None:
        """Of any job that is placed, or that has ended within the exit window."""
        starts = [job.started_at for job in self.exits if job.started_at and job.placement]
        return max([*starts, *(at for at, _ in self.placed.ordered(_by_start).get(None, [])[-1:])], default=None)
