"""Keeps the analyses of the clusters whose pages are open, so that a request need not wait for one."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime

from schedwatch.config import Config
from schedwatch.model.observation import Observation
from schedwatch.query.cluster import Observed
from schedwatch.state import read_observation_in_thread
from schedwatch.store import Store

# An analysis holds a whole cluster, so only those of the last few that were opened are kept.
_KEPT_ANALYSES = 4
# While a page is open, it gets the last analysis at once and the next is made behind it.
_PAGE_OPEN_SECONDS = 20


@dataclass
class _Kept:
    observed: Observed
    asked_at: float
    # The time of the observation that was the latest when it was loaded.
    loaded_for: datetime
    next: "asyncio.Task[Observed | None] | None" = None


class AnalysisCache:
    """The analyses of the last few clusters that were asked about."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._offered: dict[str, Observation] = {}
        self._kept: dict[str, _Kept] = {}
        self._loading = asyncio.Lock()

    async def offer(self, observation: Observation) -> None:
        """Where ingest runs in this process, its observations need not be read back and unpacked."""
        if not observation.error:
            self._offered[observation.cluster] = observation

    async def get(self, store: Store, cluster: str, latest: datetime) -> Observed | None:
        kept = self._kept.get(cluster)
        if kept is None or (kept.loaded_for < latest and time.monotonic() - kept.asked_at > _PAGE_OPEN_SECONDS):
            return await self._load(store, cluster, latest)
        kept.asked_at = time.monotonic()
        if kept.loaded_for < latest:
            if kept.next is None or kept.next.done():
                kept.next = asyncio.create_task(self._load(store, cluster, latest))
            # A small cluster is ready at once.
            await asyncio.wait([kept.next], timeout=0.03)
        return self._kept.get(cluster, kept).observed

    async def _load(self, store: Store, cluster: str, latest: datetime) -> Observed | None:
        async with self._loading:
            if (kept := self._kept.get(cluster)) and kept.loaded_for >= latest:
                return kept.observed
            observation = self._offered.get(cluster) or await read_observation_in_thread(store, cluster)
            if observation is None:
                return None
            observed = Observed(observation, self._config.rules_of(cluster).snapshot)
            await asyncio.to_thread(lambda: observed.analysis)
            self._kept[cluster] = _Kept(observed, time.monotonic(), latest)
            if len(self._kept) > _KEPT_ANALYSES:
                del self._kept[min(self._kept, key=lambda name: self._kept[name].asked_at)]
            return observed
