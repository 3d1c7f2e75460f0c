"""The jobs by state and queue, which everything else in a snapshot shares."""

from collections import Counter, defaultdict
from datetime import datetime

from schedwatch.model.observation import ENDED, Job, Observation
from schedwatch.model.settings import SnapshotSettings


class JobIndex:
    """An observation's jobs, by state and queue."""

    def __init__(self, observation: Observation, settings: SnapshotSettings) -> None:
        jobs = observation.jobs.values()
        self.pending = [job for job in jobs if job.state == "pending"]
        others = [job for job in jobs if job.state != "pending"]
        # Running or suspended.
        self.placed = [job for job in others if job.state not in ENDED]
        self._ended = [*observation.earlier_exits.values(), *[job for job in others if job.state in ENDED]]
        self.placed_count = Counter([job.queue for job in self.placed])
        self.pending_in: dict[str, list[Job]] = defaultdict(list)
        for job in self.pending:
            self.pending_in[job.queue].append(job)
        for job in [job for job in self.pending if job.other_queues]:
            for queue in job.other_queues:
                self.pending_in[queue].append(job)
        self.exits = self.ended_since(observation.at - settings.exit_window)

    def ended_since(self, oldest: datetime) -> list[Job]:
        return [job for job in self._ended if job.ended_at and job.ended_at > oldest]
