"""The bus inside one process: publishing calls the handlers."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from schedwatch.bus import BusHealth, EventT, Handler, Topic


class LocalBus:
    connected = True

    def __init__(self) -> None:
        self.health = BusHealth()
        self._handlers: dict[str, dict[str, Callable[[Any], Awaitable[None]]]] = defaultdict(dict)

    def subscribe(self, topic: Topic[EventT], group: str, handler: Handler[EventT]) -> None:
        self._handlers[topic.name][group] = handler

    async def publish(self, topic: Topic[EventT], event: EventT, encoded: bytes | None = None) -> None:
        for handler in self._handlers[topic.name].values():
            await handler(event)

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass
