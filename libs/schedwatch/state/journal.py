"""Checks the store against what the bus has kept.

The store itself notes how far that check has come. So a store that is restored or emptied forgets exactly the
stretch that has to be checked again.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from schedwatch.bus import Bus, EventT, Topic
from schedwatch.state import keys
from schedwatch.store import Change, Store


@asynccontextmanager
async def unchecked(bus: Bus, store: Store, topic: Topic[EventT]) -> AsyncIterator[list[EventT]]:
    """Gives the events that are yet to be checked. They count as checked once the block has ended without error."""
    key = keys.checked(topic.name)
    (stored,) = await store.get(key)
    before = int(stored or 0)
    events, position = await bus.read_after(topic, before)
    yield events
    if position != before:
        await store.commit(Change(expect={key: stored}, put={key: b"%d" % position}))
