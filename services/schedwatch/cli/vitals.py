"""How a watching process shows that it works: /readyz, the roster, and the heartbeat."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import aiohttp
import structlog

from schedwatch.bus import Bus
from schedwatch.cli.config import Config
from schedwatch.model.errors import OutageError
from schedwatch.notify.http import secret_url
from schedwatch.report.services import ESSENTIAL
from schedwatch.store import Store
from schedwatch.store.roster import Member, Roster, add_losses, read_fleet
from schedwatch.telemetry.loops import forever

log = structlog.get_logger()

_BEATS_TO_LIVE = 3


class Vitals:
    def __init__(self, config: Config, services: Collection[str], bus: Bus, store: Store) -> None:
        self._config, self._bus, self._store = config, bus, store
        self.rosters = {name: Roster(store, name) for name in services}
        self.judged_at: Callable[[], datetime | None] = lambda: None
        self._started = False
        clusters = config.select()
        # A dead ingest replica must leave the roster before its leases lapse.
        self._beat = min(
            max(min(cluster.poll for cluster in clusters) / 3, timedelta(seconds=0.6)), timedelta(seconds=10)
        )
        self._longest_lull = min(4 * cluster.poll + cluster.timeout for cluster in clusters)
        if config.site.heartbeat_url and "notify" in services:
            secret_url(config.site.heartbeat_url)

    async def not_ready(self) -> str:
        if not (self._started and self._bus.connected):
            return "waiting for NATS"
        try:
            await asyncio.wait_for(self._store.get("ready"), 2)
        except (OutageError, TimeoutError):
            return "waiting for the store"
        return ""

    async def sign_on(self) -> None:
        """Before any poll, so that a new ingest replica knows its share."""
        self._started = True
        with suppress(OutageError):
            await self._report()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(forever("roster", self._report))
                if self._config.site.heartbeat_url and "notify" in self.rosters:
                    group.create_task(forever("heartbeat", self._heartbeat))
        finally:
            await asyncio.gather(*(roster.leave() for roster in self.rosters.values()))

    async def _report(self) -> float:
        health = self._bus.health
        member = Member(datetime.now(UTC) + _BEATS_TO_LIVE * self._beat, self.judged_at(), health.dead_letters)
        for roster in self.rosters.values():
            await roster.report(member if self._bus.connected else None)
        if health.lost:
            await add_losses(self._store, health.lost)
            health.lost.clear()
        return self._beat.total_seconds()

    async def _heartbeat(self) -> float:
        """Only while every stage is there and snapshots get through, so that silence means trouble anywhere."""
        site, fleet = self._config.site, await read_fleet(self._store, ESSENTIAL)
        assert site.heartbeat_url
        recently = datetime.now(UTC) - self._longest_lull
        if not (
            all(fleet.values()) and any(member.worked_at and member.worked_at > recently for member in fleet["detect"])
        ):
            return self._beat.total_seconds()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=True) as session,
                session.get(secret_url(site.heartbeat_url), allow_redirects=False) as reply,
            ):
                problem = "" if reply.ok else f"it answered {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = type(error).__name__
        if problem:
            log.warning("the heartbeat failed", error=problem)
        return max(site.heartbeat_every.total_seconds(), 0.1)
