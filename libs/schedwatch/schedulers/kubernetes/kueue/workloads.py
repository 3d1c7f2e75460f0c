"""A Workload, cut down to what a job is made of. It repeats its pods' environment, which is never decoded."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.observation import Job, JobState, Needs
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Resources, Signed, Whole
from schedwatch.model.times import bounded
from schedwatch.schedulers.kubernetes.kueue.objects import Named
from schedwatch.schedulers.kubernetes.objects import (
    Condition,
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
from schedwatch.schedulers.kubernetes.pods import constraints_for
from schedwatch.schedulers.kubernetes.quantities import effective_request, parse_resources, tidy, times, total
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
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


class Workload(NamedTuple):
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
    pods: int
    admitted_at: datetime | None = None
    # Its pods run, here or elsewhere; it has been evicted because they did not come up.
    is_ready: bool = False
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
    name, each = owner.name if owner else metadata.name, [(_pod_request(it, status), it) for it in spec.pod_sets]
    request, largest = max(each, key=lambda pair: (pair[1].count > 0, pair[0].get("gpu", 0), pair[0].get("cpu", 0)))
    pods, ranks = sum(it.count for it in spec.pod_sets), largest.min_count or largest.count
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
        request=request if pods == 1 else total(times(request, it.count) for request, it in each),
        needs=Needs(ranks=ranks, may_spread=True, per_rank=request) if pods > 1 else Needs(),
    )
    constraints = constraints_for(largest.template.spec)
    admitted = if_true(status.conditions, "Admitted")
    workload = Workload(
        job,
        "admitted" if admitted else "reserved" if if_true(status.conditions, "QuotaReserved") else "queued",
        owner=f"{namespace}/{owner.kind}/{owner.name}" if owner else "",
        local_queue=f"{namespace}/{spec.queue_name}",
        cluster_queue=status.admission.cluster_queue,
        constraints=constraints,
        pods=pods,
        admitted_at=changed_at(admitted),
        is_ready=bool(if_true(status.conditions, "PodsReady") or status.cluster_name),
        has_timed_out=any(
            it.reason == "PodsReadyTimeout" and it.underlying_cause != "WaitForRecovery"
            for it in status.scheduling_stats.evictions
        ),
    )
    return _as_its_conditions_say(workload, wire)


def _owner(metadata: Metadata) -> Owner | None:
    """Each pod of a group owns the group's Workload, which has the group's name."""
    return metadata.controller or next((each for each in metadata.owner_references if each.kind != "Pod"), None)


def _pod_request(pod_set: _PodSet, status: _Status) -> Resources:
    """Kueue's own figures have the namespace's defaults, but may have resources renamed or left out."""
    request = effective_request(pod_set.template.spec)
    counted = next(
        (parse_resources(each.resources) for each in status.resource_requests if each.name == pod_set.name), {}
    )
    defaults = {
        name: tidy(counted[name] / pod_set.count) for name in ("cpu", "memory") if name in counted and pod_set.count
    }
    return defaults | request


def _waiting_since(status: _Status) -> datetime | None:
    """None if that is since it was created."""
    evicted, requeued = condition(status.conditions, "Evicted"), if_true(status.conditions, "Requeued")
    if requeued and requeued.reason == "Reactivated":
        return changed_at(requeued)
    causes = {(each.reason, each.underlying_cause == "WaitForRecovery") for each in status.scheduling_stats.evictions}
    has_run = any(reason not in _BEFORE_ITS_START or was_ready for reason, was_ready in causes)
    if evicted and (has_run or (evicted.status == "True" and evicted.reason not in _BEFORE_ITS_START)):
        return changed_at(evicted)
    return None


def _as_its_conditions_say(workload: Workload, wire: _Workload) -> Workload:
    conditions = wire.status.conditions
    finished, evicted = if_true(conditions, "Finished"), if_true(conditions, "Evicted") or Condition()
    if finished and finished.reason in _SUPERSEDED:
        return workload._replace(stage="superseded")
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
        return workload._replace(stage="queued", job=replace(workload.job, reason=reason))
    if workload.stage == "admitted":
        return workload
    return workload._replace(job=replace(workload.job, reason=_why_not_admitted(workload, wire.status)))


def _ended(workload: Workload, state: JobState, by: Condition) -> Workload:
    job = replace(workload.job, state=state, ended_at=changed_at(by), started_at=workload.admitted_at)
    return workload._replace(stage="ended", job=job)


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
