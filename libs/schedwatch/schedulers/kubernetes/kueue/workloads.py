"""A Workload, cut down to what a job is made of. It repeats its pods' environment, which is never decoded."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from schedwatch.model.observation import Job, JobState, Needs
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Amount, Resources, Signed, Whole
from schedwatch.model.times import EARLIEST, bounded
from schedwatch.schedulers.kubernetes.kueue.objects import Named
from schedwatch.schedulers.kubernetes.objects import (
    Condition,
    MarkedMetadata,
    Metadata,
    Owner,
    PodTemplate,
    Quantities,
    Wire,
    changed_at,
    condition,
    if_true,
)
from schedwatch.schedulers.kubernetes.placement import Constraints
from schedwatch.schedulers.kubernetes.pods import read_template
from schedwatch.schedulers.kubernetes.quantities import parse_resources, tidy, times, total
from schedwatch.schedulers.records import record_decoder

# The first match wins. With several flavors, one that only lacks unused quota is the one that will take it.
_RULES: tuple[tuple[str, ReasonCode], ...] = (
    (r"Pending the (preemption|migration)|PodsReady|admission check|AdmissionGated", "admission"),
    (r"insufficient unused quota", "limit_global"),
    (r"topology \".*(doesn't allow|allows) to fit", "no_resource"),
    (r"insufficient quota|unavailable in ClusterQueue|doesn't exist|is terminating or missing|not found", "bad_resreq"),
    (r"doesn't match ClusterQueue selector|validation failed|didn't satisfy LimitRange", "bad_resreq"),
    (r"doesn't match node affinity|untolerated taint", "match_fail"),
    (r"is inactive|is stopped", "queue_closed"),
)
_PATTERNS = [(re.compile(pattern), code) for pattern, code in _RULES]
_MAX_RAW = 1000
_ONE_POD = Needs()
# A TrainJob's Jobs belong to a JobSet of the same name.
_OWNS_THROUGH = {"TrainJob": "JobSet"}
# Another Workload has taken its place, or its owner is gone.
_SUPERSEDED = ("WorkloadSliceReplaced", "OutOfSync", "OwnerNotFound")
# After an eviction for one of these it has still not run, so its wait goes on.
_BEFORE_ITS_START = ("PodsReadyTimeout", "AdmissionCheck", "DeactivatedDueToAdmissionCheck")


class _PodSet(Wire, frozen=True):
    template: PodTemplate
    name: str = "main"
    count: Whole = 1
    min_count: Whole | None = None


class _Spec(Wire, frozen=True):
    pod_sets: list[_PodSet]
    queue_name: str = ""
    priority: Signed = 0
    active: bool = True
    maximum_execution_time_seconds: Whole | None = None


class _Admission(Wire, frozen=True):
    cluster_queue: str = ""


class _Check(Named, frozen=True):
    state: str = ""
    message: str = ""


class _Requests(Named, frozen=True):
    resources: Quantities = {}


class _Eviction(Wire, frozen=True):
    reason: str = ""
    underlying_cause: str = ""


class _Statistics(Wire, frozen=True):
    evictions: list[_Eviction] = []


class _Status(Wire, frozen=True):
    conditions: list[Condition] = []
    admission: _Admission = _Admission()
    admission_checks: list[_Check] = []
    resource_requests: list[_Requests] = []
    scheduling_stats: _Statistics = _Statistics()
    # With MultiKueue, where it runs.
    cluster_name: str = ""


class _Workload(Wire, frozen=True):
    metadata: MarkedMetadata
    spec: _Spec
    status: _Status = _Status()


class _Pods(Struct, gc=False):
    """A pod set: what each pod asks for, how many there are, and with how few it may start."""

    request: Resources
    constraints: Constraints
    count: int
    least: int


class Workload(Struct, frozen=True, gc=False):
    """`job` is what it comes to with neither its queue nor its pods."""

    job: Job
    stage: Literal["queued", "reserved", "admitted", "ended", "superseded"]
    # `namespace/Kind/name`. A group of pods has none.
    owner: str
    local_queue: str
    # The one in which it has or had quota.
    cluster_queue: str
    # Those of its largest pods.
    constraints: Constraints
    # When one of its conditions last changed, which shows that the controller was at work then.
    touched_at: datetime
    # Of an elastic job that grows, the Workload whose place this one is to take.
    replaces: str = ""
    admitted_at: datetime | None = None
    # Its pods run, here or elsewhere.
    is_ready: bool = False
    # It has been evicted because they did not come up, and they still have not.
    has_timed_out: bool = False


_decode_workload = record_decoder(_Workload)


@lru_cache(maxsize=4096)
def parse_message(message: str) -> Reason:
    return Reason(next((code for pattern, code in _PATTERNS if pattern.search(message)), "unknown"), message[:_MAX_RAW])


def read_workload(raw: Raw) -> Workload:
    wire = _decode_workload(raw)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    if not spec.pod_sets:
        raise ValueError("it has no pod set")
    owner, namespace = _owner(metadata), metadata.namespace
    name, pod_sets = owner.name if owner else metadata.name, [_read_pod_set(each, status) for each in spec.pod_sets]
    largest = max(pod_sets, key=_pod_size)
    request, needs = largest.request, _ONE_POD
    if sum([each.count for each in pod_sets]) != 1:
        request = total(times(each.request, each.count) for each in pod_sets)
        may_shrink = any(each.least < each.count for each in pod_sets)
        needs = Needs(ranks=largest.least, may_spread=True, per_rank=largest.request, may_shrink=may_shrink)
    job = Job(
        id=f"{namespace}/{name}",
        state="pending",
        alias=metadata.key if owner else "",
        queue=namespace,
        name=name,
        user=namespace,
        priority=spec.priority,
        submitted_at=bounded(metadata.creation_timestamp),
        eligible_at=_waiting_since(status),
        time_limit_seconds=spec.maximum_execution_time_seconds and min(spec.maximum_execution_time_seconds, 2**40),
        request=request,
        needs=needs,
    )
    admitted, ready = if_true(status.conditions, "Admitted"), condition(status.conditions, "PodsReady")
    came_up = ready and (ready.status == "True" or ready.reason == "WaitForRecovery")
    workload = Workload(
        job,
        "admitted" if admitted else "reserved" if if_true(status.conditions, "QuotaReserved") else "queued",
        owner=f"{namespace}/{_OWNS_THROUGH.get(owner.kind, owner.kind)}/{owner.name}" if owner else "",
        local_queue=f"{namespace}/{spec.queue_name}",
        cluster_queue=status.admission.cluster_queue,
        constraints=largest.constraints,
        touched_at=max([each.last_transition_time or EARLIEST for each in status.conditions], default=EARLIEST),
        replaces=metadata.annotations.replaces,
        admitted_at=changed_at(admitted),
        is_ready=bool(if_true(status.conditions, "PodsReady") or status.cluster_name),
        has_timed_out=not came_up and any(map(_never_came_up, status.scheduling_stats.evictions)),
    )
    return _as_its_conditions_say(workload, wire)


def _owner(metadata: Metadata) -> Owner | None:
    """Each pod of a group owns the group's Workload, which has the group's name."""
    return metadata.controller or next((each for each in metadata.owner_references if each.kind != "Pod"), None)


def _read_pod_set(pod_set: _PodSet, status: _Status) -> _Pods:
    """Kueue's own figures have the namespace's defaults, but may have resources renamed or left out."""
    request, constraints = read_template(pod_set.template)
    for each in status.resource_requests:
        if each.name == pod_set.name and pod_set.count:
            counted = parse_resources(each.resources)
            lacking = (name for name in ("cpu", "memory") if name in counted and name not in request)
            request = request | {name: tidy(counted[name] / pod_set.count) for name in lacking}
    return _Pods(request, constraints, pod_set.count, pod_set.min_count or pod_set.count)


def _never_came_up(eviction: _Eviction) -> bool:
    return eviction.reason == "PodsReadyTimeout" and eviction.underlying_cause != "WaitForRecovery"


def _pod_size(pods: _Pods) -> tuple[bool, Amount, Amount]:
    return pods.count > 0, pods.request.get("gpu", 0), pods.request.get("cpu", 0)


def _waiting_since(status: _Status) -> datetime | None:
    """None if that is since it was created."""
    evicted, requeued = condition(status.conditions, "Evicted"), if_true(status.conditions, "Requeued")
    if requeued and requeued.reason == "Reactivated":
        return changed_at(requeued)
    if evicted is None:
        return None
    causes = {(each.reason, each.underlying_cause == "WaitForRecovery") for each in status.scheduling_stats.evictions}
    has_run = any(reason not in _BEFORE_ITS_START or was_ready for reason, was_ready in causes)
    if has_run or (evicted.status == "True" and evicted.reason not in _BEFORE_ITS_START):
        return changed_at(evicted)
    return None


def _as_its_conditions_say(workload: Workload, wire: _Workload) -> Workload:
    conditions = wire.status.conditions
    finished, evicted = if_true(conditions, "Finished"), if_true(conditions, "Evicted") or Condition()
    if finished and finished.reason in _SUPERSEDED:
        return replace(workload, stage="superseded")
    if finished:
        timed_out = "deadline" in finished.message.lower()
        return _ended(
            workload,
            "completed" if finished.reason == "Succeeded" else "timed_out" if timed_out else "failed",
            finished,
        )
    if not wire.spec.active and evicted.reason.endswith("MaximumExecutionTimeExceeded"):
        return _ended(workload, "timed_out", evicted)
    if not wire.spec.active:
        by_kueue = evicted.reason.startswith("DeactivatedDueTo")
        reason = (
            Reason("system_hold", evicted.message[:_MAX_RAW])
            if by_kueue
            else Reason("held", "The workload is deactivated")
        )
        return replace(workload, stage="queued", job=replace(workload.job, reason=reason))
    if workload.stage == "admitted":
        return workload
    return replace(workload, job=replace(workload.job, reason=_why_not_admitted(workload, wire.status)))


def _ended(workload: Workload, state: JobState, by: Condition) -> Workload:
    job = replace(workload.job, state=state, ended_at=changed_at(by), started_at=workload.admitted_at)
    return replace(workload, stage="ended", job=job)


def _why_not_admitted(workload: Workload, status: _Status) -> Reason | None:
    checks = [each for each in status.admission_checks if each.state != "Ready"]
    if checks and (workload.stage == "reserved" or any(each.state == "Retry" for each in checks)):
        said = "; ".join(filter(None, (each.message for each in checks)))
        detail = ", ".join(f"admission check {each.name} is {each.state or 'Pending'}" for each in checks)
        return Reason("admission", said[:_MAX_RAW], detail=detail[:_MAX_RAW])
    if workload.stage == "reserved":
        return Reason("admission", detail="it has its quota")
    reserved, requeued = condition(status.conditions, "QuotaReserved"), condition(status.conditions, "Requeued")
    if requeued and requeued.status == "False" and requeued.reason in _BEFORE_ITS_START:
        return Reason("admission", requeued.message[:_MAX_RAW], detail="it was evicted, and pauses before its next try")
    if reserved is None or not reserved.message or reserved.reason == "PendingEvaluation":
        return None
    return (
        Reason("held", reserved.message[:_MAX_RAW]) if reserved.reason == "OnHold" else parse_message(reserved.message)
    )
