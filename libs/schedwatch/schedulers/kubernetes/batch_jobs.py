"""Jobs whose pods do not exist, as they are suspended or their pods are refused."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.observation import Job, JobState
from schedwatch.model.reasons import Reason
from schedwatch.model.records import Resources, Whole
from schedwatch.model.times import bounded
from schedwatch.schedulers.kubernetes.objects import (
    Condition,
    MarkedMetadata,
    PodTemplate,
    Wire,
    changed_at,
    condition,
    if_true,
)
from schedwatch.schedulers.kubernetes.pods import Kin, Work, kin_of, read_template
from schedwatch.schedulers.kubernetes.quantities import parse_quantity
from schedwatch.schedulers.kubernetes.resource_quotas import Cap, limits_of, why_over_quota
from schedwatch.schedulers.records import record_decoder

JOBS = "/apis/batch/v1/jobs"

_OWN_CONTROLLER = ("", "kubernetes.io/job-controller")
_OVER_QUOTA = re.compile(r"exceeded quota: .*?requested: (\S+), used: \S+, limited: (\S+)")
_AMOUNT = re.compile(r"([^,=]+)=([0-9.]+[A-Za-z]{0,2})(?=,|$)")
_NO_POD = Reason("unknown", detail="its controller has created no pod")
_SUSPENDED = Reason("held", "Suspended")
_NOT_ADMITTED = Reason("admission", "Suspended", detail="it names a queue of Kueue, and no Workload of it is seen")


class _Spec(Wire, frozen=True):
    template: PodTemplate
    parallelism: Whole = 1
    completions: Whole | None = None
    suspend: bool = False
    managed_by: str = ""


class _Status(Wire, frozen=True):
    conditions: list[Condition] = []
    active: Whole = 0
    terminating: Whole = 0
    succeeded: Whole = 0
    failed: Whole = 0


class _Job(Wire, frozen=True):
    metadata: MarkedMetadata
    spec: _Spec
    status: _Status = _Status()


class Ending(NamedTuple):
    state: JobState
    at: datetime | None


class Complaint(NamedTuple):
    """The latest warning about an object, and the time of the first."""

    message: str
    since: datetime | None
    # It has been repeated lately.
    is_current: bool


class BatchJob(NamedTuple):
    kin: Kin
    ending: Ending | None = None
    # The pods that it should have now and has not, as the tasks of an array.
    lacking: Work | None = None
    has_had_pods: bool = False
    # It may be pausing before it replaces one.
    has_lost_pods: bool = False
    # What one pod counts for against a ResourceQuota, if it awaits pods.
    charged: Resources | None = None

    @property
    def awaits_pods(self) -> bool:
        """It lacks some, and is not suspended."""
        return self.lacking is not None and self.lacking.job.reason == _NO_POD


_decode_job = record_decoder(_Job)


def read_batch_job(raw: Raw) -> BatchJob:
    found = _decode_job(raw)
    metadata, spec, status = found.metadata, found.spec, found.status
    kin, conditions = kin_of(metadata, "Job"), status.conditions
    ended = if_true(conditions, "Complete") or if_true(conditions, "Failed")
    # Its fate is settled, but its pods may still be stopping.
    settled = ended or if_true(conditions, "SuccessCriteriaMet") or if_true(conditions, "FailureTarget")
    if settled and (ended or not (status.active or status.terminating)):
        failure: JobState = "timed_out" if settled.reason == "DeadlineExceeded" else "failed"
        return BatchJob(kin, Ending(failure if settled.type.startswith("Fail") else "completed", changed_at(settled)))
    # With no number of completions, one pod that succeeds ends the work.
    left = (
        spec.completions - status.succeeded
        if spec.completions is not None
        else spec.parallelism * (not status.succeeded)
    )
    count = min(spec.parallelism, left) - status.active
    if count <= 0 or settled or metadata.deletion_timestamp or not (spec.suspend or spec.managed_by in _OWN_CONTROLLER):
        return BatchJob(kin)
    suspended, (request, constraints) = condition(conditions, "Suspended"), read_template(spec.template)
    job = Job(
        id=metadata.key,
        state="pending",
        queue=metadata.namespace,
        name=metadata.name,
        user=metadata.namespace,
        array=metadata.key,
        tasks=count,
        submitted_at=bounded(metadata.creation_timestamp),
        eligible_at=changed_at(suspended),
        request=request,
        reason=(_NOT_ADMITTED if metadata.labels.queue else _SUSPENDED) if spec.suspend else _NO_POD,
    )
    has_lost_pods = bool(status.terminating or status.failed)
    has_had_pods = has_lost_pods or bool(status.active or status.succeeded)
    charged = None if spec.suspend else request | limits_of(spec.template.spec)
    return BatchJob(kin, None, Work(job, (constraints,)), has_had_pods, has_lost_pods, charged)


def waiting_part(batch_job: BatchJob, complaint: Complaint | None, caps: Iterable[Cap]) -> Work | None:
    """A Job also lacks pods for a while after one has ended. That is no wait, unless the next is refused."""
    work = batch_job.lacking
    if work is None or not batch_job.awaits_pods:
        return work
    if complaint and complaint.is_current:
        since = complaint.since if batch_job.has_had_pods else work.job.eligible_at
        return replace(work, job=replace(work.job, reason=_why_refused(complaint.message), eligible_at=since))
    reason = None if batch_job.has_lost_pods else why_over_quota(caps, batch_job.charged or {})
    if not (reason or batch_job.has_had_pods):
        reason = _why_refused(complaint.message) if complaint else _NO_POD
    return replace(work, job=replace(work.job, reason=reason)) if reason else None


def _why_refused(message: str) -> Reason:
    if over := _OVER_QUOTA.search(message):
        limited = dict(_AMOUNT.findall(over[2]))
        try:
            beyond = any(
                parse_quantity(asked) > parse_quantity(limited[name]) for name, asked in _AMOUNT.findall(over[1])
            )
        except (KeyError, ValueError):
            beyond = False
        return Reason("bad_resreq" if beyond else "limit_global", message)
    return Reason("bad_resreq" if "forbidden" in message or "denied" in message else "unknown", message)
