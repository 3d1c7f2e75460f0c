"""The lines of a recording, in format 2. They hold whole records, so they are read without merging or guessing."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import asdict, fields, replace

from schedwatch.model import hostlist
from schedwatch.model.changes import revised
from schedwatch.model.codec import UnreadableError, require_known
from schedwatch.model.observation import Job, Moving, Node, Observation, Queue
from schedwatch.model.packed_parts import COLLECTIONS, Collection
from schedwatch.model.records import Instant, Signed
from schedwatch.model.times import bounded

EXACT_VERSION = 2
_ON_THE_LINE = ("version", "cluster", "at", "error", "replayed", "nodes", "queues", "jobs", "moving")
RECORDED_FIELDS = [name for name in Observation.__struct_fields__ if name not in _ON_THE_LINE]
_JOB_TIMES = [name for name in Job.__struct_fields__ if name.endswith("_at")]


class Checkpoint(Struct, frozen=True):
    """What detect knew of the cluster before this line, under the rules with this digest."""

    rules: str
    record: Raw


class MovingChanges(Struct, omit_defaults=True):
    """The values of `Moving` that have changed. None takes one away."""

    priority: dict[str, Signed | None] = {}
    planned_at: dict[str, Signed | None] = {}
    planned_nodes: dict[str, str | None] = {}
    load: dict[str, float | None] = {}


class ExactLine(Struct, kw_only=True, omit_defaults=True):
    """One observation: all of it, or what has changed since the last good one."""

    version: int
    at: Instant
    cluster: str
    full: bool = False
    error: str | None = None
    nodes: list[Node] = []
    queues: list[Queue] = []
    jobs: list[Job] = []
    removed: dict[Collection, list[str]] = {}
    moving: MovingChanges | None = None
    # The observation's other fields that have changed, and `clock_steps` unless it is 0.
    recorded: dict[str, Any]
    checkpoint: Checkpoint | None = None


@cache
def _decoder() -> msgspec.json.Decoder[Any]:
    types = {each.name: each.type for each in fields(Observation)}
    recorded = msgspec.defstruct("Recorded", [(name, types[name] | UnsetType, UNSET) for name in RECORDED_FIELDS])
    return msgspec.json.Decoder(msgspec.defstruct("Line", [("recorded", recorded)], bases=(ExactLine,), kw_only=True))


def read_exact(text: bytes) -> ExactLine:
    try:
        line: ExactLine = _decoder().decode(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(str(error)) from None
    require_known(line.version, EXACT_VERSION)
    recorded: Any = line.recorded
    line.recorded = {name: value for name, value in asdict(recorded).items() if value is not UNSET}
    return line


def require_sound(line: ExactLine) -> None:
    """For a line that somebody may have edited: it checks what the types cannot."""
    recorded = line.recorded
    jobs, reservations = [*line.jobs, *recorded.get("earlier_exits", {}).values()], recorded.get("reservations") or {}
    times: set[datetime | None] = {line.at, *(node.reason_at for node in line.nodes)}
    times.update(getattr(job, name) for job in jobs for name in _JOB_TIMES)
    times.update(at for each in reservations.values() for at in (each.starts_at, each.ends_at))
    logs = recorded.get("reason_logs", {}).values()
    times.update(at for log in logs for entry in log for at in (entry.first_at, entry.last_at))
    lists = {each.nodes for each in reservations.values()} | {job.reason.nodes for job in jobs if job.reason}
    for job in jobs:
        lists.update((job.planned_nodes, job.needs.required_nodes, job.needs.allowed_nodes, job.needs.excluded_nodes))
    lists.update(filter(None, line.moving.planned_nodes.values() if line.moving else ()))
    try:
        for nodes in lists:
            hostlist.validate(nodes)
    except ValueError as error:
        raise UnreadableError(str(error)) from None
    if wrong := next((at for at in times if at and not bounded(at)), None):
        raise UnreadableError(f"it has a time in the year {wrong.year}")
    if not all(hostlist.RESERVED_CHARACTERS.isdisjoint(node.name) for node in line.nodes):
        raise UnreadableError("a node's name holds a comma or a bracket")


def failed_poll(line: ExactLine) -> Observation:
    return Observation(cluster=line.cluster, at=line.at, error=line.error, **line.recorded)


def after_lines(before: Observation | None, lines: Iterable[ExactLine]) -> Observation | None:
    """The last good observation. Several lines at once cost far less than one by one."""
    header: dict[str, Any] = {}
    changed: dict[str, dict[str, Any]] = defaultdict(dict)
    removed: dict[str, list[str]] = defaultdict(list)
    moved: dict[str, dict[str, Any]] = defaultdict(dict)
    for line in lines:
        if line.error is not None:
            continue
        if line.full or before is None:
            before = Observation(cluster=line.cluster, at=line.at)
            header, changed, removed, moved = {}, defaultdict(dict), defaultdict(list), defaultdict(dict)
        header |= {"at": line.at, "clock_steps": 0, **line.recorded}
        for name, keys in line.removed.items():
            removed[name] += keys
            for key in keys:
                changed[name].pop(key, None)
        changed["nodes"] |= {node.name: node for node in line.nodes}
        changed["queues"] |= {queue.name: queue for queue in line.queues}
        changed["jobs"] |= {job.id: job for job in line.jobs}
        for each in ("reason_logs", "earlier_exits"):
            changed[each] |= header.pop(each, {})
        for each, values in asdict(line.moving).items() if line.moving else ():
            moved[each] |= values
    if before is None or not header:
        return before
    header |= {name: revised(getattr(before, name), changed[name], removed[name]) for name in COLLECTIONS}
    columns = {name: _moved(column, moved[name]) for name, column in asdict(before.moving).items()}
    return replace(before, moving=Moving(**columns), **header)


def _moved(column: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    gone = [key for key, value in values.items() if value is None]
    for key in gone:
        del values[key]
    return revised(column, values, gone)
