from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import astuple

from schedwatch.feed.format import RECORDED_FIELDS, Line, Patch, write_reason
from schedwatch.feed.records import KEY_FIELD, RecordT
from schedwatch.model.changes import compare
from schedwatch.model.codec import VERSION
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.packed_parts import COLLECTIONS
from schedwatch.model.times import from_epoch

_HEADER = [name for name in RECORDED_FIELDS if name not in COLLECTIONS]


class FeedWriter:
    """Turns observations into feed lines: a full line for each cluster, then only what changes."""

    def __init__(self) -> None:
        self._last: dict[str, Observation] = {}

    def line(self, observation: Observation) -> bytes:
        cluster, at = observation.cluster, observation.at
        if observation.error:
            line = Line(at=at, cluster=cluster, error=observation.error, recorded={"scheduler": observation.scheduler})
        else:
            line = _changes(self._last.get(cluster), observation)
            self._last[cluster] = observation
        if observation.clock_steps:
            line.recorded = {**(line.recorded or {}), "clock_steps": observation.clock_steps}
        return msgspec.json.encode(line) + b"\n"


def _changes(last: Observation | None, now: Observation) -> Line:
    before = last or Observation(cluster=now.cluster, at=now.at, scheduler="feed")
    pairs = ((name, getattr(before, name), getattr(now, name)) for name in _HEADER)
    recorded = {name: new for name, old, new in pairs if old is not new and old != new}
    changed, removed = {}, {}
    for name in COLLECTIONS:
        changed[name], removed[name] = compare(getattr(before, name), getattr(now, name))
    recorded |= {name: changed[name] for name in ("reason_logs", "earlier_exits") if changed[name]}
    nodes, jobs = _patches(before.nodes, changed["nodes"]), _patches(before.jobs, changed["jobs"])
    _add_column(nodes, Node, now.nodes, "load", before, now)
    _add_column(jobs, Job, now.jobs, "priority", before, now)
    _add_column(jobs, Job, now.jobs, "planned_nodes", before, now)
    _add_column(jobs, Job, now.jobs, "planned_at", before, now, from_epoch)
    return Line(
        at=now.at,
        version=0 if last else VERSION,
        cluster=now.cluster,
        full=last is None,
        nodes=list(nodes.values()),
        queues=list(_patches(before.queues, changed["queues"]).values()),
        jobs=list(jobs.values()),
        removed={name: sorted(keys) for name, keys in removed.items() if keys},
        recorded=recorded,
    )


def _patches(before: Mapping[str, RecordT], changed: Mapping[str, RecordT]) -> dict[str, Patch]:
    patches = {}
    for key, record in changed.items():
        if key in before:
            names = record.__struct_fields__
            values = zip(names, astuple(before[key]), astuple(record), strict=True)
            patch = {names[0]: key} | {name: new for name, old, new in values if old != new}
        else:
            patch = msgspec.to_builtins(record)
        if "reason" in patch and isinstance(record, Job):
            del patch["reason"]
            patch["pending_reason"] = write_reason(record.reason)
        patches[key] = patch
    return patches


def _add_column(
    patches: dict[str, Patch],
    kind: type[RecordT],
    records: Mapping[str, RecordT],
    field: str,
    before: Observation,
    now: Observation,
    as_field: Callable[[Any], object] | None = None,
) -> None:
    """In a line, the fields that move are inside their records."""
    changes = compare(getattr(before.moving, field), getattr(now.moving, field))
    values = {key: as_field(value) for key, value in changes.changed.items()} if as_field else changes.changed
    back_in_record = {key: getattr(records[key], field) for key in changes.removed if key in records}
    key_field = KEY_FIELD[kind]
    for key, value in chain(values.items(), back_in_record.items()):
        if key in patches:
            patches[key][field] = value
        elif key in records:
            patches[key] = {key_field: key, field: value}
