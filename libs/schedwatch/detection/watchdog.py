"""Notices clusters that nobody polls, or whose polls never reach detect. Either leads to `no_data`.

It also closes the incidents of a cluster that has left the configuration. Its own waits are on the monotonic clock.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
import structlog

from schedwatch.alerting.judge import ClusterRecord
from schedwatch.analysis.visibility import NOT_JUDGED
from schedwatch.bus import OBSERVATIONS, Bus
from schedwatch.detection.detector import Detector
from schedwatch.model.errors import OutageError
from schedwatch.model.observation import Observation
from schedwatch.model.snapshot import Snapshot
from schedwatch.state import polls
from schedwatch.state import snapshots as ledger
from schedwatch.state.incidents import RECORDS, SELF_RECORD, record_key
from schedwatch.state.visibility import LastJudged, judged_key, visibility_now
from schedwatch.store import REPLAY_MARK, Change, Store
from schedwatch.store.records import fetch, load
from schedwatch.telemetry.loops import forever

log = structlog.get_logger()

# Long enough for the bus to hand a dead replica's message to another, and for that one to catch up.
_CATCH_UP = timedelta(seconds=12)
_NOT_POLLED = "no poll has come from schedwatch's ingest service; check that it is running"


@dataclass(frozen=True)
class Pace:
    poll: timedelta
    timeout: timedelta
    # No cluster is configured, and this one is a guess: it is expected only once it has been polled.
    assumed: bool = False


class _Stopwatch:
    """How long a value has stayed the same, by cluster."""

    def __init__(self) -> None:
        self._since: dict[str, tuple[object, float]] = {}

    def unchanged_for(self, cluster: str, value: object) -> timedelta:
        if cluster not in self._since or self._since[cluster][0] != value:
            self._since[cluster] = value, time.monotonic()
        return timedelta(seconds=time.monotonic() - self._since[cluster][1])


class Watchdog:
    def __init__(self, clusters: Mapping[str, Pace], bus: Bus, store: Store, detect: Detector) -> None:
        self._clusters, self._bus, self._store, self._detect = clusters, bus, store, detect
        shortest = min((pace.poll.total_seconds() for pace in clusters.values()), default=30)
        self._rest = min(max(shortest / 2, 0.1), 5)
        self._polled, self._judged = _Stopwatch(), _Stopwatch()

    async def run(self) -> None:
        await asyncio.gather(forever("watchdog", self._find_silent), forever("retire", self._find_removed))

    async def _find_silent(self) -> float:
        try:
            if not self._bus.connected:
                raise OutageError("NATS: not connected")
            keys = [key_of(cluster) for cluster in self._clusters for key_of in (polls.last_poll_key, judged_key)]
            stored = iter(zip(keys, await self._store.get(*keys), strict=True))
            for cluster, pace in self._clusters.items():
                last_poll_key, stored_stamp = next(stored)
                stamp, judged = load(last_poll_key, stored_stamp, polls.LastPoll), load(*next(stored), LastJudged)
                await self._check_polled(cluster, pace, stamp, stored_stamp)
                if stamp:
                    await self._check_judged(cluster, stamp, judged)
        except OutageError:
            # The other services have been held up too, and get their full time again.
            self._polled, self._judged = _Stopwatch(), _Stopwatch()
            raise
        return self._rest

    async def _check_polled(self, cluster: str, pace: Pace, stamp: polls.LastPoll | None, stored: bytes | None) -> None:
        key, interval = polls.last_poll_key(cluster), max(stamp.interval if stamp else pace.poll, pace.poll)
        allowed = (1 if stamp and stamp.by_watchdog else polls.MISSED_POLLS) * interval
        overdue = self._polled.unchanged_for(cluster, stored) - allowed
        ever_polled = stamp is not None and stamp.ever_polled
        if overdue < timedelta() or (pace.assumed and not ever_polled):
            return
        expect = {key: stored} if ever_polled else {key: stored, REPLAY_MARK: None}
        # A lease means a poll under way, unless it has outlasted any poll: then ingest is stuck or crashing.
        if overdue < pace.timeout:
            expect[polls.lease_key(cluster)] = None
        now = datetime.now(UTC)
        clock_steps, at = polls.next_position(stamp, now)
        silent = polls.LastPoll(
            at=at,
            clock_steps=clock_steps,
            written_at=now,
            interval_seconds=interval.total_seconds(),
            error=_NOT_POLLED,
            by_watchdog=True,
            ever_polled=ever_polled,
        )
        if await self._store.commit(Change(expect=expect, put={key: (written := msgspec.json.encode(silent))})):
            self._polled.unchanged_for(cluster, written)
            await self._bus.publish(
                OBSERVATIONS, Observation(cluster=cluster, at=at, clock_steps=clock_steps, error=_NOT_POLLED)
            )

    async def _check_judged(self, cluster: str, stamp: polls.LastPoll, judged: LastJudged | None) -> None:
        """The failure goes straight to detect, since the usual way is what has failed."""
        given_up = judged is not None and judged.evidence.error == NOT_JUDGED
        stale = visibility_now(stamp, judged, datetime.now(UTC)).cause == "stale"
        behind = stale and (judged is None or judged.evidence.at != stamp.at)
        waited = self._judged.unchanged_for(cluster, (behind, given_up))
        if behind and waited >= (stamp.interval / 2 if given_up else stamp.interval + _CATCH_UP):
            if not given_up:
                log.error("polls do not reach detect", cluster=cluster)
            record = await fetch(self._store, record_key(cluster), ClusterRecord) or ClusterRecord()
            failed = Snapshot(cluster=cluster, at=stamp.at, clock_steps=stamp.clock_steps, error=NOT_JUDGED)
            await self._detect.handle(failed, judged.evidence.at if judged else record.at)

    async def _find_removed(self) -> float:
        stored = {
            key.removeprefix(prefix) for prefix in (polls.LAST_POLLS, RECORDS) for key in await self._store.keys(prefix)
        }
        waiting = False
        for cluster in sorted(stored - {*self._clusters, SELF_RECORD.removeprefix(RECORDS)}):
            stamp, lease = await self._store.get(polls.last_poll_key(cluster), polls.lease_key(cluster))
            record = await fetch(self._store, record_key(cluster), ClusterRecord)
            # While some ingest still polls it, it is our own configuration that may be out of date.
            if lease:
                waiting = True
            elif stamp or (record and (record.unsent or not record.retired)):
                await self._detect.retire(cluster, datetime.now(UTC))
                kept = (polls.last_poll_key, polls.observation_key, judged_key, ledger.snapshot_key, ledger.trend_key)
                delete = [key_of(cluster) for key_of in kept]
                await self._store.commit(Change(expect={polls.last_poll_key(cluster): stamp}, delete=delete))
        return self._rest if waiting else 60
