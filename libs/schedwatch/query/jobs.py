"""Waiting jobs, and why one of them waits."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType

from schedwatch.alerting import next_step
from schedwatch.analysis import Analysis
from schedwatch.model.arrays import fold_tasks, id_order
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Job, JobState, Needs
from schedwatch.model.reasons import Cause, Reason
from schedwatch.model.records import Resources
from schedwatch.query.answer import Detailed

_ADVICE: dict[Cause, str] = {
    "not_started": "Check that the scheduler is running its cycles.",
    "nodes_unhealthy": "Repair or resume the nodes.",
    "no_nodes": "Add nodes, or find out why the scheduler has lost them.",
    "queue_closed": "Open the queue, or move the job to another.",
    "never_fits": "Its owner must change the request or the queue.",
    "bad_request": "Its owner must change or cancel it.",
    "fragmented": "Wait for jobs to end, or ask for less on each node.",
    "full": "Wait for running jobs to end.",
    "backfill": "Wait. A shorter time limit may let it start in the gap.",
    "reserved": "Wait for the reservation, or shorten the job's time limit.",
    "quota": "Wait for other jobs under the quota to end, or raise it.",
    "license": "Wait for a licence to come free.",
    "time_window": "Wait for the window to open.",
    "cannot_tell": "Ask the scheduler itself about this job.",
    "maintenance": "Wait for the maintenance to end, or shorten the job's time limit.",
    "chosen": "Nothing is wrong; someone chose this wait.",
}


class PendingJob(Detailed[Job]):
    """A job, or the tasks of an array that wait for one reason. Its detail is the one that has waited longest."""

    id: str
    queue: str
    user: str
    tasks: int
    waited_seconds: int
    request: Resources
    reason: Reason | None
    cause: Cause
    stalled: bool


class PendingScope(NamedTuple):
    """Whose waiting jobs, in which queues, were asked about; and whether all of them can be seen."""

    queues: Sequence[str]
    users: Sequence[str]
    seen_whole: bool


class PendingList(Detailed[PendingScope]):
    """Waiting jobs, longest first. `total` also counts those past the limit."""

    jobs: list[PendingJob]
    total: int


class _JobFacts(Detailed[Job]):
    id: str
    state: JobState
    queue: str
    user: str
    name: str
    tasks: int
    request: Resources
    needs: Needs


class NotWaiting(_JobFacts):
    """What `why` says of a job that has started or ended."""

    nodes: str
    exit_code: int | None
    signal: int | None
    diagnosis: None = None


class JobDiagnosis(Struct):
    cause: Cause
    why: str
    proven: bool
    nodes: str
    not_considered: list[str]


class LoggedReason(Struct):
    reason: Reason | None
    first_at: datetime | None
    last_at: datetime | None
    count: int


class Waiting(_JobFacts):
    """What `why` says of a job that waits."""

    waited_seconds: int
    stalled: bool
    reason: Reason | None
    diagnosis: JobDiagnosis
    reason_log: list[LoggedReason]
    next: str

    @property
    def nodes(self) -> str:
        return self.diagnosis.nodes


class WhyAnswer(Struct):
    """It has `job` if one was asked about, and `jobs` if several were."""

    job: Waiting | NotWaiting | UnsetType = UNSET
    jobs: list[Waiting | NotWaiting] | UnsetType = UNSET


def reason_code(reason: Reason | None) -> str:
    return reason.code if reason else "missing"


def _is_stalled(analysis: Analysis, job: Job, cause: Cause) -> bool:
    threshold = min(map(analysis.settings.stall_threshold, job.queues))
    expected = cause == "maintenance" or (job.reason and job.reason.code in analysis.settings.expected_waits)
    since = job.waiting_since
    return not expected and since is not None and analysis.observation.at - since >= threshold


def list_pending(analysis: Analysis, scope: PendingScope, limit: int | None) -> PendingList:
    job_index, now = analysis.job_index, analysis.observation.at
    jobs = {job.id: job for queue in scope.queues for job in job_index.pending_in.get(queue, ())}.values()
    groups: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs if scope.queues else job_index.pending:
        if not scope.users or job.user in scope.users:
            groups[job.array or job.id, reason_code(job.reason)].append(job)

    def seniority(job: Job) -> tuple[datetime, int, str]:
        return job.waiting_since or now, len(job.id), job.id

    ordered = sorted(
        ((min(members, key=seniority), members) for members in groups.values()), key=lambda pair: seniority(pair[0])
    )
    return PendingList([_pending_job(analysis, *each) for each in ordered[:limit]], len(ordered)).with_detail(scope)


def _pending_job(analysis: Analysis, job: Job, members: list[Job]) -> PendingJob:
    cause, waited = analysis.diagnoser.diagnose(job).cause, analysis.waited_seconds(job)
    label, tasks, stalled = fold_tasks(members), sum(each.tasks for each in members), _is_stalled(analysis, job, cause)
    found = PendingJob(label, job.queue, job.user, tasks, waited, job.request, job.reason, cause, stalled)
    return found.with_detail(job)


def explain_job(analysis: Analysis, members: list[Job]) -> Waiting | NotWaiting:
    observation, diagnoser = analysis.observation, analysis.diagnoser
    job = min(members, key=lambda member: (member.waiting_since or observation.at, id_order(member.id)))
    members = [member for member in members if member.state == job.state]
    tasks = sum(member.tasks for member in members)
    facts = (fold_tasks(members), job.state, job.queue, job.user, job.name, tasks, job.request, job.needs)
    if job.state != "pending":
        return NotWaiting(*facts, fold(job.placement), job.exit_code, job.signal).with_detail(job)
    found = diagnoser.diagnose(job)
    cause, why = found.cause, found.words().partition(" Not considered: ")[0]
    checked = cause not in ("chosen", "maintenance", "queue_closed", "bad_request", "quota", "license")
    blamed, command = fold(diagnoser.node_index.names(found.blamed)), observation.hints.for_cause(cause)
    return Waiting(
        *facts,
        waited_seconds=analysis.waited_seconds(job),
        stalled=_is_stalled(analysis, job, cause),
        reason=job.reason,
        diagnosis=JobDiagnosis(cause, why, found.proven, blamed, diagnoser.not_considered(job) if checked else []),
        reason_log=[
            LoggedReason(log.reason, log.first_at, log.last_at, log.count) for log in observation.reason_log(job)
        ],
        next=_ADVICE[cause] + (f" {next_step(command, job.queue).replace('Next', 'See')}" if command else ""),
    ).with_detail(job)
