"""Consumes notices, and queues each for the receivers that it concerns.

Noting that a notice was seen and queueing it are one write, so a repeat is queued once.
"""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

import msgspec
import structlog

from schedwatch.bus import NOTICES, Bus
from schedwatch.model.notice import Notice
from schedwatch.notify.courier import Courier, outbox
from schedwatch.notify.receiver import ReceiverSettings
from schedwatch.notify.routing import Story, route
from schedwatch.store import REPLAY, Change, Store
from schedwatch.store.records import load

log = structlog.get_logger()

STORIES = "story:"
MAX_QUEUED = 100_000
# A finished story is kept until the bus can no longer repeat any of its notices.
_KEEP_FINISHED = NOTICES.max_age + timedelta(days=1)


class NotifyService:
    def __init__(self, receivers: Sequence[ReceiverSettings], bus: Bus, store: Store) -> None:
        self._receivers, self._store = receivers, store
        self._couriers = {receiver.name: Courier(receiver, store) for receiver in receivers}
        bus.subscribe(NOTICES, "notify", self.handle)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for courier in self._couriers.values():
                group.create_task(courier.run())

    async def handle(self, notice: Notice) -> None:
        key = (REPLAY if notice.replayed else "") + STORIES + notice.incident
        while True:
            (stored,) = await self._store.get(key)
            story = load(key, stored, Story)
            if story and notice.ordinal <= story.latest.ordinal:
                return
            story = story or self._new_story(notice)
            story.latest = notice
            deliveries = [(name, told) for name, told in route(story, self._receivers) if await self._has_room(name)]
            change = Change(
                expect={key: stored},
                put={key: msgspec.json.encode(story)},
                lifetimes={key: _KEEP_FINISHED} if notice.kind == "resolved" else {},
                append=[(outbox(name), msgspec.json.encode(told)) for name, told in deliveries],
            )
            if await self._store.commit(change):
                break
        for name, _ in deliveries:
            self._couriers[name].wake()

    def _new_story(self, notice: Notice) -> Story:
        story = Story(notice)
        if notice.kind == "resolved":
            # The story was lost. A needless resolve does less harm than an incident left open.
            story.latest = msgspec.structs.replace(notice, kind="opened")
            route(story, self._receivers)
        return story

    async def _has_room(self, receiver: str) -> bool:
        if await self._store.length(outbox(receiver)) < MAX_QUEUED:
            return True
        log.error("the queue is full, so a notice is dropped", receiver=receiver, limit=MAX_QUEUED)
        return False
