"""Consumes observations and publishes snapshots."""

import asyncio
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.bus import OBSERVATIONS, SNAPSHOTS, Bus
from schedwatch.model.observation import Observation
from schedwatch.model.settings import SnapshotSettings

log = structlog.get_logger()

# From here on, reducing takes long enough to hold up heartbeats and other clusters.
_LARGE = 10_000


class SnapshotService:
    def __init__(self, bus: Bus, settings_of: Callable[[str], SnapshotSettings]) -> None:
        self._bus, self._settings_of = bus, settings_of
        bus.subscribe(OBSERVATIONS, "snapshot", self.handle)

    async def handle(self, observation: Observation) -> None:
        settings = self._settings_of(observation.cluster)
        try:
            if len(observation.jobs) + len(observation.nodes) >= _LARGE:
                snapshot = await asyncio.to_thread(build_snapshot, observation, settings)
            else:
                snapshot = build_snapshot(observation, settings)
        except Exception as error:
            # A fault of ours must show as no_data, not as silence.
            log.exception("an observation cannot be analysed", cluster=observation.cluster)
            problem = f"schedwatch failed to analyse it ({type(error).__name__}); report this as a bug, with the log"
            snapshot = build_snapshot(replace(observation, error=problem), settings)
        await self._bus.publish(SNAPSHOTS, snapshot)
