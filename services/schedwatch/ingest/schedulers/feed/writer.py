"""Observations as feed lines: a full line for each cluster, then only what changes."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import astuple

from schedwatch.ingest.schedulers.feed.format import RECORDED_FIELDS, Collection, Line, Patch, RecordT, write_reason
from schedwatch.model.codec import VERSION
from schedwatch.model.observation import Observation

_COLLECTIONS: tuple[Collection, ...] = ("nodes", "queues", "jobs", "reason_logs", "earlier_exits")
_HEADER = [name for name in RECORDED_FIELDS if name not in _COLLECTIONS]


class FeedWriter:
    def __init__(self) -> None:
        self._last: dict[str, Observation] = {}

    def line(self, observation: Observation) -> bytes:
        cluster, at = observation.cluster, observation.at
        if observation.error:
            line = Line(at=at, cluster=cluster, error=observation.error, recorded={"scheduler": observation.scheduler})
        else:
            line = _changes(self._last.get(cluster), observation)
            self._last[cluster] = observation
        return msgspec.json.encode(line) + b"\n"


def _changes(last: Observation | None, now: Observation) -> Line:
    before = last or Observation(cluster=now.cluster, at=now.at, scheduler="feed")
    recorded = {name: getattr(now, name) for name in _HEADER if getattr(now, name) != getattr(before, name)}
    for name in ("reason_logs", "earlier_exits"):
        if changed := _changed(getattr(before, name), getattr(now, name)):
            recorded[name] = changed
    removed = {name: sorted(getattr(before, name).keys() - getattr(now, name).keys()) for name in _COLLECTIONS}
    return Line(
        at=now.at,
        version=0 if last else VERSION,
        cluster=now.cluster,
        full=last is None,
        nodes=_patches(before.nodes, now.nodes),
        queues=_patches(before.queues, now.queues),
        jobs=_patches(before.jobs, now.jobs),
        removed={name: keys for name, keys in removed.items() if keys},
        recorded=recorded,
    )


def _changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in now.items() if (old := before.get(key)) is not value and old != value}


def _patches(before: Mapping[str, RecordT], now: Mapping[str, RecordT]) -> list[Patch]:
    patches = []
    for key, record in _changed(before, now).items():
        if key in before:
            names = record.__struct_fields__
            values = zip(names, astuple(before[key]), astuple(record), strict=True)
            patch = {names[0]: key} | {name: new for name, old, new in values if old != new}
        else:
            patch = msgspec.to_builtins(record)
        if "reason" in patch and "id" in patch:
            del patch["reason"]
            patch["pending_reason"] = write_reason(record.reason)
        patches.append(patch)
    return patches
