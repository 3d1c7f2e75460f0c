from typing import Any

import msgspec

from schedwatch.feed.exact import EXACT_VERSION, RECORDED_FIELDS, Checkpoint, ExactLine, MovingChanges
from schedwatch.model.changes import compare
from schedwatch.model.observation import Moving, Observation
from schedwatch.model.packed_parts import COLLECTIONS

_HEADER = [name for name in RECORDED_FIELDS if name not in (*COLLECTIONS, "clock_steps")]
# This much is read in about 50 ms.
_FEW_BYTES = 4 * 2**20


class FeedWriter:
    """Turns observations into the lines of a recording: a full line for each cluster, then only what changes."""

    def __init__(self) -> None:
        self._last: dict[str, Observation] = {}
        self._full_bytes = self._other_bytes = 0

    @property
    def should_start_over(self) -> bool:
        """Whether its changes take longer to read than its full lines, so that a new writer should take over."""
        return self._other_bytes > max(self._full_bytes, _FEW_BYTES)

    def line(self, observation: Observation, checkpoint: Checkpoint | None = None) -> bytes:
        line = _changes(None if observation.error else self._last.get(observation.cluster), observation)
        line.checkpoint = checkpoint
        text = msgspec.json.encode(line) + b"\n"
        if not observation.error:
            self._last[observation.cluster] = observation
        if line.full:
            self._full_bytes += len(text)
        else:
            self._other_bytes += len(text)
        return text


def _changes(last: Observation | None, now: Observation) -> ExactLine:
    before = last or Observation(cluster=now.cluster, at=now.at)
    pairs = ((name, getattr(before, name), getattr(now, name)) for name in _HEADER)
    recorded = {name: new for name, old, new in pairs if old is not new and old != new}
    if now.clock_steps:
        recorded["clock_steps"] = now.clock_steps
    changed, removed = {}, {}
    for name in COLLECTIONS:
        changed[name], removed[name] = compare(getattr(before, name), getattr(now, name))
    recorded |= {name: changed[name] for name in ("reason_logs", "earlier_exits") if changed[name]}
    moved = {name: _moved(getattr(before.moving, name), getattr(now.moving, name)) for name in Moving.__struct_fields__}
    return ExactLine(
        version=EXACT_VERSION,
        at=now.at,
        cluster=now.cluster,
        full=last is None and not now.error,
        error=now.error,
        nodes=list(changed["nodes"].values()),
        queues=list(changed["queues"].values()),
        jobs=list(changed["jobs"].values()),
        removed={name: sorted(keys) for name, keys in removed.items() if keys},
        moving=MovingChanges(**moved) if any(moved.values()) else None,
        recorded=recorded,
    )


def _moved(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    changed, removed = compare(before, now)
    return changed | dict.fromkeys(removed)
