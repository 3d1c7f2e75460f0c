"""An observation, worked out once, for the snapshot and for the commands that answer questions."""

from collections.abc import Collection
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.line import Lines
from schedwatch.analysis.node_faults import judged_nodes
from schedwatch.analysis.pools import Pools, count_states, usage
from schedwatch.analysis.visibility import Evidence
from schedwatch.model.diagnosis import Diagnosis, Suggestion
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import HiddenJobs
from schedwatch.model.times import LATEST

if TYPE_CHECKING:
    from schedwatch.analysis.verdicts import Verdict, Verdicts

# Nodes and jobs are read at different instants, so a few CPUs or a job that has just ended prove nothing.
_LEAST_UNEXPLAINED_CPU = 4
_JUST_ENDED = timedelta(minutes=1)


class Analysis:
    """An observation with its indexes and diagnoses, each computed once."""

    def __init__(self, observation: Observation, settings: SnapshotSettings) -> None:
        observation = observation.merged()
        self.observation, self.settings = observation, settings
        self.job_index = JobIndex(observation, settings)
        self.pools = Pools(observation, judged_nodes(observation, self.job_index.placed, settings))
        self.usage = usage(self.pools.all)
        self.hidden_jobs = self._hidden_jobs()
        self.sees_all = self.hidden_jobs is None and not observation.refused
        self.lines = Lines(observation)
        self._diagnoses: dict[str, Diagnosis] = {}

    @cached_property
    def verdicts(self) -> "Verdicts":
        # numpy is slow to import, and is needed only if a waiting job is to be judged.
        from schedwatch.analysis.verdicts import Verdicts

        return Verdicts(self.observation, self.pools, self.job_index, self.sees_all)

    def causes(self, jobs: Collection[Job]) -> "dict[str, Verdict]":
        """By id. Ask for many at once: that is far cheaper than one by one."""
        return self.verdicts.of(jobs) if jobs else {}

    def diagnose(self, job: Job, *, in_full: bool = False) -> Diagnosis:
        from schedwatch.analysis.diagnosis import diagnose

        return diagnose(self.verdicts, job, in_full=in_full)

    def diagnosis_of(self, job: Job) -> Diagnosis:
        """Of a job of the observation, which several parts of a snapshot may ask about."""
        if job.id not in self._diagnoses:
            self._diagnoses[job.id] = self.diagnose(job)
        return self._diagnoses[job.id]

    def suggest(self, job: Job, diagnosis: Diagnosis) -> list[Suggestion]:
        from schedwatch.analysis.suggestions import suggest

        return suggest(self.verdicts, job, diagnosis)

    @property
    def evidence(self) -> Evidence:
        return Evidence(
            at=self.observation.at,
            node_states=count_states(self.pools.all),
            hidden_jobs=self.hidden_jobs,
            refused=self.observation.refused,
            refusal=self.observation.refusal,
        )

    @cached_property
    def queues(self) -> list[str]:
        job_index = self.job_index
        return sorted({*self.observation.queues, *self.pools.queues, *job_index.pending_in, *job_index.placed_count})

    @cached_property
    def stalled(self) -> "dict[str, list[tuple[Job, Verdict]]]":
        """By queue, the jobs that are past its threshold and whose wait nobody chose."""
        expected, late = self.settings.expected_waits, {}
        for queue, jobs in self.job_index.pending_in.items():
            cutoff = self.observation.at - self.settings.stall_threshold(queue)
            late[queue] = [
                job
                for job in jobs
                if ((job.eligible_at or job.submitted_at or LATEST) <= cutoff or is_held_by_system(job))
                and not (job.reason and job.reason.code in expected)
            ]
        found = self.causes([job for jobs in late.values() for job in jobs])
        return {queue: [(job, found[job.id]) for job in jobs] for queue, jobs in late.items() if jobs}

    @cached_property
    def longest_waiting(self) -> Job | None:
        """Of the jobs whose wait nobody chose."""
        waiting = [job for jobs in self.stalled.values() for job, found in jobs if found.cause != "maintenance"]
        if not waiting:
            expected = self.settings.expected_waits
            unchosen = (job for job in self.job_index.pending if not (job.reason and job.reason.code in expected))
            late = {job.id for jobs in self.stalled.values() for job, _ in jobs}
            waiting = [job for job in unchosen if job.id not in late and not (job.reason and job.reason.maintenance)]
        now = self.observation.at
        return min(waiting, key=lambda job: job.eligible_at or job.submitted_at or now, default=None)

    def is_known(self, node: Node) -> bool:
        """Whether it has been out, with a reason, for so long that operators know."""
        return bool(node.reason and node.reason_at and self.observation.at - node.reason_at > self.settings.known_after)

    def waited_seconds(self, job: Job) -> int:
        since = job.waiting_since
        return max(0, int((self.observation.at - since).total_seconds())) if since else 0

    def _hidden_jobs(self) -> HiddenJobs | None:
        allocated = self.usage["cpu"].allocated if "cpu" in self.usage else 0
        counted = self.observation.counted_jobs
        enough = min(allocated / 2, allocated - _LEAST_UNEXPLAINED_CPU + 0.01)
        # Nearly always enough, and far cheaper than what follows.
        if sum([job.request.get("cpu", 0) for job in self.job_index.placed]) >= enough and not counted:
            return None
        recent = [job for job in self.job_index.ended_since(self.observation.at - _JUST_ENDED) if job.placement]
        bound = [job for job in self.job_index.pending if job.placement]
        explained = sum(map(_cpu_held, self.job_index.placed + recent + bound))
        hidden = HiddenJobs(allocated_cpu=allocated, explained_cpu=round(explained, 2))
        if explained < enough:
            return hidden
        return replace(hidden, counted=counted, listed=len(self.observation.jobs)) if counted else None


def is_held_by_system(job: Job) -> bool:
    """No amount of waiting will free such a job, so it is stalled at once."""
    return job.reason is not None and job.reason.code == "system_hold"


def _cpu_held(job: Job) -> float:
    placed = sum([share.get("cpu", 0) for share in job.placement.values()])
    return max(placed, job.request.get("cpu", 0) * job.tasks)
