"""Reads, for those who ask questions, what the services have stored."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from schedwatch.alerting import ClusterRecord, DeliveryState
from schedwatch.model.codec import UnreadableError
from schedwatch.model.hashing import settings_digest
from schedwatch.model.observation import Observation
from schedwatch.model.packing import unpack
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import Snapshot
from schedwatch.state import keys
from schedwatch.state.deliveries import Receipts, count_queued, receiver_keys
from schedwatch.state.polls import LastPoll
from schedwatch.state.snapshots import Trend
from schedwatch.state.visibility import LastJudged
from schedwatch.store import Store, fetch, fetch_all, load, load_with


class StoredCluster(NamedTuple):
    """The small records of a cluster. Its observation is large, and is read apart."""

    last_poll: LastPoll | None = None
    judged: LastJudged | None = None
    record: ClusterRecord | None = None
    snapshot: Snapshot | None = None

    def current_snapshot(self, settings: SnapshotSettings) -> Snapshot | None:
        """If it is just what an analysis of the last poll with these settings would give."""
        poll, judged, _, snapshot = self
        if not (poll and judged and snapshot) or poll.error or judged.analysed_with != settings_digest(settings):
            return None
        is_of_poll = (snapshot.clock_steps, snapshot.at) == (poll.clock_steps, poll.at)
        return snapshot if is_of_poll and judged.evidence.at == snapshot.at else None


async def read_clusters(store: Store, clusters: Sequence[str]) -> list[StoredCluster]:
    keys_of = (keys.last_poll, keys.last_judged, keys.incident_record, keys.snapshot)
    wanted = [key_of(cluster) for cluster in clusters for key_of in keys_of]
    stored = iter(zip(wanted, await store.get(*wanted), strict=True))
    return [
        StoredCluster(
            load(*next(stored), LastPoll),
            load(*next(stored), LastJudged),
            load(*next(stored), ClusterRecord),
            load(*next(stored), Snapshot),
        )
        for _ in clusters
    ]


async def read_watched(store: Store, clusters: Sequence[str], now: datetime) -> dict[str, StoredCluster]:
    """Those that a watcher runs for."""
    leases, found = await store.get(*map(keys.poll_lease, clusters)), await read_clusters(store, clusters)
    return {
        cluster: stored
        for cluster, lease, stored in zip(clusters, leases, found, strict=True)
        # With ingest dead, the watchdog still writes the last poll, and the incidents that it keeps open still count.
        if (poll := stored.last_poll) and (lease or (poll.by_watchdog and abs(now - poll.written_at) < poll.fresh_for))
    }


async def read_packed(store: Store, clusters: Sequence[str]) -> dict[str, bytes | None]:
    """Each one's last good observation, for `unpack_stored`."""
    return dict(zip(clusters, await store.get(*map(keys.observation, clusters)), strict=True))


def unpack_stored(cluster: str, packed: bytes | None) -> Observation | None:
    return load_with(keys.observation(cluster), packed, unpack)


async def read_observation_in_thread(store: Store, cluster: str) -> Observation | None:
    """For a server, which has to go on answering while a large one is unpacked."""
    (packed,) = await store.get(key := keys.observation(cluster))
    return await asyncio.to_thread(load_with, key, packed, unpack)


async def read_observation_if_readable(store: Store, cluster: str) -> Observation | None:
    """For a reader that can do without it, even if a newer release wrote it."""
    (packed,) = await store.get(keys.observation(cluster))
    with suppress(UnreadableError):
        return unpack(packed) if packed else None
    return None


async def read_trend(store: Store, cluster: str) -> Trend:
    return await fetch(store, keys.trend(cluster), Trend) or Trend()


async def read_deliveries(
    store: Store, incident: str, receivers: Sequence[str]
) -> tuple[DeliveryState | None, dict[str, Receipts]]:
    """Also gives each receiver's receipts, by its name."""
    by_name = await receiver_keys(store, receivers)
    wanted = [keys.delivery_state(incident), *(keys.receipts(key, incident) for key in by_name.values())]
    state, *receipts = zip(wanted, await store.get(*wanted), strict=True)
    found = zip(by_name, (load(*each, Receipts) for each in receipts), strict=True)
    return load(*state, DeliveryState), {name: each for name, each in found if each}


async def read_queued(store: Store, receivers: Sequence[str]) -> dict[str, int]:
    return {name: await count_queued(store, key) for name, key in (await receiver_keys(store, receivers)).items()}


async def read_privacy(store: Store, clusters: Sequence[str]) -> dict[str, Privacy]:
    found = await fetch_all(store, [keys.of_source(cluster, PRIVACY) for cluster in clusters], Privacy)
    return {cluster: privacy for cluster, privacy in zip(clusters, found, strict=True) if privacy}
