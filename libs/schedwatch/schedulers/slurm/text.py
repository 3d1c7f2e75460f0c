"""Parses what squeue, sinfo, scontrol and sdiag print."""

import re
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model.observation import Job, Node, Queue, Reservation
from schedwatch.model.records import Amount
from schedwatch.schedulers.records import Refusals, checked
from schedwatch.schedulers.slurm import records
from schedwatch.schedulers.slurm.tres import ABSENT, parse_needs, parse_request

FIELD_END = "\x1f"
# Fields that users type come last, where a stray separator cannot shift the others.
JOB_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "Partition", "UserName", "PriorityLong"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit", "NumNodes", "NumTasks", "Sockets"),
    *("MinCPUs", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
    *("OverSubscribe", "ReqNodes", "NodeList", "exit_code", "Reason", "Reservation", "Feature", "QOS"),
    *("Account", "Name"),
)
NODE_FIELDS = (
    *("Partition", "NodeList", "StateComplete", "CPUsState", "Memory", "AllocMem", "CPUsLoad", "Gres"),
    *("GresUsed", "Sockets", "Cores", "Threads", "User", "TimeStamp", "Features", "Reason"),
)

_NO_TIME = frozenset({"N/A", "NONE", "None", "Unknown", ""})
_NO_LIMIT = frozenset({"UNLIMITED", "INFINITE", "NOT_SET", "INVALID", "Partition_Limit", "NONE", ""})
_ELAPSED = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
_SETTING = re.compile(r"(?:^| )(\w+)=(\S*)")
_DIAGNOSTICS = {
    "server_threads": r"^Server thread count: +(\d+)",
    "agent_queue": r"^Agent queue size: +(\d+)",
    "accounting_queue": r"^DBD Agent queue size: +(\d+)",
    "cycle_last_microseconds": r"^Main schedule.*\n\s*Last cycle: +(\d+)",
    "cycle_mean_microseconds": r"^Main schedule.*(?:\n\t.*)*?\n\tMean cycle: +(\d+)",
    "backfill_last_microseconds": r"^Backfilling stats.*(?:\n\t.*)*?\n\tLast cycle: +(\d+)",
    "backfill_mean_microseconds": r"^Backfilling stats.*(?:\n\t.*)*?\n\tMean cycle: +(\d+)",
}


def _whole(text: str, field: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{field} is {text[:40]!r}, not a number") from None


def _epoch(text: str, field: str) -> int | None:
    return None if text in _NO_TIME else _whole(text, field)


def _given(text: str) -> str:
    return "" if text in ABSENT else text


@lru_cache(maxsize=4096)
def parse_time_limit(text: str) -> int | None:
    if text in _NO_LIMIT:
        return None
    match = _ELAPSED.fullmatch(text)
    if not match:
        raise ValueError(f"the time limit is {text[:40]!r}, not a duration")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return checked(((days * 24 + hours) * 60 + minutes) * 60 + seconds, "the time limit", most=2**40)


@lru_cache(maxsize=1024)
def parse_exit_status(text: str) -> tuple[int, int]:
    """`3:0` on new releases, a wait status on old ones."""
    code, colon, signal = text.partition(":")
    if colon:
        return _whole(code, "exit_code"), _whole(signal, "exit_code")
    return records.wait_status(_whole(code or "0", "exit_code"))


def _split(line: bytes, fields: int) -> list[str]:
    values = line.decode(errors="replace").split(FIELD_END, fields - 1)
    if len(values) != fields:
        raise ValueError(f"it has {len(values)} fields, not {fields}")
    return values


def parse_job(line: bytes) -> Job:
    (
        job_id, array_id, array_tasks, het_id, state, partition, user, priority,
        submitted, eligible, start, end, time_limit, node_count, tasks, sockets,
        min_cpus, tres, per_job, per_node, per_socket, per_task,
        oversubscribe, required, node_list, exit_code, reason, reservation, constraint, qos,
        account, name,
    ) = _split(line, len(JOB_FIELDS))  # fmt: skip
    nodes = max(1, _whole(node_count, "NumNodes"))
    exclusive, heterogeneous = oversubscribe in ("NO", "USER", "MCS", "TOPO"), het_id not in ("N/A", "0")
    required, constraint, reservation = _given(required), _given(constraint), _given(reservation)
    return records.build_job(
        job_id=job_id,
        array_id=array_id,
        array_tasks=_given(array_tasks),
        state_name=state,
        partition=partition,
        name=name,
        user=user,
        account=_given(account),
        qos=_given(qos),
        priority=_whole(priority, "PriorityLong"),
        submitted=_epoch(submitted, "SubmitTime"),
        eligible=_epoch(eligible, "EligibleTime"),
        start=_epoch(start, "StartTime"),
        end=_epoch(end, "EndTime"),
        time_limit_seconds=parse_time_limit(time_limit),
        request=parse_request(tres, per_job, per_node, per_socket, per_task, nodes, _count(sockets), _count(tasks)),
        needs=parse_needs(
            nodes, _count(min_cpus), per_node, exclusive, required, "", constraint, reservation, heterogeneous
        ),
        reason=reason,
        description="",
        node_list=_given(node_list),
        exit_status=parse_exit_status(exit_code),
    )


@lru_cache(maxsize=4096)
def _count(text: str) -> int:
    """A count that a job may leave unset. squeue abbreviates large ones, as `2K`."""
    if text in ("*", "N/A", "0", ""):
        return 1
    return _whole(text[:-1], "a count") * 1024 if text.endswith("K") else _whole(text, "a count")


def group_node_lines(lines: list[bytes]) -> list[tuple[bytes, ...]]:
    """sinfo prints a node once per partition. Gives each node's line, then its partitions."""
    nodes: dict[bytes, tuple[bytes, ...]] = {}
    end = FIELD_END.encode()
    for line in lines:
        partition, _, rest = line.partition(end)
        name = rest[: rest.find(end)]
        nodes[name] = (*nodes[name], partition) if name in nodes else (rest, partition)
    return list(nodes.values())


def parse_node(grouped: tuple[bytes, ...]) -> Node | None:
    (
        name, state, cpus, memory, memory_allocated, load, gres,
        gres_used, sockets, cores, threads, user, stamp, features, reason,
    ) = _split(grouped[0], len(NODE_FIELDS) - 1)  # fmt: skip
    allocated, *_, total = cpus.split("/")
    return records.build_node(
        name=name,
        flags=frozenset(state.upper().split("+")),
        partitions=[partition.decode(errors="replace").removesuffix("*") for partition in grouped[1:]],
        cpus=_whole(total, "CPUsState"),
        cpus_allocated=_whole(allocated, "CPUsState"),
        memory_mb=_whole(memory, "Memory"),
        memory_allocated_mb=_whole(memory_allocated, "AllocMem"),
        gres=gres,
        gres_used=gres_used,
        load=None if load in ABSENT else float(load),
        features=features,
        layout=(_whole(sockets, "Sockets"), _whole(cores, "Cores"), _whole(threads, "Threads")),
        reason="" if reason == "none" else reason,
        reason_by="" if user == "Unknown" else user,
        reason_at=_epoch(stamp, "TimeStamp"),
    )


def _settings(text: str, first_key: str) -> list[dict[str, str]]:
    lines = (line for line in text.split("\n") if line.startswith(f"{first_key}="))
    # Reversed, so that a comment at the end of the line cannot override a real key.
    return [dict(reversed(_SETTING.findall(line))) for line in lines]


def _limit(text: str, field: str) -> int | None:
    return None if text in _NO_LIMIT else checked(_whole(text, field), field)


def _queue(found: dict[str, str]) -> Queue:
    return Queue(
        name=found["PartitionName"],
        state=records.QUEUE_STATES.get(found.get("State", ""), "unknown"),
        max_seconds=parse_time_limit(found.get("MaxTime", "")),
        max_nodes=_limit(found.get("MaxNodes", ""), "MaxNodes"),
        max_cpus_per_node=_limit(found.get("MaxCPUsPerNode", ""), "MaxCPUsPerNode"),
        qos=_given(found.get("QoS", "")),
        allowed_qos=records.names(found.get("AllowQos", "")),
        allowed_accounts=records.names(found.get("AllowAccounts", "")),
        oversubscribe=records.shares_nodes(found.get("OverSubscribe")),
    )


def _reservation(found: dict[str, str]) -> Reservation:
    start, end = (_epoch(found.get(field, ""), field) for field in ("StartTime", "EndTime"))
    nodes, flags = _given(found.get("Nodes", "")), found.get("Flags", "").split(",")
    return records.build_reservation(found["ReservationName"], nodes, start, end, flags)


def parse_partitions(text: str, refusals: Refusals) -> list[Queue]:
    return refusals.convert("partition", _settings(text, "PartitionName"), _queue)


def parse_reservations(text: str, refusals: Refusals) -> list[Reservation]:
    return refusals.convert("reservation", _settings(text, "ReservationName"), _reservation)


def parse_diagnostics(text: str, refusals: Refusals) -> dict[str, Amount]:
    matches = {name: re.search(pattern, text, re.MULTILINE) for name, pattern in _DIAGNOSTICS.items()}
    return {name: checked(int(match[1]), name) for name, match in matches.items() if match}


class Configuration(NamedTuple):
    """What we need of `scontrol show config`."""

    cluster: str
    controllers: frozenset[str]
    hides_jobs: bool


def parse_configuration(text: str) -> Configuration:
    def values(key: str) -> list[str]:
        return [value.strip() for value in re.findall(rf"^{key} *=(.*)", text, re.MULTILINE)]

    return Configuration(
        cluster="".join(values("ClusterName")[:1]),
        controllers=frozenset(host.partition("(")[0] for host in values(r"SlurmctldHost\[\d+\]")),
        hides_jobs=any(re.search(r"\bjobs\b", value, re.IGNORECASE) for value in values("PrivateData")),
    )
