"""Consumes observations, analyses each, and publishes its snapshot. What it keeps only saves work."""

import asyncio
import time
from functools import partial

import structlog
from msgspec.structs import replace

from schedwatch.analysis import Snapshots, build_snapshot
from schedwatch.bus import OBSERVATIONS, SNAPSHOTS
from schedwatch.model.observation import Observation
from schedwatch.runtime.process import Process

log = structlog.get_logger()

# From this many records on, the analysis takes long enough to hold up heartbeats and other clusters.
_LARGE = 10_000
# After this, another replica has taken the cluster over, or it is gone.
_KEEP_SECONDS = 600


def start(process: Process) -> None:
    # By cluster, the one that was used longest ago first, and when.
    kept: dict[tuple[str, bool], tuple[Snapshots, float]] = {}

    async def handle(observation: Observation) -> None:
        # Taken out while it is in use, in case a second observation of its cluster comes meanwhile.
        snapshots, _ = kept.pop(key := (observation.cluster, observation.replayed), None) or (Snapshots(), 0)
        settings = process.config.rules_of(observation.cluster).snapshot
        analyse = partial(snapshots.of, observation, settings, tally=process.config.history.enabled)
        try:
            if len(observation.jobs) + len(observation.nodes) >= _LARGE:
                snapshot = await asyncio.to_thread(analyse)
            else:
                snapshot = analyse()
        except Exception as error:
            # A fault of ours must show as no_data, not as silence.
            log.exception("an observation cannot be analysed", cluster=observation.cluster)
            problem = f"schedwatch failed to analyse it ({type(error).__name__}); report this as a bug, with the log"
            snapshot = build_snapshot(replace(observation, error=problem), settings)
        kept[key] = snapshots, (now := time.monotonic())
        while now - kept[oldest := next(iter(kept))][1] > _KEEP_SECONDS:
            del kept[oldest]
        await process.bus.publish(SNAPSHOTS, snapshot)

    process.bus.subscribe(OBSERVATIONS, "snapshot", handle)
