"""Consumes observations, analyses each, and publishes its snapshot. It has no state, so a repeat does no harm."""

import asyncio

import structlog
from msgspec.structs import replace

from schedwatch.analysis import build_snapshot
from schedwatch.bus import OBSERVATIONS, SNAPSHOTS
from schedwatch.model.observation import Observation
from schedwatch.runtime.process import Process

log = structlog.get_logger()

# From this many records on, the analysis takes long enough to hold up heartbeats and other clusters.
_LARGE = 10_000


def start(process: Process) -> None:
    async def handle(observation: Observation) -> None:
        settings = process.config.rules_of(observation.cluster).snapshot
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
        await process.bus.publish(SNAPSHOTS, snapshot)

    process.bus.subscribe(OBSERVATIONS, "snapshot", handle)
