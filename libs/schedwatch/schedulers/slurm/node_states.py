"""What Slurm's flags and reasons say of a node's health."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

from msgspec.structs import replace

from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Job, Node, NodeState

# Slurm sets these reasons by itself, in the name of root or of its own account.
_LAUNCH_FAILED = r"Prolog( error|/Epilog failure)|batch job complete failure|Duplicate jobid|SlurmdSpoolDir is full"
_AUTOMATIC = re.compile(
    rf"{_LAUNCH_FAILED}|Epilog error|Not responding|Kill task failed|Node unexpectedly rebooted|ResumeTimeout reached"
    r"|reboot timed out|Low (RealMemory|TmpDisk|CPUs|socket)|Bad core count|gres/\S+ .*(count|reported)|NO NETWORK"
)
# Slurm drains a node, and puts its jobs back, at about the same time.
_SAME_TIME = timedelta(minutes=1)


def node_state(flags: Collection[str], busy: bool) -> NodeState:
    def has(*wanted: str) -> bool:
        return any(flag in flags for flag in wanted)

    if has("MAINTENANCE", "MAINT", "REBOOT_ISSUED"):
        return "maintenance"
    if has("DOWN", "ERROR"):
        return "down"
    asleep, waking = has("POWERED_DOWN", "POWERING_DOWN"), has("POWERING_UP")
    # A cloud node that is off or booting does not respond either.
    if has("NOT_RESPONDING") and not (asleep or waking):
        return "unresponsive"
    # Asked for "ASAP", a reboot or a power-down drains the node first. Otherwise it goes on taking jobs.
    if has("REBOOT_REQUESTED", "POWER_DOWN") and has("DRAIN"):
        return "maintenance"
    if has("DRAIN", "FAIL", "INVALID_REG"):
        return "draining" if busy else "drained"
    if asleep:
        return "powered_off"
    if waking:
        return "starting"
    return "up" if has("IDLE", "MIXED", "ALLOCATED", "COMPLETING") else "unknown"


def is_automatic(flags: Collection[str], reason: str) -> bool | None:
    """A node that was drained keeps its reason when it stops answering. None: its state tells no more than that."""
    if "INVALID_REG" in flags or _AUTOMATIC.search(reason):
        return True
    return False if "DRAIN" in flags and "NOT_RESPONDING" in flags else None


def failed_a_launch(node: Node) -> bool:
    return bool(node.automatic and re.search(_LAUNCH_FAILED, node.reason))


def with_nodes_at_fault(held: Iterable[Job], drained: Collection[Node]) -> Iterator[Job]:
    """The jobs that Slurm holds after a failed launch. It forgets where that was, but it drains the node."""
    found: dict[object, str] = {}
    for job in held:
        # A requeue resets the time of submission.
        if (key := (job.queues, at := job.submitted_at)) not in found:
            own = [node for node in drained if not set(node.queues).isdisjoint(job.queues)]
            near = [node for node in own if node.reason_at and at and abs(node.reason_at - at) <= _SAME_TIME]
            found[key] = fold(node.name for node in near or own)
        yield replace(job, reason=job.reason and replace(job.reason, nodes=found[key]))
