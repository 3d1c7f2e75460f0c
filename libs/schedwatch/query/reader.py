"""Reads from the store what the pages show."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from schedwatch.alerting.judge import ClusterRecord
from schedwatch.alerting.routing import DeliveryState
from schedwatch.analysis.analysis import Analysis
from schedwatch.model.observation import Observation
from schedwatch.model.packing import unpack_observation
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import Snapshot
from schedwatch.report.fleet import ClusterBrief
from schedwatch.state import deliveries as delivered
from schedwatch.state import keys, polls
from schedwatch.state import snapshots as detected
from schedwatch.state.visibility import LastJudged
from schedwatch.store import Store
from schedwatch.store.records import fetch, load, load_with

# An analysis holds a whole cluster, so only those of the last few that were opened are kept.
_KEPT_ANALYSES = 4
# While a page is open, it gets the last analysis at once and the next is made behind it.
_WATCHED_SECONDS = 20


@dataclass
class _Kept:
    analysis: Analysis
    asked_at: float
    # The time of the look that was the latest when it was loaded.
    loaded_for: datetime
    next: "asyncio.Task[Analysis | None] | None" = None


class Reader:
    def __init__(
        self,
        store: Store,
        clusters: Sequence[str],
        receivers: Sequence[str],
        settings_of: Callable[[str], SnapshotSettings],
    ) -> None:
        self.store, self.clusters, self.receivers, self._settings_of = store, clusters, receivers, settings_of
        # The demo holds its clock still.
        self.frozen_at: datetime | None = None
        self._offered: dict[str, Observation] = {}
        self._kept: dict[str, _Kept] = {}
        self._loading = asyncio.Lock()

    def now(self) -> datetime:
        return self.frozen_at or datetime.now(UTC)

    async def offer(self, observation: Observation) -> None:
        """Where ingest runs in this process, its observations need not be read back and unpacked."""
        if not observation.error:
            self._offered[observation.cluster] = observation

    async def briefs(self, clusters: Sequence[str]) -> list[ClusterBrief]:
        keys_of = (keys.last_poll, keys.last_judged, keys.incident_record, keys.snapshot)
        wanted = [key_of(cluster) for cluster in clusters for key_of in keys_of]
        stored, now = iter(zip(wanted, await self.store.get(*wanted), strict=True)), self.now()
        return [
            ClusterBrief(
                cluster,
                load(*next(stored), polls.LastPoll),
                load(*next(stored), LastJudged),
                load(*next(stored), ClusterRecord),
                load(*next(stored), Snapshot),
                now,
            )
            for cluster in clusters
        ]

    async def trend(self, cluster: str) -> detected.Trend:
        key = keys.trend(cluster)
        return await fetch(self.store, key, detected.Trend) or detected.Trend()

    async def story(self, incident: str) -> tuple[DeliveryState | None, dict[str, delivered.Receipts]]:
        """Also gives each receiver's receipts, by its name."""
        receivers = await delivered.receiver_keys(self.store, self.receivers)
        wanted = [keys.delivery_state(incident), *(keys.receipts(key, incident) for key in receivers.values())]
        state, *receipts = zip(wanted, await self.store.get(*wanted), strict=True)
        found = zip(receivers, (load(*each, delivered.Receipts) for each in receipts), strict=True)
        return load(*state, DeliveryState), {name: each for name, each in found if each}

    async def analysis(self, brief: ClusterBrief) -> Analysis | None:
        cluster, latest = brief.cluster, brief.snapshot.at if brief.snapshot else None
        if latest is None:
            return None
        kept = self._kept.get(cluster)
        if kept is None or (kept.loaded_for < latest and time.monotonic() - kept.asked_at > _WATCHED_SECONDS):
            return await self._load(cluster, latest)
        kept.asked_at = time.monotonic()
        if kept.loaded_for < latest:
            if kept.next is None or kept.next.done():
                kept.next = asyncio.create_task(self._load(cluster, latest))
            # A small cluster is ready at once.
            await asyncio.wait([kept.next], timeout=0.03)
        return self._kept.get(cluster, kept).analysis

    async def _load(self, cluster: str, latest: datetime) -> Analysis | None:
        async with self._loading:
            if (kept := self._kept.get(cluster)) and kept.loaded_for >= latest:
                return kept.analysis
            observation, key = self._offered.get(cluster), keys.observation(cluster)
            if observation is None:
                observation = await asyncio.to_thread(
                    load_with, key, (await self.store.get(key))[0], unpack_observation
                )
            if observation is None:
                return None
            analysis = await asyncio.to_thread(Analysis, observation, self._settings_of(cluster))
            self._kept[cluster] = _Kept(analysis, time.monotonic(), latest)
            if len(self._kept) > _KEPT_ANALYSES:
                del self._kept[min(self._kept, key=lambda name: self._kept[name].asked_at)]
            return analysis
