"""Notices clusters that nobody polls.

For one that is configured it publishes a failed observation, which goes the usual way to `no_data`.
One that has left the configuration is handed to detect to close.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from schedwatch.bus import OBSERVATIONS, Bus
from schedwatch.detect import ledger
from schedwatch.detect.service import DetectService
from schedwatch.model.observation import Observation
from schedwatch.store import REPLAY_MARK, Change, Store, polls
from schedwatch.store.records import load
from schedwatch.telemetry.loops import forever

_MISSED_POLLS = 3
_SILENCE = "no poll has come from schedwatch's ingest service; check that it is running"


@dataclass(frozen=True)
class Pace:
    poll: timedelta
    timeout: timedelta
    # No cluster is configured, and this one is a guess: it is expected only once it has been polled.
    assumed: bool = False


class Watchdog:
    def __init__(self, clusters: Mapping[str, Pace], bus: Bus, store: Store, detect: DetectService) -> None:
        self._clusters, self._bus, self._store, self._detect = clusters, bus, store, detect
        shortest = min((pace.poll.total_seconds() for pace in clusters.values()), default=30)
        self._rest = min(max(shortest / 2, 0.1), 5)
        self._started = datetime.now(UTC)

    async def run(self) -> None:
        self._started = datetime.now(UTC)
        await asyncio.gather(forever("watchdog", self._find_silent), forever("retire", self._find_removed))

    async def _find_silent(self) -> float:
        stamps = await self._store.get(*map(polls.stamp_key, self._clusters))
        for (cluster, pace), stored in zip(self._clusters.items(), stamps, strict=True):
            await self._check(cluster, pace, stored)
        return self._rest

    async def _check(self, cluster: str, pace: Pace, stored: bytes | None) -> None:
        key, now = polls.stamp_key(cluster), datetime.now(UTC)
        stamp = load(key, stored, polls.Stamp)
        interval = stamp.interval if stamp else pace.poll
        # After our own start, ingest gets the same grace as after a poll.
        due = self._started + _MISSED_POLLS * interval
        if stamp:
            due = max(due, stamp.written_at + (1 if stamp.by_watchdog else _MISSED_POLLS) * interval)
        ever_polled = stamp is not None and stamp.ever_polled
        if now < due or (pace.assumed and not ever_polled):
            return
        expect = {key: stored} if ever_polled else {key: stored, REPLAY_MARK: None}
        # A lease means a poll under way, unless it has outlasted any poll: then ingest is stuck or crashing.
        if now < due + pace.timeout:
            expect[polls.lease_key(cluster)] = None
        at = polls.next_instant(stamp, now)
        silent = polls.Stamp(
            at=at,
            written_at=now,
            interval_seconds=interval.total_seconds(),
            error=_SILENCE,
            by_watchdog=True,
            ever_polled=ever_polled,
        )
        if await self._store.commit(Change(expect=expect, put={key: msgspec.json.encode(silent)})):
            await self._bus.publish(OBSERVATIONS, Observation(cluster=cluster, at=at, error=_SILENCE))

    async def _find_removed(self) -> float:
        waiting = False
        for key in await self._store.keys(polls.STAMPS):
            cluster = key.removeprefix(polls.STAMPS)
            if cluster in self._clusters:
                continue
            stored, lease = await self._store.get(key, polls.lease_key(cluster))
            # While some ingest still polls it, it is our own configuration that may be out of date.
            if lease:
                waiting = True
                continue
            await self._detect.retire(cluster, polls.next_instant(load(key, stored, polls.Stamp), datetime.now(UTC)))
            kept = (polls.observation_key(cluster), ledger.snapshot_key(cluster), ledger.trend_key(cluster))
            await self._store.commit(Change(expect={key: stored}, delete=[key, *kept]))
        return self._rest if waiting else 60
