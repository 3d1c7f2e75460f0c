"""Pods as jobs."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw, Struct, msgpack
from msgspec.structs import replace

from schedwatch.model.observation import ENDED, Failure, Job, JobState
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Resources
from schedwatch.model.times import bounded
from schedwatch.schedulers.kubernetes.anti_affinity import Target, packed_labels, targets_of
from schedwatch.schedulers.kubernetes.objects import (
    MarkedMetadata,
    Pod,
    PodSpec,
    PodTemplate,
    StateDetails,
    changed_at,
    condition,
    if_true,
)
from schedwatch.schedulers.kubernetes.placement import Constraints, constraints_of
from schedwatch.schedulers.kubernetes.quantities import effective_request, specific_name, with_gpu_total
from schedwatch.schedulers.kubernetes.reasons import parse_message
from schedwatch.schedulers.records import node_name, record_decoder

_CANNOT_START = re.compile(r"\w*(BackOff|Error|ImagePull|NeverPull|InvalidImageName)")
_NODE_FAILURES = ("NodeLost", "NodeShutdown", "Terminated", "DeletionByTaintManager", "DeletionByPodGC")
_DEFAULT_SCHEDULER = ("", "default-scheduler")

_decode_pod = record_decoder(Pod)
_pack, _unpack_spec = msgpack.Encoder().encode, msgpack.Decoder(PodSpec).decode


class Work(Struct, frozen=True, gc=False):
    """A job, before it is known which nodes its constraints allow. A node must meet one of them."""

    job: Job
    # Only while it waits for a node.
    constraints: tuple[Constraints, ...] = ()
    gated: bool = False


class Kin(NamedTuple):
    """What may lead from a pod or a Job to a Workload of Kueue."""

    # `namespace/name` of the Workload that it names, and `namespace/Kind/name` of what may own one.
    workload: str
    owner: str
    # `namespace/name`, if it is one of a group of plain pods.
    group: str = ""
    names_queue: bool = False

    @property
    def links(self) -> tuple[str, str]:
        return self.workload, self.owner


class ReadPod(NamedTuple):
    work: Work
    daemon: bool
    kin: Kin
    # `namespace/name` of its claims on devices, while it waits for a node.
    claims: tuple[str, ...] = ()
    # While it waits for a node: its labels, and the node on which the scheduler is preempting pods for it.
    labels: bytes = b""
    nominated: str = ""
    # The pods that it keeps away from its node.
    shuns: tuple[Target, ...] = ()

    @property
    def job(self) -> Job:
        return self.work.job


def read_pod(raw: Raw) -> ReadPod:
    pod = _decode_pod(raw)
    job, metadata, spec = _build_job(pod), pod.metadata, pod.spec
    daemon = any(owner.kind in ("DaemonSet", "Node") for owner in metadata.owner_references)
    nominated = "" if job.state in ENDED or job.placement else pod.status.nominated_node_name
    has_place = job.state not in ENDED and (job.placement or nominated)
    shuns = (
        tuple(targets_of(spec, metadata.namespace)) if spec.affinity.pod_anti_affinity.required and has_place else ()
    )
    if job.state != "pending" or job.placement:
        return ReadPod(Work(job), daemon, kin_of(metadata, "Pod"), shuns=shuns)
    names = (each.resource_claim_name for each in (*spec.resource_claims, *pod.status.resource_claim_statuses))
    claims = tuple({f"{metadata.namespace}/{name}": None for name in names if name})
    work = Work(job, (_constraints_for(spec),), bool(spec.scheduling_gates))
    return ReadPod(work, daemon, kin_of(metadata, "Pod"), claims, packed_labels(raw), nominated, shuns)


def read_template(template: PodTemplate) -> tuple[Resources, Constraints]:
    """What one of its pods asks for. Most templates are alike in that, and share what this gives: do not change it."""
    return _read_template(_pack(template.spec))


@lru_cache(maxsize=4096)
def _read_template(packed: bytes) -> tuple[Resources, Constraints]:
    spec = _unpack_spec(packed)
    return effective_request(spec), _constraints_for(spec)


def _constraints_for(spec: PodSpec) -> Constraints:
    constraints, name = constraints_of(spec), spec.scheduler_name
    return constraints if name in _DEFAULT_SCHEDULER else with_doubt(constraints, f"its own scheduler, {name[:63]}")


def with_doubt(constraints: Constraints, rule: str) -> Constraints:
    return constraints._replace(unmodelled=", ".join(filter(None, (constraints.unmodelled, rule))))


def kin_of(metadata: MarkedMetadata, kind: str) -> Kin:
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    group = labels.group or annotations.group
    named = annotations.workload or labels.prebuilt or annotations.prebuilt or group
    # What names a queue has a Workload of its own.
    controller = None if labels.queue else metadata.controller
    owner = f"{controller.kind}/{controller.name}" if controller else f"{kind}/{metadata.name}"
    # A JobSet's pods belong to its Jobs.
    owner = f"JobSet/{labels.job_set}" if labels.job_set and controller and controller.kind == "Job" else owner
    return Kin(
        named and f"{namespace}/{named}", f"{namespace}/{owner}", group and f"{namespace}/{group}", bool(labels.queue)
    )


def _build_job(pod: Pod) -> Job:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    request, namespace, owner = effective_request(spec, status), metadata.namespace, metadata.controller
    job = Job(
        id=metadata.key,
        state="running",
        queue=namespace,
        name=metadata.name,
        user=namespace,
        priority=spec.priority,
        array=f"{namespace}/{owner.name}" if owner else "",
        submitted_at=bounded(metadata.creation_timestamp),
        started_at=bounded(status.start_time),
        request=request,
        placement={node_name(spec.node_name): _held_on_node(request, pod)} if spec.node_name else {},
    )
    if status.phase in ("Succeeded", "Failed"):
        return _ended(job, pod)
    if not spec.node_name and metadata.deletion_timestamp:
        return replace(job, state="cancelled", ended_at=bounded(metadata.deletion_timestamp))
    if not spec.node_name:
        return replace(job, state="pending", reason=_why_unscheduled(pod))
    if status.phase == "Pending" and not metadata.deletion_timestamp and (reason := _why_not_starting(pod)):
        scheduled = if_true(status.conditions, "PodScheduled")
        bound_at = changed_at(scheduled) or job.started_at
        return replace(job, state="pending", reason=reason, eligible_at=bound_at, started_at=None)
    return job


def _held_on_node(request: Resources, pod: Pod) -> Resources:
    """What comes through a claim is counted with the claims."""
    if not (mappings := pod.status.extended_resource_claim_status.request_mappings):
        return request
    claimed = {"gpu", *(specific_name(each.resource_name) for each in mappings)}
    return with_gpu_total({name: amount for name, amount in request.items() if name not in claimed})


def _why_unscheduled(pod: Pod) -> Reason | None:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    if gates := pod.spec.scheduling_gates:
        code: ReasonCode = "admission" if all(gate.name.startswith("kueue.x-k8s.io/") for gate in gates) else "held"
        return Reason(code, scheduled.message if scheduled and scheduled.message else "SchedulingGated")
    if scheduled is None or scheduled.status != "False":
        return None
    return parse_message(scheduled.message or scheduled.reason)


def _why_not_starting(pod: Pod) -> Reason | None:
    """None if one of its init containers is at work. A sidecar runs whether the others do or not."""
    status, sidecars = pod.status, _sidecars(pod.spec)
    stages = [*status.init_container_statuses, *status.container_statuses]
    waits = [each.state.waiting.reason for each in stages if each.state.waiting]
    if stuck := next(filter(_CANNOT_START.fullmatch, waits), ""):
        return Reason("bad_resreq", stuck, detail="it has a node, and cannot start")
    if any(each.state.running is not None and each.name not in sidecars for each in status.init_container_statuses):
        return None
    return Reason("setup", waits[0] if waits else "Pending", detail=f"on {pod.spec.node_name}")


def _sidecars(spec: PodSpec) -> set[str]:
    return {each.name for each in spec.init_containers if each.restart_policy == "Always"}


def _ended(job: Job, pod: Pod) -> Job:
    status, sidecars = pod.status, _sidecars(pod.spec)
    stages = [each for each in (*status.init_container_statuses, *status.container_statuses) if each.state.terminated]
    # The kubelet ends a sidecar last, and takes no notice of how.
    ends = [each.state.terminated for each in stages if each.state.terminated and each.name not in sidecars]
    worst = max(ends, key=lambda stage: (stage.reason == "OOMKilled", stage.exit_code != 0), default=StateDetails())
    disruption = if_true(status.conditions, "DisruptionTarget")
    reasons = {status.reason, disruption.reason if disruption else ""}
    state: JobState = "failed"
    failure: Failure | None = None
    if status.phase == "Succeeded":
        state = "completed"
    elif worst.reason == "OOMKilled":
        failure = "out_of_memory"
    elif not reasons.isdisjoint(_NODE_FAILURES):
        failure = "node_failure"
    elif "DeadlineExceeded" in reasons:
        state = "timed_out"
    elif not reasons.isdisjoint(("PreemptionByScheduler", "Preempting")):
        state = "preempted"
    elif pod.metadata.deletion_timestamp:
        # Every rollout ends pods this way.
        state = "cancelled"
    times = [at for stage in ends if (at := bounded(stage.finished_at))]
    times = times or [at for each in status.conditions if (at := changed_at(each))]
    return replace(
        job,
        state=state,
        ended_at=max(times, default=job.started_at or job.submitted_at),
        placement={name: {} for name in job.placement},
        exit_code=worst.exit_code if ends else None,
        signal=worst.signal or None,
        failure=failure,
    )
