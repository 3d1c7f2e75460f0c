from collections.abc import Mapping

import msgspec
from msgspec.structs import astuple

from schedwatch.feed.format import RECORDED_FIELDS, Line, Patch, write_reason
from schedwatch.feed.records import RecordT
from schedwatch.model.changes import compare
from schedwatch.model.codec import VERSION
from schedwatch.model.observation import Job, Observation
from schedwatch.model.packing import COLLECTIONS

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
            observation = observation.merged()
            line = _changes(self._last.get(cluster), observation)
            self._last[cluster] = observation
        if observation.clock_steps:
            line.recorded = {**(line.recorded or {}), "clock_steps": observation.clock_steps}
        return msgspec.json.encode(line) + b"\n"


def _changes(last: Observation | None, now: Observation) -> Line:
    before = last or Observation(cluster=now.cluster, at=now.at, scheduler="feed")
    recorded = {name: getattr(now, name) for name in _HEADER if getattr(now, name) != getattr(before, name)}
    changed, removed = {}, {}
    for name in COLLECTIONS:
        changed[name], removed[name] = compare(getattr(before, name), getattr(now, name))
    recorded |= {name: changed[name] for name in ("reason_logs", "earlier_exits") if changed[name]}
    return Line(
        at=now.at,
        version=0 if last else VERSION,
        cluster=now.cluster,
        full=last is None,
        nodes=_patches(before.nodes, changed["nodes"]),
        queues=_patches(before.queues, changed["queues"]),
        jobs=_patches(before.jobs, changed["jobs"]),
        removed={name: sorted(keys) for name, keys in removed.items() if keys},
        recorded=recorded,
    )


def _patches(before: Mapping[str, RecordT], changed: Mapping[str, RecordT]) -> list[Patch]:
    patches = []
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
        patches.append(patch)
    return patches
