"""What a service sees of the bus."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from schedwatch.bus.topics import EventT, Topic

Handler = Callable[[EventT], Awaitable[None]]


@dataclass
class BusHealth:
    """What the bus has failed to deliver."""

    dead_letters: int = 0
    # By topic: messages that a stream dropped before this process's service had read them. Whoever reports
    # them takes them out.
    lost: dict[str, int] = field(default_factory=dict)


class Bus(Protocol):
    health: BusHealth

    def subscribe(self, topic: Topic[EventT], group: str, handler: Handler[EventT]) -> None:
        """Before `start`. Each group gets every message, and its replicas share them.

        A handler that raises OutageError has not handled its message.
        """

    async def publish(self, topic: Topic[EventT], event: EventT, encoded: bytes | None = None) -> None:
        """Raises OutageError unless the event is safe. `encoded` spares encoding it a second time."""

    async def read_after(self, topic: Topic[EventT], position: int) -> tuple[list[EventT], int]:
        """The notices or deliveries that it has kept after a position (0 is the start), and the last position."""

    async def backlog(self, *topics: Topic[Any], group: str = "") -> int:
        """How many messages a group, or every group, has yet to finish."""

    async def connect(self) -> None:
        """Waits for as long as the server is away."""

    async def start(self) -> None:
        """Connects, and begins to call the handlers."""

    async def close(self) -> None: ...

    @property
    def connected(self) -> bool: ...
