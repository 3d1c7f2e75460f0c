"""A job as slurmrestd shows it. A field without a default is one that we cannot do without."""

from datetime import datetime
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from schedwatch.model.observation import Job, Needs
from schedwatch.model.records import Resources
from schedwatch.model.times import from_epoch
from schedwatch.schedulers.slurm import records
from schedwatch.schedulers.slurm.requests import DISK, SOCKETS, TOPOLOGY, Options, least_nodes, parse_request
from schedwatch.schedulers.slurm.wire import NoVal, Number, Words, count_of, limit_of, list_of, seconds_of, value_of


class Signal(Struct, frozen=True, gc=False):
    id: Number = None


class ExitCode(Struct, frozen=True, gc=False):
    # A wait status in a NoVal up to v0.0.39, then the other two.
    number: int = 0
    return_code: Number = None
    signal: Signal | None = None


class WireRequest(Struct, frozen=True, gc=False):
    """What a job asks for. Many jobs have the same of all this."""

    tres_req_str: str | None
    node_count: Number
    time_minimum: Number = None
    max_nodes: Number = None
    cpus: Number = None
    tasks: Number = None
    tasks_per_node: Number = None
    tasks_per_core: Number = None
    tasks_per_socket: Number = None
    threads_per_core: Number = None
    cores_per_socket: Number = None
    core_spec: Number = None
    contiguous: bool | None = None
    required_switches: Number = None
    minimum_tmp_disk_per_node: Number = None
    memory_per_node: Number = NoVal(set=False)
    memory_per_cpu: Number = None
    memory_per_tres: str | None = None
    cpus_per_tres: str | None = None
    mcs_label: str | None = None
    licenses: str | None = None
    sockets_per_node: Number = None
    minimum_cpus_per_node: Number = None
    tres_alloc_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None
    shared: Words | None = None
    required_nodes: str | None = None
    excluded_nodes: str | None = None
    features: str | None = None
    resv_name: str | None = None


class WireJob(WireRequest, frozen=True, kw_only=True):
    job_id: int
    job_state: Words
    partition: str
    state_reason: str
    submit_time: Number
    eligible_time: Number
    start_time: Number
    end_time: Number
    nodes: str | None = None
    state_description: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    het_job_id: Number = None
    het_job_offset: Number = None
    name: str | None = None
    user_name: str | None = None
    user_id: int | None = None
    account: str | None = None
    qos: str | None = None
    priority: Number = None
    time_limit: Number = None
    preempt_time: Number = None
    restart_cnt: Number = None
    dependency: str | None = None
    scheduled_nodes: str | None = None
    exit_code: int | ExitCode | None = None


_request_of = attrgetter(*WireRequest.__struct_fields__)
_PLAN = ("scheduled_nodes", "start_time", "end_time")
_without_plan = attrgetter(*(name for name in WireJob.__struct_fields__ if name not in ("priority", *_PLAN)))


def key_of(wire: WireJob) -> int:
    """Of all but the fields that move. The start and the end are a plan while it waits, and facts after that."""
    waiting = records.JOB_STATES.get(_state_name(wire.job_state)) == "pending"
    return hash((_without_plan(wire), waiting or (wire.start_time, wire.end_time)))


@lru_cache(maxsize=256)
def _exit_status(code: int | ExitCode | None) -> tuple[int, int]:
    if not isinstance(code, ExitCode):
        return records.wait_status(code or 0)
    if code.return_code is None:
        return records.wait_status(code.number)
    return value_of(code.return_code) or 0, (code.signal and value_of(code.signal.id)) or 0


@lru_cache(maxsize=256)
def _state_name(state: Words) -> str:
    if isinstance(state, str):
        return state
    # The one word that squeue would print.
    return next((flag for flag in records.ENDING_STATES if flag in state), state[0] if state else "")


@lru_cache(maxsize=256)
def _time(seconds: Number) -> datetime | None:
    return from_epoch(value_of(seconds))


def _options(wire: WireRequest, nodes: int, shows_exclusive: bool) -> Options:
    unmodelled = {
        SOCKETS: any(map(count_of, (wire.tasks_per_socket, wire.cores_per_socket, wire.core_spec))),
        TOPOLOGY: wire.contiguous or count_of(wire.required_switches),
        DISK: count_of(wire.minimum_tmp_disk_per_node),
    }
    shared = "".join(list_of(wire.shared)[:1])
    return Options(
        nodes=nodes,
        max_nodes=count_of(wire.max_nodes),
        cpus=count_of(wire.cpus),
        tasks=count_of(wire.tasks) or 1,
        tasks_per_node=count_of(wire.tasks_per_node),
        tasks_per_core=count_of(wire.tasks_per_core),
        threads_per_core=count_of(wire.threads_per_core),
        sockets_per_node=count_of(wire.sockets_per_node),
        min_cpus=count_of(wire.minimum_cpus_per_node),
        gres_per_job=wire.tres_per_job or "",
        gres_per_node=wire.tres_per_node or "",
        gres_per_socket=wire.tres_per_socket or "",
        gres_per_task=wire.tres_per_task or "",
        cpus_per_gres=wire.cpus_per_tres or "",
        memory_per_gres=wire.memory_per_tres or "",
        exclusive="node" if shared == "none" else shared,
        label=wire.mcs_label or "",
        required_nodes=wire.required_nodes or "",
        excluded_nodes=wire.excluded_nodes or "",
        constraint=wire.features or "",
        reservation=wire.resv_name or "",
        licenses=wire.licenses or "",
        min_seconds=seconds_of(wire.time_minimum) or 0,
        unmodelled=next((words for words, asked_for in unmodelled.items() if asked_for), ""),
        unread=() if shows_exclusive or shared else ("exclusive",),
    )


@lru_cache(maxsize=4096)
def _request(wire: WireRequest, waiting: bool, shows_exclusive: bool) -> tuple[Resources, Needs]:
    nodes = value_of(wire.node_count) or 1
    tres, megabytes = (not waiting and wire.tres_alloc_str) or wire.tres_req_str or "", None
    options = _options(wire, nodes, shows_exclusive or not waiting)
    if waiting:
        options = options._replace(nodes=least_nodes(tres, options))
    if waiting and (per_cpu := value_of(wire.memory_per_cpu)) is not None:
        options, megabytes = options._replace(memory_per="cpu" if per_cpu else "node"), per_cpu
    elif waiting:
        # Up to v0.0.38, --mem=0 is a null.
        megabytes = 0 if wire.memory_per_node is None else value_of(wire.memory_per_node)
        options = options._replace(memory_per=None if megabytes is None else "node")
    return parse_request(tres, megabytes, options, waiting)


def read_job(wire: WireJob, shows_exclusive: bool) -> Job:
    task, state, het_id = limit_of(wire.array_task_id), _state_name(wire.job_state), value_of(wire.het_job_id)
    waiting = records.JOB_STATES.get(state) == "pending"
    request, needs = _request(WireRequest(*_request_of(wire)), waiting, shows_exclusive)
    return records.build_job(
        job_id=str(wire.job_id),
        array_id=str(value_of(wire.array_job_id) or wire.job_id),
        array_tasks=wire.array_task_string or ("" if task is None else str(task)),
        component=f"{het_id}+{value_of(wire.het_job_offset) or 0}" if het_id else "",
        state_name=state,
        partition=wire.partition,
        name=wire.name or "",
        user=wire.user_name or ("" if wire.user_id is None else str(wire.user_id)),
        account=wire.account or "",
        qos=wire.qos or "",
        submitted=_time(wire.submit_time),
        eligible=_time(wire.eligible_time),
        start=_time(wire.start_time),
        end=_time(wire.end_time),
        preempted=_time(wire.preempt_time),
        restarts=count_of(wire.restart_cnt),
        time_limit_seconds=seconds_of(wire.time_limit),
        request=request,
        needs=needs,
        reason=wire.state_reason,
        description=wire.state_description or "",
        dependency=wire.dependency or "",
        node_list=wire.nodes or "",
        exit_status=_exit_status(wire.exit_code),
    )
