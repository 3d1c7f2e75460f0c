"""An observation, worked out once, for the snapshot and for the commands that answer questions."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.line import Lines
from schedwatch.analysis.node_faults import judged_nodes
from schedwatch.analysis.pools import Pools, count_states, usage
from schedwatch.analysis.visibility import Evidence
from schedwatch.analysis.waits import late_jobs, seniority, unchosen_waits
from schedwatch.model.diagnosis import Diagnosis, Suggestion
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.records import Amount
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import HiddenJobs

if TYPE_CHECKING:
    from schedwatch.analysis.verdicts import Verdict, Verdicts

# Nodes and jobs are read at different instants, so a few CPUs or a job that has just ended prove nothing.
_LEAST_UNEXPLAINED_CPU = 4
_JUST_ENDED = timedelta(minutes=1)


class Analysis:
    """An observation with its indexes and diagnoses, each computed once."""

    def __init__(
        self, observation: Observation, settings: SnapshotSettings, previous: "Analysis | None" = None
    ) -> None:
        """With the analysis of an earlier poll, only what has changed since is worked out. That one is used up."""
        self.observation, self.settings = observation, settings
        previous = previous if previous and previous.settings == settings else None
        if previous:
            previous.job_index.advance(observation)
        self.job_index: JobIndex = previous.job_index if previous else JobIndex(observation, settings)
        judged = judged_nodes(observation, self.job_index.placed, settings)
        previous = previous if previous and previous.pools.advance(observation, judged) else None
        self.pools: Pools = previous.pools if previous else Pools(observation, judged)
        self._earlier_verdicts: Verdicts | None = previous._verdicts if previous else None
        self._verdicts: Verdicts | None = None
        self.usage = usage(self.pools.all)
        self.lines = Lines(observation)
        self._diagnoses: dict[str, Diagnosis] = {}

    @property
    def sees_all(self) -> bool:
        return self.hidden_jobs is None and not self.observation.refused

    @property
    def verdicts(self) -> "Verdicts":
        if self._verdicts is None:
            # numpy is slow to import, and is needed only if a waiting job is to be judged.
            from schedwatch.analysis.verdicts import Verdicts

            self._verdicts = Verdicts(
                self.observation, self.pools, self.job_index, self.sees_all, self._earlier_verdicts
            )
            self._earlier_verdicts = None
        return self._verdicts

    def causes(self, jobs: Collection[Job]) -> "dict[str, Verdict]":
        """By id. Ask for many at once: that is far cheaper than one by one."""
        return self.verdicts.of(jobs) if jobs else {}

    def causes_once(self, jobs: Collection[Job]) -> "dict[str, Verdict]":
        """For jobs that the next poll will not ask about, so that nothing is kept for them."""
        from schedwatch.analysis.verdicts import Verdicts

        return Verdicts(self.observation, self.pools, self.job_index, self.sees_all, None).of(jobs)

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
        """By queue, the jobs that are past its threshold and whose wait nobody chose. The longest waiter is first."""
        late = late_jobs(self.job_index.pending, self.settings, self.observation.at)
        found = self.causes([job for jobs in late.values() for job in jobs])
        return {queue: [(job, found[job.id]) for job in jobs] for queue, jobs in late.items()}

    @cached_property
    def longest_waiting(self) -> Job | None:
        """Of the jobs whose wait nobody chose."""
        stalled = self.stalled.values()
        firsts = [next((job for job, found in jobs if found.cause != "maintenance"), None) for jobs in stalled]
        if not any(firsts):
            late = {job.id for jobs in stalled for job, _ in jobs}
            firsts = [
                next((job for job in jobs if job.id not in late and not (job.reason and job.reason.maintenance)), None)
                for jobs in unchosen_waits(self.job_index.pending, self.settings)
            ]
        return min(filter(None, firsts), key=seniority, default=None)

    def is_known(self, node: Node) -> bool:
        """Whether it has been out, with a reason, for so long that operators know."""
        return bool(node.reason and node.reason_at and self.observation.at - node.reason_at > self.settings.known_after)

    def waited_seconds(self, job: Job) -> int:
        since = job.waiting_since
        return max(0, int((self.observation.at - since).total_seconds())) if since else 0

    @cached_property
    def hidden_jobs(self) -> HiddenJobs | None:
        allocated = self.usage["cpu"].allocated if "cpu" in self.usage else 0
        if why := self.observation.unseen_jobs:
            return HiddenJobs(allocated_cpu=allocated, explained_cpu=allocated, why=why)
        counted = self.observation.counted_jobs
        enough = min(allocated / 2, allocated - _LEAST_UNEXPLAINED_CPU + 0.01)
        # Nearly always enough, and far cheaper than what follows.
        if self.job_index.placed.summed(_cpus_asked).get("cpu", 0) >= enough and not counted:
            return None
        recent = [job for job in self.job_index.ended_since(self.observation.at - _JUST_ENDED) if job.placement]
        bound = [job for job in self.job_index.pending if job.placement]
        explained = sum(map(_cpu_held, [*self.job_index.placed, *recent, *bound]))
        hidden = HiddenJobs(allocated_cpu=allocated, explained_cpu=round(explained, 2))
        if explained < enough:
            return hidden
        return replace(hidden, counted=counted, listed=len(self.observation.jobs)) if counted else None


def _cpus_asked(job: Job) -> Iterable[tuple[str, Amount]]:
    return (("cpu", job.request.get("cpu", 0)),)


def _cpu_held(job: Job) -> float:
    placed = sum([share.get("cpu", 0) for share in job.placement.values()])
    return max(placed, job.request.get("cpu", 0) * job.tasks)
