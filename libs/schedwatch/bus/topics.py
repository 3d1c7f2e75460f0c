"""The kinds of event on the bus."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Generic, TypeVar

import msgspec

from schedwatch.model.codec import UnreadableError, from_json
from schedwatch.model.delivery import DeliveryEvent
from schedwatch.model.judged import Judged
from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.model.packing import Unpacker, pack_observation
from schedwatch.model.snapshot import Snapshot

EventT = TypeVar("EventT", Observation, Snapshot, Notice, DeliveryEvent, Judged)


@dataclass(frozen=True)
class Topic(Generic[EventT]):
    """One kind of event: how it is encoded, and how long it is kept."""

    name: str
    encode: Callable[[EventT], bytes]
    decode: Callable[[bytes], EventT]
    # A bus that retains messages drops the oldest past either bound.
    max_age: timedelta
    max_bytes: int
    # Only a service that consumes it makes its stream, and a publisher does not wait to learn whether there is one.
    optional: bool = False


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
JUDGEMENTS: Topic[Judged] = Topic(
    "judgements", msgspec.json.encode, partial(from_json, kind=Judged), OBSERVATIONS.max_age, 64 * 2**20, optional=True
)


def decode_all(topic: Topic[EventT], bodies: Iterable[bytes]) -> list[EventT]:
    """Those that can be read. A service that consumes the topic has reported the others."""
    events = []
    for body in bodies:
        with suppress(UnreadableError):
            events.append(topic.decode(body))
    return events
