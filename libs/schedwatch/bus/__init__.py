"""Carries events between services. A message may come late or twice; one cluster's come in order."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Generic, Protocol, TypeVar

import msgspec

from schedwatch.model.codec import from_json
from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.model.packing import Unpacker, pack_observation
from schedwatch.model.snapshot import Snapshot

EventT = TypeVar("EventT", Observation, Snapshot, Notice)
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

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    @property
    def connected(self) -> bool: ...
