"""Decodes slurmrestd's replies, v0.0.37 to v0.0.45, keeping only the fields named here.

A field without a default is one that we cannot do without: if a release drops it or changes its
type, the error names it, and it never reads as zero.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Node, Queue, Reservation
from schedwatch.model.records import Amount
from schedwatch.schedulers.records import Refusals, decode_each, decode_reply
from schedwatch.schedulers.slurm import records
from schedwatch.schedulers.slurm.configuration import KEYS, Configuration, build_configuration
from schedwatch.schedulers.slurm.diagnostics import Statistics, read_statistics
from schedwatch.schedulers.slurm.wire import (
    Number,
    Wire,
    Words,
    count_of,
    limit_of,
    list_of,
    required,
    seconds_of,
    value_of,
)
from schedwatch.schedulers.spool import Body

RecordT = TypeVar("RecordT")

_SHARES_FORCED = 0x8000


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


def read_node(wire: WireNode) -> Node | None:
    kept = value_of(wire.specialized_memory)
    return records.build_node(
        name=wire.name,
        flags=frozenset(map(str.upper, list_of(wire.state) + wire.state_flags)),
        partitions=wire.partitions or (),
        cpus=required(wire.cpus, "cpus"),
        cpus_allocated=required(wire.alloc_cpus, "alloc_cpus"),
        memory_mb=required(wire.real_memory, "real_memory"),
        memory_allocated_mb=required(wire.alloc_memory, "alloc_memory"),
        overhead=None if kept is None else records.Overhead(value_of(wire.effective_cpus), kept),
        gres=wire.gres or "",
        gres_used=wire.gres_used or "",
        features=",".join(list_of(wire.features)),
        layout=(wire.sockets, wire.cores, wire.threads),
        reason=wire.reason or "",
        reason_by=wire.reason_set_by_user or "",
        reason_at=value_of(wire.reason_changed_at),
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
    defaults, exclusive = wire.defaults or Settings(), "".join(list_of(status.exclusive))
    memory = (wire.default_memory_per_cpu, wire.default_memory_per_node, defaults.memory_per_cpu, most.memory_per_cpu)
    restrictions = (
        *(wire.groups.allowed if wire.groups else wire.allowed_groups, qos.deny, accounts.deny, defaults.job),
        *map(value_of, (*memory, wire.maximum_memory_per_cpu, wire.maximum_memory_per_node)),
        {flag.lower() for flag in wire.flags} - {"default"},
        exclusive not in ("", "NO"),
    )
    oversubscribe = records.shares_nodes(status.oversubscribe)
    if oversubscribe is None and most.shares is not None:
        oversubscribe = most.shares > 1 or bool(most.shares & _SHARES_FORCED)
    return Queue(
        name=wire.name,
        state=records.QUEUE_STATES.get("".join(list_of(status.state)), "unknown"),
        refuses_jobs=list_of(status.state) == ["INACTIVE"],
        max_seconds=seconds_of(most.time),
        min_nodes=count_of(wire.minimums.nodes if wire.minimums else wire.min_nodes),
        max_nodes=limit_of(most.nodes),
        max_cpus_per_node=limit_of(most.cpus_per_node),
        exclusive=exclusive == "NODE" if exclusive else most.shares == 0,
        qos=qos.assigned,
        allowed_qos=records.names(qos.allowed),
        allowed_accounts=records.names(accounts.allowed),
        restricted=any(restrictions),
        oversubscribe=oversubscribe,
        tier=count_of(wire.priority.tier if wire.priority else wire.priority_tier),
    )


class WireReservation(Wire, kw_only=True):
    name: str
    start_time: Number
    end_time: Number
    node_list: str | None = None
    flags: list[str] = []
    users: str | None = None
    accounts: str | None = None
    tres: str | None = None


def _reservation(wire: WireReservation) -> Reservation:
    start, end = value_of(wire.start_time), value_of(wire.end_time)
    return records.build_reservation(
        wire.name, wire.node_list or "", start, end, wire.flags, wire.users or "", wire.accounts or "", wire.tres or ""
    )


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
        return refusals.convert(what, decode_each(what, raw_records(body, what), wire, refusals), convert)

    return read


def raw_records(body: Body, what: str) -> list[Raw]:
    try:
        raws: list[Raw] = _content(body, f"{what}s", list[Raw])
    except (ValueError, RecursionError) as error:
        raise PollError(
            f"the {what}s reply is cut short or is not slurmrestd's ({error}); check the URL and any proxy on the way"
        ) from None
    return raws


read_partitions = _reader("partition", WirePartition, _queue)
read_reservations = _reader("reservation", WireReservation, _reservation)


def read_diagnostics(body: Body, refusals: Refusals) -> dict[str, Amount]:
    return read_statistics(_content(body, "statistics", Statistics))


def read_configuration(body: Body, refusals: Refusals) -> Configuration:
    settings = _content(body, "slurm_conf", dict[str, Raw])
    given = {key: msgspec.json.decode(settings[key], type=Words | Number) for key in KEYS if key in settings}
    return build_configuration({key: _as_text(setting) for key, setting in given.items()})


def _as_text(setting: Words | Number) -> str:
    return ",".join(list_of(setting)) if isinstance(setting, str | tuple) else str(value_of(setting) or "")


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
