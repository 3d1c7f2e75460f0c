"""One partition's replies as model records."""

from collections.abc import Iterator

from schedwatch.model.observation import Job, Needs, Node, NodeState, Queue, QueueState, ReasonEntry
from schedwatch.model.scheduler_health import SchedulerHealth
from schedwatch.model.words import clip
from schedwatch.schedulers.records import checked, node_name
from schedwatch.schedulers.yunikorn.objects import (
    Application,
    Ask,
    Health,
    LogEntry,
    Partition,
    Tags,
    YuniNode,
    YuniQueue,
    instant,
    resources,
)
from schedwatch.schedulers.yunikorn.reasons import logged_reason

_MAX_LOG_ENTRIES, _MAX_CHECKS = 8, 20
_PLAIN = Needs()


def queue_name(partition: Partition, path: str) -> str:
    return path if partition.name == "default" else f"{partition.name}/{path}"


def walk(queue: YuniQueue, *, stopped: bool = False) -> Iterator[tuple[YuniQueue, QueueState]]:
    stopped |= queue.status == "Stopped"
    states: dict[str, QueueState] = {"Active": "open", "Draining": "draining"}
    yield queue, "closed" if stopped else states.get(queue.status, "unknown")
    for child in queue.children or ():
        yield from walk(child, stopped=stopped)


def build_queue(partition: Partition, queue: YuniQueue, state: QueueState, autoscaler: str) -> Queue:
    name, root = queue_name(partition, queue.path), queue_name(partition, "root")
    if name == root:
        return Queue(name=name, state=state, grown_by=autoscaler)
    return Queue(name=name, state=state, quota=resources(queue.max_resource), nodes_of=root, grown_by=autoscaler)


def build_node(partition: Partition, node: YuniNode) -> Node:
    allocated, foreign = resources(node.allocated), resources(node.occupied)
    state: NodeState = "up"
    reason = ""
    # Only 1.5 and earlier pass readiness on.
    if (node.attributes or {}).get("ready") == "false":
        state, reason = "down", "NotReady"
    elif not node.schedulable:
        state, reason = "draining" if any(allocated.values()) else "drained", "unschedulable"
    capacity = dict.fromkeys((*allocated, *foreign), 0) | resources(node.capacity)
    return Node(
        name=node.name,
        state=state,
        reason=reason,
        automatic=state == "down" if reason else None,
        queues=(queue_name(partition, "root"),),
        capacity={name: size for name, size in capacity.items() if size or allocated.get(name) or foreign.get(name)},
        allocated=allocated,
        foreign=foreign,
        planned=node.is_reserved,
    )


def build_job(partition: Partition, application: Application, ask: Ask) -> Job:
    """Without a reason, which depends on the rest of the partition."""
    request, needs, tags = resources(ask.resource), _PLAIN, ask.allocation_tags or Tags()
    if not ask.node_id:
        # A member of a gang waits for a placeholder, whatever room there is elsewhere.
        unmodelled = "its gang" if ask.task_group_name and not ask.placeholder else ""
        if ask.required_node_id or unmodelled:
            needs = Needs(
                required_nodes=ask.required_node_id and node_name(ask.required_node_id), unmodelled=unmodelled
            )
    return Job(
        id=ask.allocation_key,
        state="running" if ask.node_id else "pending",
        queue=queue_name(partition, application.queue_name),
        alias=f"{tags.namespace}/{tags.pod}" if tags.namespace and tags.pod else "",
        name=tags.pod,
        user=application.user,
        priority=checked(int(ask.priority or 0), "the priority", -(2**31)),
        array=application.id,
        submitted_at=instant(ask.request_time or application.submission_time),
        started_at=instant(ask.allocation_time) if ask.node_id else None,
        request=request,
        needs=needs,
        placement={node_name(ask.node_id): request} if ask.node_id else {},
    )


def build_health(health: Health | None) -> SchedulerHealth:
    if not (health and health.health_checks):
        return SchedulerHealth()
    # A node with less than nothing free holds more than it has, which `overcommit` reports.
    failed = (
        clip(f"{check.name or 'unnamed'}: {check.diagnosis_message}".removesuffix(": "), 200)
        for check in health.health_checks
        if not check.succeeded and not check.diagnosis_message.startswith("Nodes with negative resources")
    )
    return SchedulerHealth(failed_checks=tuple(failed)[:_MAX_CHECKS])


def build_log(log: list[LogEntry]) -> tuple[ReasonEntry, ...]:
    """Of entries that are in the order of their times."""
    return tuple(
        [
            ReasonEntry(logged_reason(entry.message), None, entry.count, None, instant(entry.last_occurrence))
            for entry in log[-_MAX_LOG_ENTRIES:]
        ]
    )
