"""Nodes and pods as model records."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.observation import Failure, Job, JobState, Node, NodeState, Reservation
from schedwatch.model.reasons import Reason
from schedwatch.model.records import Resources
from schedwatch.model.times import bounded
from schedwatch.schedulers.kubernetes.objects import KubeNode, Pod, StateDetails, condition
from schedwatch.schedulers.kubernetes.placement import Constraints, constraints_of
from schedwatch.schedulers.kubernetes.quantities import effective_request, parse_resources
from schedwatch.schedulers.kubernetes.reasons import parse_message
from schedwatch.schedulers.records import node_name, record_decoder

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"
# The queue that has every node. No namespace can have this name.
ALL_NODES = "(all)"
CORDONED = "cordoned"
NO_RESERVATIONS: dict[str, Reservation] = {}

_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_SCALING_DOWN = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt")
_STILL_BOOTING = re.compile(
    r"network (plugin )?(is )?not ready|runtime status check|CSINode|no route|RouteController", re.IGNORECASE
)
_BOOT_TIME = timedelta(minutes=10)
_CANNOT_START = re.compile(r"\w*(BackOff|Error|ImagePull|NeverPull|InvalidImageName)")
_NODE_FAILURES = ("NodeLost", "NodeShutdown", "Terminated", "DeletionByTaintManager", "DeletionByPodGC")

_decode_node = record_decoder(KubeNode)
_decode_pod = record_decoder(Pod)


class ReadPod(NamedTuple):
    job: Job
    daemon: bool
    gated: bool
    # Only while it waits for a node.
    constraints: Constraints | None


def read_node(raw: Raw) -> KubeNode:
    node = _decode_node(raw)
    node_name(node.metadata.name)
    parse_resources(node.status.allocatable)
    parse_resources(node.status.capacity)
    return node


def read_pod(raw: Raw) -> ReadPod:
    pod = _decode_pod(raw)
    job = build_job(pod)
    constraints = constraints_of(pod.spec) if job.state == "pending" and not job.placement else None
    return ReadPod(job, is_daemon(pod), bool(pod.spec.scheduling_gates), constraints)


def node_health(node: KubeNode, at: datetime, *, busy: bool) -> tuple[NodeState, str, datetime | None]:
    """Its state, the reason, and since when."""
    conditions, created = node.status.conditions, bounded(node.metadata.creation_timestamp)
    ready = condition(conditions, "Ready")
    if node.metadata.deletion_timestamp or any(taint.key.startswith(_SCALING_DOWN) for taint in node.spec.taints):
        return "maintenance", "it is being removed", None
    if ready is None:
        return "unknown", "", None
    failing = ready if ready.status != "True" else None
    failing = failing or next((each for each in conditions if each.type in _PRESSURES and each.status == "True"), None)
    closed: NodeState = "draining" if busy else "drained"
    if failing:
        if created and at - created < _BOOT_TIME and _STILL_BOOTING.search(failing.message):
            return "starting", "", None
        state: NodeState = closed if failing is not ready else "down" if ready.status == "False" else "unresponsive"
        label = "NotReady" if failing is ready else failing.type
        reason = f"{label}: {failing.message or failing.reason}".strip(": ")[:300]
        return state, reason, bounded(failing.last_transition_time)
    if node.spec.unschedulable:
        taints = (taint for taint in node.spec.taints if taint.key.endswith("/unschedulable"))
        return closed, CORDONED, next((bounded(taint.time_added) for taint in taints), None)
    return "up", "", None


def build_node(node: KubeNode, at: datetime, held: Resources, busy: bool, features: tuple[str, ...]) -> Node:
    state, reason, since = node_health(node, at, busy=busy)
    labels, usable = node.metadata.labels, parse_resources(node.status.allocatable)
    # A device that its plugin calls unhealthy stays in the capacity, and is no longer allocatable.
    devices = {name: count for name, count in parse_resources(node.status.capacity).items() if name.startswith("gpu")}
    missing = {name: count - usable.get(name, 0) for name, count in devices.items() if count > usable.get(name, 0)}
    return Node(
        name=node.metadata.name,
        state=state,
        reason=reason,
        reason_at=since,
        automatic=reason != CORDONED if reason else None,
        queues=(ALL_NODES,),
        # A node that has lost its GPUs stops listing them, while its pods still hold theirs.
        capacity=dict.fromkeys(held, 0) | usable,
        missing=missing,
        allocated=held,
        features=features,
        hardware=", ".join(filter(None, map(labels.get, ("node.kubernetes.io/instance-type", "kubernetes.io/arch")))),
    )


def is_daemon(pod: Pod) -> bool:
    return any(owner.kind in ("DaemonSet", "Node") for owner in pod.metadata.owner_references)


def build_job(pod: Pod) -> Job:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    request, namespace = effective_request(pod), metadata.namespace
    owner = next((owner.name for owner in metadata.owner_references if owner.controller), "")
    job = Job(
        id=f"{namespace}/{metadata.name}",
        state="running",
        queue=namespace,
        name=metadata.name,
        user=namespace,
        priority=spec.priority,
        array=owner and f"{namespace}/{owner}",
        submitted_at=bounded(metadata.creation_timestamp),
        started_at=bounded(status.start_time),
        request=request,
        placement={node_name(spec.node_name): request} if spec.node_name else {},
    )
    if status.phase in ("Succeeded", "Failed"):
        return _ended(job, pod)
    if not spec.node_name:
        return replace(job, state="pending", reason=_why_unscheduled(pod))
    if status.phase == "Pending":
        stages = (each.state.waiting for each in (*status.init_container_statuses, *status.container_statuses))
        if stuck := next((stage.reason for stage in stages if stage and _CANNOT_START.fullmatch(stage.reason)), ""):
            reason = Reason("bad_resreq", stuck, detail="it has a node, and cannot start")
            return replace(job, state="pending", reason=reason)
    return job


def _why_unscheduled(pod: Pod) -> Reason | None:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    if pod.spec.scheduling_gates:
        return Reason("held", scheduled.message if scheduled and scheduled.message else "SchedulingGated")
    if scheduled is None or scheduled.status != "False":
        return None
    return parse_message(scheduled.message or scheduled.reason)


def _ended(job: Job, pod: Pod) -> Job:
    status = pod.status
    stages = [each.state.terminated for each in (*status.init_container_statuses, *status.container_statuses)]
    ends = [stage for stage in stages if stage]
    worst = max(ends, key=lambda stage: (stage.reason == "OOMKilled", stage.exit_code != 0), default=StateDetails())
    disruption = condition(status.conditions, "DisruptionTarget")
    reasons = {status.reason, disruption.reason if disruption and disruption.status == "True" else ""}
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
    times = times or [at for each in status.conditions if (at := bounded(each.last_transition_time))]
    return replace(
        job,
        state=state,
        ended_at=max(times, default=job.started_at or job.submitted_at),
        placement={name: {} for name in job.placement},
        exit_code=worst.exit_code if ends else None,
        signal=worst.signal or None,
        failure=failure,
    )
