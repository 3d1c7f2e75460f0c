"""Consumes notices, and queues each for the receivers that it concerns.

Noting that a notice was seen and queueing it are one write, so a repeat is queued once.
"""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import structlog

from schedwatch.alerting.silences import Silence
from schedwatch.bus import NOTICES, Bus
from schedwatch.model.notice import Notice
from schedwatch.notify import ledger
from schedwatch.notify.courier import Courier
from schedwatch.notify.receiver import ReceiverSettings, Site
from schedwatch.notify.routing import Story, continue_story, route
from schedwatch.state import silences
from schedwatch.store import Change, Store
from schedwatch.store.records import fetch, load
from schedwatch.telemetry.loops import forever
from schedwatch.telemetry.metrics import DELIVERIES

log = structlog.get_logger()

_SILENCE_CHECK_SECONDS = 1
# Also without a change, in case a notice was held just as its silence ended.
_SWEEP_SECONDS = 60


class NotifyService:
    def __init__(self, receivers: Sequence[ReceiverSettings], site: Site, bus: Bus, store: Store) -> None:
        self._receivers, self._site, self._store = receivers, site, store
        self._couriers = {receiver.name: Courier(receiver, site, store) for receiver in receivers}
        self._silences: list[Silence] = []
        self._sweep_at = 0.0
        bus.subscribe(NOTICES, "notify", self.handle)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(forever("end silences", self._release))
            for courier in self._couriers.values():
                group.create_task(courier.run())

    async def handle(self, notice: Notice) -> None:
        await self._update(ledger.story_key(notice.incident, replayed=notice.replayed), notice)

    async def _release(self) -> float:
        in_force = silences.in_force((await self._store.get(silences.KEY))[0], datetime.now(UTC))
        if in_force != self._silences or time.monotonic() >= self._sweep_at:
            for marker in await self._store.keys(ledger.HELD):
                await self._update(marker.removeprefix(ledger.HELD), None)
            self._silences, self._sweep_at = in_force, time.monotonic() + _SWEEP_SECONDS
        return _SILENCE_CHECK_SECONDS

    async def _update(self, key: str, notice: Notice | None) -> None:
        """With no notice, sends what a silence no longer holds."""
        while True:
            stored, silenced = await self._store.get(key, silences.KEY)
            story = load(key, stored, Story)
            if notice and (story is None or notice.ordinal > story.latest.ordinal):
                story = continue_story(story, notice)
            elif notice or story is None or not story.held:
                return
            routed = route(story, self._receivers, self._site, silences.in_force(silenced, datetime.now(UTC)))
            deliveries = [(name, told) for name, told in routed if await self._has_room(name)]
            marker = ledger.HELD + key
            change = Change(
                expect={key: stored, silences.KEY: silenced},
                put={key: msgspec.json.encode(story)} | ({marker: b""} if story.held else {}),
                lifetimes={key: ledger.KEEP_FINISHED} if story.latest.kind == "resolved" else {},
                delete=[] if story.held else [marker],
                append=[(ledger.outbox(name), msgspec.json.encode(told)) for name, told in deliveries],
            )
            if await self._store.commit(change):
                break
        if notice and story.held:
            log.info("silenced", id=notice.id)
        for name, _ in deliveries:
            self._couriers[name].wake()

    async def _has_room(self, receiver: str) -> bool:
        if await self._store.length(ledger.outbox(receiver)) < ledger.MAX_QUEUED:
            return True
        DELIVERIES.labels(receiver, "dropped").inc()
        log.error("the queue is full, so a notice is dropped", receiver=receiver, limit=ledger.MAX_QUEUED)
        return False


async def resend_refused(store: Store, receiver: str) -> int:
    """Queues again what was set aside, and returns how many notices that was."""
    aside = ledger.refused_queue(receiver)
    items = await store.head(aside, ledger.MAX_REFUSED)
    refusals = [refusal for item in items if (refusal := load(aside, item, ledger.Refusal))]
    notices = [notice for refusal in refusals if (notice := load(aside, refusal.notice, Notice))]
    # An old opening must not be a receiver's last word on an incident that has moved on.
    for last in {notice.incident: notice for notice in notices}.values():
        key = ledger.story_key(last.incident, replayed=last.replayed)
        story = await fetch(store, key, Story)
        if story and last.kind != "resolved" and story.latest.ordinal > last.ordinal:
            ended = receiver not in story.told
            notices.append(msgspec.structs.replace(story.latest, kind="resolved") if ended else story.latest)
    queued = [(ledger.outbox(receiver), msgspec.json.encode(notice)) for notice in notices]
    await store.commit(Change(append=queued, remove=[(aside, item) for item in items]))
    return len(items)
