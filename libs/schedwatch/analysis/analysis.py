"""An observation, worked out once, for the snapshot and for the commands that answer questions."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.line import Lines
from schedwatch.analysis.node_faults import judged_nodes
from schedwatch.analysis.pools import Pools, count_states, usage
from schedwatch.analysis.visibility import Evidence
from schedwatch.model.diagnosis import Diagnosis, Suggestion
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.reasons import ReasonCode
from schedwatch.model.records import Amount
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import HiddenJobs
from schedwatch.model.times import LATEST

if TYPE_CHECKING:
    from schedwatch.analysis.verdicts import Verdict, Verdicts

# Nodes and jobs are read at different instants, so a few CPUs or a job that has just ended prove nothing.
_LEAST_UNEXPLAINED_CPU = 4
_JUST_ENDED = timedelta(minutes=1)

# Sorts the jobs that have waited longest first. It ends with the id.
Seniority = tuple[datetime, int, str]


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

    @cached_property
    def hidden_jobs(self) -> HiddenJobs | None:
        return self._hidden_jobs()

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

    @property
    def _unchosen(self) -> Mapping[str, list[Seniority]]:
        """By queue, the jobs whose wait nobody chose."""
        return self.job_index.pending.ordered(_unless_expected(self.settings.expected_waits))

    @cached_property
    def stalled(self) -> "dict[str, list[tuple[Job, Verdict]]]":
        """By queue, the jobs that are past its threshold and whose wait nobody chose. The longest waiter is first."""
        late, jobs = {}, self.job_index.pending.by_id
        held = list(self.job_index.pending.where(is_held_by_system).values())
        held = [] if "system_hold" in self.settings.expected_waits else sorted(held, key=seniority)
        for queue, waiting in sorted(self._unchosen.items()):
            cutoff = self.observation.at - self.settings.stall_threshold(queue)
            late[queue] = [jobs[key] for _, _, key in waiting[: bisect_right(waiting, cutoff, key=itemgetter(0))]]
        for job in held:
            for queue in set(job.queues):
                if seniority(job)[0] > self.observation.at - self.settings.stall_threshold(queue):
                    late[queue].append(job)
        found = self.causes([job for jobs in late.values() for job in jobs])
        return {queue: [(job, found[job.id]) for job in jobs] for queue, jobs in late.items() if jobs}

    @cached_property
    def longest_waiting(self) -> Job | None:
        """Of the jobs whose wait nobody chose."""
        firsts = [
            next((job for job, found in jobs if found.cause != "maintenance"), None) for jobs in self.stalled.values()
        ]
        if not any(firsts):
            late, jobs = {job.id for jobs in self.stalled.values() for job, _ in jobs}, self.job_index.pending.by_id
            lines = ((jobs[key] for _, _, key in waiting if key not in late) for waiting in self._unchosen.values())
            firsts = [
                next((job for job in line if not (job.reason and job.reason.maintenance)), None) for line in lines
            ]
        return min(filter(None, firsts), key=seniority, default=None)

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
        if self.job_index.placed.summed(_cpus_asked).get("cpu", 0) >= enough and not counted:
            return None
        recent = [job for job in self.job_index.ended_since(self.observation.at - _JUST_ENDED) if job.placement]
        bound = [job for job in self.job_index.pending if job.placement]
        explained = sum(map(_cpu_held, [*self.job_index.placed, *recent, *bound]))
        hidden = HiddenJobs(allocated_cpu=allocated, explained_cpu=round(explained, 2))
        if explained < enough:
            return hidden
        return replace(hidden, counted=counted, listed=len(self.observation.jobs)) if counted else None


def is_held_by_system(job: Job) -> bool:
    """No amount of waiting will free such a job, so it is stalled at once."""
    return job.reason is not None and job.reason.code == "system_hold"


def seniority(job: Job) -> Seniority:
    return job.eligible_at or job.submitted_at or LATEST, len(job.id), job.id


@cache
def _unless_expected(expected: frozenset[ReasonCode]) -> Callable[[Job], Iterable[tuple[str, Seniority]]]:
    def entries(job: Job) -> Iterable[tuple[str, Seniority]]:
        if job.reason and job.reason.code in expected:
            return ()
        return zip({*job.queues} if job.other_queues else (job.queue,), repeat(seniority(job)))

    return entries


def _cpus_asked(job: Job) -> Iterable[tuple[str, Amount]]:
    return (("cpu", job.request.get("cpu", 0)),)


def _cpu_held(job: Job) -> float:
    placed = sum([share.get("cpu", 0) for share in job.placement.values()])
    return max(placed, job.request.get("cpu", 0) * job.tasks)
