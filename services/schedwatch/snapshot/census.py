"""One pass over the jobs, which everything else in a snapshot shares."""

from collections import defaultdict
from datetime import datetime

from schedwatch.model.observation import Job, Observation
from schedwatch.model.settings import SnapshotSettings


class Census:
    def __init__(self, observation: Observation, settings: SnapshotSettings) -> None:
        self.pending: list[Job] = []
        # Running or suspended.
        self.placed: list[Job] = []
        ended = list(observation.earlier_exits.values())
        self.pending_in: dict[str, list[Job]] = defaultdict(list)
        self.placed_in: dict[str, list[Job]] = defaultdict(list)
        for job in observation.jobs.values():
            state = job.state
            if state == "pending":
                self.pending.append(job)
                self.pending_in[job.queue].append(job)
                for queue in job.other_queues:
                    self.pending_in[queue].append(job)
            elif state == "running" or state == "suspended":
                self.placed.append(job)
                self.placed_in[job.queue].append(job)
            else:
                ended.append(job)
        self._ended = ended
        self.exits = self.ended_since(observation.at - settings.exit_window)

    def ended_since(self, oldest: datetime) -> list[Job]:
        return [job for job in self._ended if job.ended_at and job.ended_at > oldest]
