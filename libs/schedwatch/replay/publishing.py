"""Publishes a recording on the bus, as ingest would have."""

import asyncio
import math
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import structlog
from msgspec.structs import replace

from schedwatch.bus import NOTICES, OBSERVATIONS, SNAPSHOTS, Topic
from schedwatch.model.observation import Observation
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import RecordedLine

if TYPE_CHECKING:
    # Slow to import, and a backtest needs no bus.
    from schedwatch.bus.jetstream import JetStreamBus

log = structlog.get_logger()

# Streams drop their oldest messages when full, so the replay must stay only a little ahead of the services.
_AHEAD_MESSAGES, _AHEAD_BYTES = 200, 32 * 2**20
_CONSUMERS = {OBSERVATIONS.name: "snapshot", SNAPSHOTS.name: "detect", NOTICES.name: "notify"}


class ReplayClock:
    """The time played so far. Each cluster may have its own clock, and one that was set back counts as new."""

    def __init__(self) -> None:
        self._played = timedelta()
        self._starts: dict[tuple[str, int], datetime] = {}

    def advance_to(self, observation: Observation) -> timedelta:
        start = self._starts.setdefault((observation.cluster, observation.clock_steps), observation.at - self._played)
        self._played = max(self._played, observation.at - start)
        return self._played


async def wait_for_earlier_replay(bus: "JetStreamBus") -> None:
    """What it has left on the bus would otherwise land in the new one's state."""
    await _catch_up(bus, 0, OBSERVATIONS, SNAPSHOTS, NOTICES)


async def _catch_up(bus: "JetStreamBus", allowed: int, *topics: Topic[Any]) -> None:
    complain_at = time.monotonic() + 10
    while (backlog := await _backlog(bus, topics)) > allowed:
        if time.monotonic() > complain_at:
            complain_at = math.inf
            log.warning("waiting for the snapshot, detect and notify services", messages=backlog)
        await asyncio.sleep(0.02)


async def _backlog(bus: "JetStreamBus", topics: tuple[Topic[Any], ...]) -> int:
    """The history keeps nothing of a replay, and may not be running."""
    return sum([await bus.backlog(topic, group=_CONSUMERS[topic.name]) for topic in topics])


async def publish_recording(
    bus: "JetStreamBus", lines: Iterator[RecordedLine], pipeline: Pipeline, speed: float
) -> int:
    """Returns how many observations it published."""
    started, clock = time.monotonic(), ReplayClock()
    published = unchecked = unchecked_bytes = 0
    for line in lines:
        observation = replace(pipeline.add_job_history(line.observation), replayed=True)
        await asyncio.sleep(clock.advance_to(observation).total_seconds() / speed - (time.monotonic() - started))
        encoded = OBSERVATIONS.encode(observation)
        await bus.publish(OBSERVATIONS, observation, encoded)
        published, unchecked, unchecked_bytes = published + 1, unchecked + 1, unchecked_bytes + len(encoded)
        if unchecked >= _AHEAD_MESSAGES or unchecked_bytes >= _AHEAD_BYTES:
            await _catch_up(bus, unchecked // 2, OBSERVATIONS, SNAPSHOTS)
            unchecked = unchecked_bytes = 0
    return published
