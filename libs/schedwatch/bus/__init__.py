"""Carries events between services. A message may come late or twice; one cluster's come in order."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from schedwatch.model.codec import UnreadableError, from_json
from schedwatch.model.delivery import DeliveryEvent
from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.model.packing import Unpacker, pack_observation
from schedwatch.model.snapshot import Snapshot

EventT = TypeVar("EventT", Observation, Snapshot, Notice, DeliveryEvent)
Handler = Callable[[EventT], Awaitable[None]]


@dataclass(frozen=True)
class Topic(Generic[EventT]):
    name: str
    encode: Callable[[EventT], bytes]
    decode: Callable[[bytes], EventT]
    # A bus that retains messages drops the oldest past either bound.
    max_age: timedelta
    max_bytes: int


OBSERVATIONS: Topic[Observation] = Topic(
    "observations", pack_observation, Unpacker().unpack, timedelta(days=1), 256 * 2**20
)
SNAPSHOTS: Topic[Snapshot] = Topic(
    "snapshots", msgspec.json.encode, partial(from_json, kind=Snapshot), timedelta(days=1), 128 * 2**20
)
NOTICES: Topic[Notice] = Topic(
    "notices", msgspec.json.encode, partial(from_json, kind=Notice), timedelta(days=7), 64 * 2**20
)
DELIVERIES: Topic[DeliveryEvent] = Topic(
    "deliveries", msgspec.json.encode, partial(from_json, kind=DeliveryEvent), NOTICES.max_age, 16 * 2**20
)


def decode_all(topic: Topic[EventT], bodies: Iterable[bytes]) -> list[EventT]:
    """Those that can be read. A service that consumes the topic has reported the others."""
    events = []
    for body in bodies:
        with suppress(UnreadableError):
            events.append(topic.decode(body))
    return events


@dataclass
class BusHealth:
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
