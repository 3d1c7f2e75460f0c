"""Slurm's facts as model records. Both transports come through here, so that they cannot disagree."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import datetime
from functools import lru_cache
from itertools import chain
from math import isfinite
from typing import Generic, NamedTuple, TypeVar

import structlog

from schedwatch.model.errors import PollError
from schedwatch.model.hostlist import expand, validate
from schedwatch.model.observation import (
    ENDED,
    Failure,
    Hints,
    Job,
    JobState,
    Node,
    NodeState,
    Observation,
    Queue,
    QueueState,
    Reservation,
)
from schedwatch.model.records import Amount, Resources
from schedwatch.model.times import EARLIEST, LATEST, from_epoch
from schedwatch.schedulers.records import Refusals, checked, node_name
from schedwatch.schedulers.slurm.dependencies import parse_dependencies
from schedwatch.schedulers.slurm.node_states import is_automatic, node_state, with_nodes_at_fault
from schedwatch.schedulers.slurm.reasons import parse_reason
from schedwatch.schedulers.slurm.requests import Options, parse_request
from schedwatch.schedulers.slurm.tres import MEBIBYTE, parse_gres, taken_by_shards

log = structlog.get_logger()
T = TypeVar("T")

HINTS = Hints(
    nodes="sinfo -R",
    queue="scontrol show partition {}",
    queue_nodes="sinfo -R -p {}",
    exits="squeue -t F,NF,OOM -O JobID,UserName,Name,NodeList,State",
    scheduler="sdiag",
    node="scontrol show node {}",
    drain="scontrol update nodename={} state=drain reason='fails jobs'",
    release="scontrol release {}",
)
QUEUE_STATES: dict[str, QueueState] = {"UP": "open", "DRAIN": "draining", "DOWN": "closed", "INACTIVE": "closed"}
FAILURES: dict[str, Failure] = {
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "OUT_OF_MEMORY": "out_of_memory",
}
JOB_STATES: dict[str, JobState] = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), "pending"),
    **dict.fromkeys(("RESV_DEL_HOLD", "EXPEDITING"), "pending"),
    **dict.fromkeys(("RUNNING", "CONFIGURING", "POWER_UP_NODE", "RESIZING", "SIGNALING", "STOPPED"), "running"),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), "running"),
    **dict.fromkeys(("FAILED", "LAUNCH_FAILED", *FAILURES), "failed"),
    **dict.fromkeys(("CANCELLED", "REVOKED"), "cancelled"),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), "timed_out"),
    "SUSPENDED": "suspended",
    "COMPLETED": "completed",
    "PREEMPTED": "preempted",
}
# These hide how the job ended, and it may have left some of its nodes already.
ENDING_STATES = ("COMPLETING", "STAGE_OUT")

_TASK_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")
_NOT_REPORTING = ("down", "unresponsive", "powered_off")


instant = lru_cache(maxsize=65536)(from_epoch)


@lru_cache(maxsize=4096)
def names(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)", "ALL") else tuple(sorted(text.split(",")))


def shares_nodes(policy: str | None) -> bool | None:
    """A partition's OverSubscribe: NO, EXCLUSIVE, YES:4 or FORCE:4."""
    return policy.startswith(("YES", "FORCE")) if policy else None


def wait_status(status: int) -> tuple[int, int]:
    """The exit code and the signal."""
    return (status >> 8) & 0xFF, status & 0x7F


def count_tasks(ranges: str) -> int:
    """`0-90:10`, `3-200%2`, or a list that slurmrestd has cut short with `...`."""
    total = 0
    for item in ranges.partition("%")[0].split(","):
        if item.endswith("..."):
            total += 1
        elif match := _TASK_RANGE.fullmatch(item):
            total += len(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
        else:
            raise ValueError(f"{ranges[:60]!r} is not a list of array tasks")
    return checked(total, "the number of array tasks", most=2**32)


def build_job(
    *,
    job_id: str,
    array_id: str,
    array_tasks: str,
    component: str,
    state_name: str,
    partition: str,
    name: str,
    user: str,
    account: str,
    qos: str,
    priority: int,
    submitted: int | None,
    eligible: int | None,
    start: int | None,
    end: int | None,
    preempted: int | None,
    restarts: int,
    time_limit_seconds: int | None,
    tres: str,
    megabytes: int | None,
    options: Options,
    reason: str,
    description: str,
    dependency: str,
    node_list: str,
    planned_nodes: str,
    exit_status: tuple[int, int],
) -> Job:
    """`component` is the id of a part of a heterogeneous job, such as `22+1`."""
    state = JOB_STATES.get(state_name)
    if state is None:
        raise ValueError(f"job {job_id} has the unknown state {state_name!r}")
    printed_id = component or job_id
    if array_tasks:
        printed_id = f"{array_id}_{array_tasks}" if array_tasks.isdigit() else f"{array_id}_[{array_tasks}]"
    if component:
        options = options._replace(unmodelled="the other components of its heterogeneous job")
    queue, *other_queues = partition.split(",")
    pending, ended = state == "pending", state in ENDED
    request, needs = parse_request(tres, megabytes, options, pending)
    validate(planned_nodes)
    dependencies, any_dependency = parse_dependencies(dependency) if pending and dependency else ((), False)
    hosts = () if pending else expand(node_list)
    share_known = len(hosts) == 1 and state == "running" and state_name not in ENDING_STATES
    return Job(
        id=printed_id,
        state=state,
        alias="" if printed_id == job_id else job_id,
        queue=queue,
        other_queues=tuple(other_queues),
        name=name,
        user=user,
        account=account,
        qos=qos,
        priority=checked(priority, "the priority") if pending else 0,
        array=array_id if array_tasks else "",
        tasks=count_tasks(array_tasks) if array_tasks else 1,
        tasks_at_least="..." in array_tasks,
        submitted_at=instant(submitted),
        eligible_at=instant(eligible),
        planned_at=instant(start) if pending else None,
        planned_nodes=planned_nodes if pending else "",
        started_at=None if pending else instant(start),
        ended_at=instant(end) if ended else None,
        completing_at=instant(end) if state_name == "COMPLETING" else None,
        time_limit_seconds=time_limit_seconds,
        request=request,
        needs=needs,
        reason=parse_reason(reason, description, has_account=bool(account)) if pending else None,
        dependencies=dependencies,
        any_dependency=any_dependency,
        restarts=checked(restarts, "the number of restarts"),
        preempted_at=instant(preempted),
        placement=dict.fromkeys(hosts, request if share_known else {}),
        exit_code=checked(exit_status[0], "the exit code", -(2**32)) if ended else None,
        signal=(checked(exit_status[1], "the signal") or None) if ended else None,
        failure=FAILURES.get(state_name),
    )


@lru_cache(maxsize=256)
def _status(flags: frozenset[str], busy: bool) -> tuple[NodeState, bool, bool]:
    return node_state(flags, busy), "RESERVED" in flags, "PLANNED" in flags or "BLOCKED" in flags


@lru_cache(maxsize=65536)
def _node_resources(cpus: int, memory_mb: int, gres: str) -> Resources:
    held: Resources = {"cpu": cpus, "memory": memory_mb * MEBIBYTE, **parse_gres(gres)}
    return {name: checked(value, name) for name, value in held.items() if value}


class Overhead(NamedTuple):
    """What a node keeps for the system: CoreSpecCount and MemSpecLimit."""

    usable_cpus: int | None = None
    memory_mb: int = 0

    def of(self, cpus: int) -> Resources:
        return _node_resources(max(0, cpus - (self.usable_cpus or cpus)), self.memory_mb, "")


def _possible_overhead(memory_mb: int) -> Resources:
    return _node_resources(0, min(memory_mb // 4, 16 * 1024), "")


def build_node(
    *,
    name: str,
    flags: frozenset[str],
    partitions: Iterable[str],
    cpus: int,
    cpus_allocated: int,
    memory_mb: int,
    memory_allocated_mb: int,
    overhead: Overhead | None,
    gres: str,
    gres_used: str,
    load: float | None,
    features: str,
    layout: tuple[int, int, int],
    reason: str,
    reason_by: str,
    reason_at: int | None,
) -> Node | None:
    """None for a FUTURE node, which is a placeholder and no machine. An `overhead` of None cannot be read."""
    if "FUTURE" in flags:
        return None
    state, reserved, planned = _status(flags, cpus_allocated > 0)
    shards = taken_by_shards(gres, gres_used)
    uncertain = shards.uncertain if overhead else shards.uncertain | _possible_overhead(memory_mb)
    capacity, (sockets, cores, _) = _node_resources(cpus, memory_mb, gres), layout
    return Node(
        name=node_name(name),
        state=state,
        reason=reason,
        reason_by=reason_by if reason else "",
        reason_at=instant(reason_at) if reason else None,
        automatic=is_automatic(flags, reason) if reason else None,
        queues=tuple(sorted(partitions)),
        capacity=capacity,
        allocated=_node_resources(cpus_allocated, memory_allocated_mb, gres_used),
        overhead=overhead.of(cpus) if overhead else {},
        # An exclusive job has its block of the topology.
        blocked=capacity if "BLOCKED" in flags else shards.blocked,
        # Slurm starts nothing on a node while a job is completing there.
        uncertain=capacity if "COMPLETING" in flags else uncertain,
        cpus_per_core=checked(cpus // max(1, sockets * cores) or 1, "the CPUs of a core"),
        cpus_per_socket=checked(cpus // max(1, sockets), "the CPUs of a socket"),
        # The last load stays on a node that has stopped reporting.
        load=load if load is not None and isfinite(load) and state not in _NOT_REPORTING else None,
        features=names(features),
        hardware="sockets {}, cores per socket {}, threads per core {}".format(*layout),
        reserved=reserved,
        planned=planned,
    )


def build_reservation(
    name: str,
    nodes: str,
    start: int | None,
    end: int | None,
    flags: Collection[str],
    users: str,
    accounts: str,
    tres: str,
) -> Reservation:
    if not start or not end:
        raise ValueError(f"reservation {name} has no start or end time")
    # One that lasts "for ever" still holds its nodes.
    starts_at, ends_at = (instant(at) or (LATEST if at > EARLIEST.timestamp() else EARLIEST) for at in (start, end))
    validate(nodes)
    cpus = re.search(r"\bcpu=(\d+)", tres)
    return Reservation(
        name=name,
        nodes=nodes,
        starts_at=starts_at,
        ends_at=ends_at,
        maintenance="MAINT" in flags,
        cpus=checked(int(cpus[1]), "its CPUs") if cpus else 0,
        flexible="FLEX" in flags or "ANY_NODES" in flags,
        magnetic="MAGNETIC" in flags,
        users=names(users),
        accounts=names(accounts),
    )


class OptionalReply(NamedTuple, Generic[T]):
    """A reply that a poll can do without."""

    found: T | None
    # What is missing from it, if anything.
    error: str

    @property
    def whole(self) -> bool:
        return not self.error


async def read_optional(what: str, read: Callable[[Refusals], Awaitable[T]]) -> OptionalReply[T]:
    refusals, found = Refusals(), None
    try:
        found = await read(refusals)
    except (PollError, ValueError) as error:
        refusals.add(str(error))
    if refusals.count:
        log.debug("optional reply is missing", reply=what, error=refusals.first)
    return OptionalReply(found, refusals.first)


def build_observation(
    cluster: str,
    at: datetime,
    nodes: Iterable[Node | None],
    jobs: list[Job],
    queues: OptionalReply[list[Queue]],
    reservations: OptionalReply[list[Reservation]],
    diagnostics: OptionalReply[dict[str, Amount]],
    refusals: Refusals,
) -> Observation:
    by_name = {node.name: node for node in nodes if node}
    if not by_name:
        raise PollError("Slurm lists no nodes; if it sets PrivateData=nodes, read it as an operator")
    by_queue = {queue.name: queue for queue in queues.found or ()}
    for listed in {node.queues for node in by_name.values()}:
        for name in listed:
            by_queue.setdefault(name, Queue(name=name, state="unknown", oversubscribe=None))
    figures = dict(diagnostics.found or {})
    counted = int(figures.pop("jobs_pending", 0) + figures.pop("jobs_running", 0))
    # Slurm counts only twice a minute. Jobs that have ended since are still listed.
    unlisted = counted > 2 * len(jobs) and counted > 2 * sum([job.tasks for job in jobs])
    whole = {"partitions": queues.whole, "reservations": reservations.whole, "scheduler diagnostics": diagnostics.whole}
    return Observation(
        cluster=cluster,
        at=at,
        scheduler="slurm",
        nodes=by_name,
        queues=by_queue,
        jobs={job.id: job for job in chain(jobs, with_nodes_at_fault(jobs, by_name.values()))},
        # With one missing, its nodes would look free.
        reservations={item.name: item for item in reservations.found or ()} if reservations.whole else None,
        diagnostics=figures,
        hints=HINTS,
        refused=refusals.count,
        refused_jobs=refusals.jobs,
        refusal=refusals.first,
        gaps=tuple(f"{what} cannot be read" for what, is_whole in whole.items() if not is_whole),
        counted_jobs=checked(counted, "the number of jobs") if unlisted else 0,
    )
