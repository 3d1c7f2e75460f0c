"""Decodes slurmrestd's replies, v0.0.37 to v0.0.45, keeping only the fields named here.

A field without a default is one that we cannot do without: if a release drops it or changes its
type, the error names it, and it never reads as zero.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import repeat
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Job, Node, Queue, Reservation
from schedwatch.model.records import Amount
from schedwatch.schedulers.records import Refusals, Reuse, checked, decode_each, decode_reply, record_decoder
from schedwatch.schedulers.slurm import records
from schedwatch.schedulers.slurm.configuration import KEYS, Configuration, build_configuration
from schedwatch.schedulers.slurm.requests import DISK, SOCKETS, TOPOLOGY, Options, least_nodes
from schedwatch.schedulers.spool import Body

RecordT = TypeVar("RecordT")

_UNSET_32 = 0xFFFFFFFE
_UNSET_16 = (0xFFFE, 0xFFFF)
_SHARES_FORCED = 0x8000


class Wire(Struct, gc=False):
    pass


class NoVal(Wire):
    set: bool
    infinite: bool = False
    number: int = 0


Number = int | NoVal | None
Words = str | list[str]


def _value(number: Number) -> int | None:
    if isinstance(number, NoVal):
        return number.number if number.set and not number.infinite else None
    return number


def _limit(number: Number) -> int | None:
    value = _value(number)
    return value if value is not None and 0 <= value < _UNSET_32 else None


def _minutes(number: Number) -> int | None:
    minutes = _limit(number)
    return None if minutes is None else minutes * 60


def _required(number: Number, field: str) -> int:
    value = _value(number)
    if value is None:
        raise ValueError(f"`{field}` has no value")
    return value


def _list(words: Words | None) -> list[str]:
    return [words] if isinstance(words, str) else words or []


class Signal(Wire):
    id: Number = None


class ExitCode(Wire):
    # A wait status in a NoVal up to v0.0.39, then the other two.
    number: int = 0
    return_code: Number = None
    signal: Signal | None = None


class WireJob(Wire, kw_only=True):
    job_id: int
    job_state: Words
    partition: str
    state_reason: str
    submit_time: Number
    eligible_time: Number
    start_time: Number
    end_time: Number
    tres_req_str: str | None
    node_count: Number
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
    time_minimum: Number = None
    preempt_time: Number = None
    restart_cnt: Number = None
    dependency: str | None = None
    scheduled_nodes: str | None = None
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
    memory_per_node: Number = msgspec.field(default_factory=lambda: NoVal(set=False))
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
    exit_code: int | ExitCode | None = None


def _exit_status(code: int | ExitCode | None) -> tuple[int, int]:
    if not isinstance(code, ExitCode):
        return records.wait_status(code or 0)
    if code.return_code is None:
        return records.wait_status(code.number)
    return _value(code.return_code) or 0, (code.signal and _value(code.signal.id)) or 0


def _state_name(state: Words) -> str:
    if isinstance(state, str):
        return state
    # The one word that squeue would print.
    return next((flag for flag in records.ENDING_STATES if flag in state), state[0] if state else "")


def _count(number: Number) -> int:
    """0 if it is not set."""
    value = _value(number) or 0
    return value if 0 < value < _UNSET_32 and value not in _UNSET_16 else 0


def _options(wire: WireJob, nodes: int, shows_exclusive: bool) -> Options:
    unmodelled = {
        SOCKETS: any(map(_count, (wire.tasks_per_socket, wire.cores_per_socket, wire.core_spec))),
        TOPOLOGY: wire.contiguous or _count(wire.required_switches),
        DISK: _count(wire.minimum_tmp_disk_per_node),
    }
    shared = "".join(_list(wire.shared)[:1])
    return Options(
        nodes=nodes,
        max_nodes=_count(wire.max_nodes),
        cpus=_count(wire.cpus),
        tasks=_count(wire.tasks) or 1,
        tasks_per_node=_count(wire.tasks_per_node),
        tasks_per_core=_count(wire.tasks_per_core),
        threads_per_core=_count(wire.threads_per_core),
        sockets_per_node=_count(wire.sockets_per_node),
        min_cpus=_count(wire.minimum_cpus_per_node),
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
        min_seconds=_minutes(wire.time_minimum) or 0,
        unmodelled=next((words for words, asked_for in unmodelled.items() if asked_for), ""),
        unread=() if shows_exclusive or shared else ("exclusive",),
    )


def _job(wire: WireJob, shows_exclusive: bool) -> Job:
    task, state, het_id = _limit(wire.array_task_id), _state_name(wire.job_state), _value(wire.het_job_id)
    waiting, nodes = records.JOB_STATES.get(state) == "pending", _value(wire.node_count) or 1
    tres, megabytes = (not waiting and wire.tres_alloc_str) or wire.tres_req_str or "", None
    options = _options(wire, nodes, shows_exclusive or not waiting)
    if waiting:
        options = options._replace(nodes=least_nodes(tres, options))
    if waiting and (per_cpu := _value(wire.memory_per_cpu)) is not None:
        options, megabytes = options._replace(memory_per="cpu" if per_cpu else "node"), per_cpu
    elif waiting:
        # Up to v0.0.38, --mem=0 is a null.
        megabytes = 0 if wire.memory_per_node is None else _value(wire.memory_per_node)
        options = options._replace(memory_per=None if megabytes is None else "node")
    return records.build_job(
        job_id=str(wire.job_id),
        array_id=str(_value(wire.array_job_id) or wire.job_id),
        array_tasks=wire.array_task_string or ("" if task is None else str(task)),
        component=f"{het_id}+{_value(wire.het_job_offset) or 0}" if het_id else "",
        state_name=state,
        partition=wire.partition,
        name=wire.name or "",
        user=wire.user_name or ("" if wire.user_id is None else str(wire.user_id)),
        account=wire.account or "",
        qos=wire.qos or "",
        priority=_value(wire.priority) or 0,
        submitted=_value(wire.submit_time),
        eligible=_value(wire.eligible_time),
        start=_value(wire.start_time),
        end=_value(wire.end_time),
        preempted=_value(wire.preempt_time),
        restarts=_count(wire.restart_cnt),
        time_limit_seconds=_minutes(wire.time_limit),
        tres=tres,
        megabytes=megabytes,
        options=options,
        reason=wire.state_reason,
        description=wire.state_description or "",
        dependency=wire.dependency or "",
        node_list=wire.nodes or "",
        planned_nodes=wire.scheduled_nodes or "",
        exit_status=_exit_status(wire.exit_code),
    )


class WireNode(Wire, kw_only=True):
    name: str
    state: Words
    cpus: Number
    alloc_cpus: Number
    real_memory: Number
    alloc_memory: Number
    gres: str | None
    gres_used: str | None
    state_flags: list[str] = []
    partitions: list[str] | None = None
    # From v0.0.39.
    effective_cpus: Number = None
    specialized_memory: Number = None
    cpu_load: Number = None
    features: Words | None = None
    sockets: int = 1
    cores: int = 1
    threads: int = 1
    reason: str | None = None
    reason_set_by_user: str | None = None
    reason_changed_at: Number = None


def _node(wire: WireNode) -> Node | None:
    load, kept = _limit(wire.cpu_load), _value(wire.specialized_memory)
    return records.build_node(
        name=wire.name,
        flags=frozenset(map(str.upper, _list(wire.state) + wire.state_flags)),
        partitions=wire.partitions or (),
        cpus=_required(wire.cpus, "cpus"),
        cpus_allocated=_required(wire.alloc_cpus, "alloc_cpus"),
        memory_mb=_required(wire.real_memory, "real_memory"),
        memory_allocated_mb=_required(wire.alloc_memory, "alloc_memory"),
        overhead=None if kept is None else records.Overhead(_value(wire.effective_cpus), kept),
        gres=wire.gres or "",
        gres_used=wire.gres_used or "",
        load=None if load is None else load / 100,
        features=",".join(_list(wire.features)),
        layout=(wire.sockets, wire.cores, wire.threads),
        reason=wire.reason or "",
        reason_by=wire.reason_set_by_user or "",
        reason_at=_value(wire.reason_changed_at),
    )


class Access(Wire):
    allowed: str = ""
    deny: str = ""
    assigned: str = ""


class Maximums(Wire):
    time: Number = None
    nodes: Number = None
    cpus_per_node: Number = None
    shares: int | None = None
    memory_per_cpu: Number = None


class Settings(Wire):
    """What we need of a partition's other groups of settings."""

    nodes: Number = None
    tier: Number = None
    memory_per_cpu: Number = None
    job: str | None = None


class PartitionStatus(Wire):
    state: Words = ""
    oversubscribe: str | None = None
    exclusive: Words = ""


class WirePartition(Wire, kw_only=True):
    name: str
    # Up to v0.0.38.
    state: str = ""
    max_time_limit: Number = None
    maximum_nodes_per_job: Number = None
    maximum_cpus_per_node: Number = None
    allowed_qos: str = ""
    allowed_accounts: str = ""
    allowed_groups: str = ""
    denied_accounts: str = ""
    denied_qos: str = ""
    priority_tier: Number = None
    min_nodes: Number = msgspec.field(name="min nodes per job", default=None)
    default_memory_per_cpu: Number = None
    default_memory_per_node: Number = None
    maximum_memory_per_cpu: Number = None
    maximum_memory_per_node: Number = None
    flags: list[str] = []
    # From v0.0.39, which has no state at all.
    partition: PartitionStatus | None = None
    maximums: Maximums | None = None
    minimums: Settings | None = None
    priority: Settings | None = None
    defaults: Settings | None = None
    accounts: Access | None = None
    groups: Access | None = None
    qos: str | Access = ""


def _queue(wire: WirePartition) -> Queue:
    status = wire.partition or PartitionStatus(wire.state)
    most = wire.maximums or Maximums(wire.max_time_limit, wire.maximum_nodes_per_job, wire.maximum_cpus_per_node)
    qos = Access(wire.allowed_qos, wire.denied_qos, wire.qos) if isinstance(wire.qos, str) else wire.qos
    accounts = wire.accounts or Access(wire.allowed_accounts, wire.denied_accounts)
    defaults, exclusive = wire.defaults or Settings(), "".join(_list(status.exclusive))
    memory = (wire.default_memory_per_cpu, wire.default_memory_per_node, defaults.memory_per_cpu, most.memory_per_cpu)
    restrictions = (
        *(wire.groups.allowed if wire.groups else wire.allowed_groups, qos.deny, accounts.deny, defaults.job),
        *map(_value, (*memory, wire.maximum_memory_per_cpu, wire.maximum_memory_per_node)),
        {flag.lower() for flag in wire.flags} - {"default"},
        exclusive not in ("", "NO"),
    )
    oversubscribe = records.shares_nodes(status.oversubscribe)
    if oversubscribe is None and most.shares is not None:
        oversubscribe = most.shares > 1 or bool(most.shares & _SHARES_FORCED)
    return Queue(
        name=wire.name,
        state=records.QUEUE_STATES.get("".join(_list(status.state)), "unknown"),
        max_seconds=_minutes(most.time),
        min_nodes=_count(wire.minimums.nodes if wire.minimums else wire.min_nodes),
        max_nodes=_limit(most.nodes),
        max_cpus_per_node=_limit(most.cpus_per_node),
        exclusive=exclusive == "NODE" if exclusive else most.shares == 0,
        qos=qos.assigned,
        allowed_qos=records.names(qos.allowed),
        allowed_accounts=records.names(accounts.allowed),
        restricted=any(restrictions),
        oversubscribe=oversubscribe,
        tier=_count(wire.priority.tier if wire.priority else wire.priority_tier),
    )


class WireReservation(Wire, kw_only=True):
    name: str
    start_time: Number
    end_time: Number
    node_list: str | None = None
    flags: list[str] = []
    users: str | None = None
    accounts: str | None = None


def _reservation(wire: WireReservation) -> Reservation:
    start, end = _value(wire.start_time), _value(wire.end_time)
    return records.build_reservation(
        wire.name, wire.node_list or "", start, end, wire.flags, wire.users or "", wire.accounts or ""
    )


class Statistics(Wire):
    jobs_pending: int | None = None
    jobs_running: int | None = None
    server_threads: int | None = msgspec.field(name="server_thread_count", default=None)
    agent_queue: int | None = msgspec.field(name="agent_queue_size", default=None)
    accounting_queue: int | None = msgspec.field(name="dbd_agent_queue_size", default=None)
    cycle_last_microseconds: int | None = msgspec.field(name="schedule_cycle_last", default=None)
    cycle_mean_microseconds: int | None = msgspec.field(name="schedule_cycle_mean", default=None)
    backfill_last_microseconds: int | None = msgspec.field(name="bf_cycle_last", default=None)
    backfill_mean_microseconds: int | None = msgspec.field(name="bf_cycle_mean", default=None)


class WireError(Wire):
    error: str = ""
    description: str = ""


class Envelope(Wire):
    errors: list[WireError] = []

    @property
    def error_text(self) -> str:
        words = (text for error in self.errors[:2] for text in (error.description, error.error))
        return ": ".join(dict.fromkeys(filter(None, words))) or ("an unnamed error" if self.errors else "")


@cache
def _decoder(key: str, content: Any) -> "msgspec.json.Decoder[Any]":
    fields = [("content", content | None, msgspec.field(name=key, default=None))]
    return msgspec.json.Decoder(msgspec.defstruct("Reply", fields, bases=(Envelope,)))


def _content(body: Body, key: str, content: Any) -> Any:
    reply = decode_reply(_decoder(key, content).decode, body)
    # With the controller down, some releases answer 200 and an empty list.
    if reply.errors:
        raise PollError(f"slurmrestd reports {reply.error_text}; check that slurmctld and slurmdbd are running")
    if reply.content is None:
        raise PollError(f"the reply has no {key}; check that the URL is slurmrestd's")
    return reply.content


def _reader(what: str, wire: Any, convert: Callable[[Any], RecordT]) -> Callable[[Body, Refusals], list[RecordT]]:
    def read(body: Body, refusals: Refusals) -> list[RecordT]:
        with suppress(ValueError, RecursionError):
            return refusals.convert(what, _content(body, f"{what}s", list[wire]), convert)
        # Some record is odd. Taking them one by one is slower, and saves the others.
        return refusals.convert(what, decode_each(what, _raws(body, what), wire, refusals), convert)

    return read


def _raws(body: Body, what: str) -> list[Raw]:
    try:
        raws: list[Raw] = _content(body, f"{what}s", list[Raw])
    except (ValueError, RecursionError) as error:
        raise PollError(
            f"the {what}s reply is cut short or is not slurmrestd's ({error}); check the URL and any proxy on the way"
        ) from None
    return raws


read_nodes = _reader("node", WireNode, _node)
read_partitions = _reader("partition", WirePartition, _queue)
read_reservations = _reader("reservation", WireReservation, _reservation)


def job_readers(shows_exclusive: bool) -> Iterator[Callable[[Body, Refusals], list[Job]]]:
    """One for each poll. The second is slower than the first, and the later ones decode only the jobs that changed."""
    convert, decode = partial(_job, shows_exclusive=shows_exclusive), record_decoder(WireJob)
    yield _reader("job", WireJob, convert)
    jobs = Reuse[Raw, Job]("job", lambda raw: convert(decode(raw)), key=lambda raw: hash(bytes(raw)))
    yield from repeat(lambda body, refusals: jobs.convert(_raws(body, "job"), refusals))


def read_diagnostics(body: Body, refusals: Refusals) -> dict[str, Amount]:
    figures = msgspec.structs.asdict(_content(body, "statistics", Statistics))
    return {name: checked(value, name) for name, value in figures.items() if value is not None}


def read_configuration(body: Body, refusals: Refusals) -> Configuration:
    settings = _content(body, "slurm_conf", dict[str, Raw])
    listed = {key: _list(msgspec.json.decode(settings[key], type=Words | None)) for key in KEYS if key in settings}
    return build_configuration({key: ",".join(words) for key, words in listed.items()})


class SlurmMeta(Wire):
    cluster: str = ""


class Meta(Wire):
    slurm: SlurmMeta | None = None


def read_cluster_name(body: Body) -> str:
    """Empty before v0.0.40."""
    try:
        meta = _decoder("meta", Meta).decode(body).content
    except (ValueError, RecursionError):
        return ""
    return meta.slurm.cluster if meta and meta.slurm else ""


class Ping(Wire):
    hostname: str


def read_controllers(body: Body, refusals: Refusals) -> set[str]:
    return {ping.hostname for ping in _content(body, "pings", list[Ping])}


def read_error(body: Body) -> str:
    """What the body of an error reply says, if it says anything."""
    try:
        return msgspec.json.decode(body, type=Envelope).error_text
    except (ValueError, RecursionError):
        return "authentication failure" if body[:22] == b"Authentication failure" else ""
