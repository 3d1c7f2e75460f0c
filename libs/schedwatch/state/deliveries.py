"""What notify keeps in the store. The commands and the dashboard read it too.

A `receiver` here is the key of its route, unless it is called a name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from schedwatch.alerting import KnownReceiver, assign_keys
from schedwatch.model.notice import Notice
from schedwatch.state import keys
from schedwatch.state.incidents import KEEP_FINISHED, lifetime
from schedwatch.store import Store, fetch, fetch_for_update, load, save

MAX_QUEUED = 100_000
MAX_REFUSED = 1000


class Refusal(Struct, frozen=True):
    """A notice that was set aside, as it stood in the queue."""

    at: datetime
    error: str
    notice: bytes
    # The receiver asked not to be sent anything more.
    gone: bool = False
    version: int = 1


class DeliveryFailure(Struct, frozen=True):
    """Since when a receiver has taken nothing that it was sent, and the last error."""

    since: datetime
    error: str
    version: int = 1


class Receipts(Struct):
    """When a receiver took each notice of an incident, by id, and at which destination it took the last."""

    version: int = 1
    taken: dict[str, datetime] = {}
    destination: str = ""

    def taken_at(self, source: str) -> datetime | None:
        """Of a notice, or of its rewording for this receiver."""
        return next((at for name, at in self.taken.items() if f"{name}-".startswith(f"{source}-")), None)


class KnownReceivers(Struct):
    """Every receiver that has been configured, by key. One that was removed stays, in case it comes back."""

    version: int = 1
    receivers: dict[str, KnownReceiver] = {}
    # The keys of those that are configured now.
    current: list[str] = []
    removed_at: dict[str, datetime] = {}

    def comparable(self, now: datetime) -> dict[str, KnownReceiver]:
        """Once its incidents may be forgotten, a queue could hold an opening whose end nobody would send."""
        gone = (key for key, at in self.removed_at.items() if now - at > KEEP_FINISHED)
        return self.receivers | dict.fromkeys(gone, KnownReceiver("", ""))


class ReceiverStatus(Struct, frozen=True):
    """How deliveries to one receiver stand."""

    name: str
    queued: int
    trouble: DeliveryFailure | None
    refused: int
    last_refusal: str


@dataclass(frozen=True)
class StoredChannel:
    """Where a receiver's channel keeps the records that only it understands: a `receivers.ChannelState`."""

    store: Store
    receiver: str

    def key(self, name: str, notice: Notice | None = None) -> str:
        return keys.of_channel(self.receiver, name, replayed=notice is not None and notice.replayed)

    def lifetime(self, last: Notice) -> timedelta:
        return lifetime(last)


async def register_receivers(
    store: Store, receivers: list[KnownReceiver], in_use: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Returns the key for each name, and the names of the receivers that are no longer there.

    `in_use` has those that this process uses already.
    """
    while True:
        found, as_read = await fetch_for_update(store, keys.RECEIVERS, KnownReceivers)
        known, now = found or KnownReceivers(), datetime.now(UTC)
        assigned = (
            {in_use[each.name]: each for each in receivers} if in_use else assign_keys(known.comparable(now), receivers)
        )
        removed_at = {key: known.removed_at.get(key, now) for key in known.receivers if key not in assigned}
        written = KnownReceivers(1, known.receivers | assigned, sorted(assigned), removed_at)
        if await save(store, {keys.RECEIVERS: written}, as_read):
            removed = [known.receivers[key].name for key in known.current if key not in assigned]
            return {receiver.name: key for key, receiver in assigned.items()}, removed


async def receiver_keys(store: Store, names: Sequence[str]) -> dict[str, str]:
    known = await fetch(store, keys.RECEIVERS, KnownReceivers) or KnownReceivers()
    key_of = {known.receivers[key].name: key for key in known.current}
    return {name: key_of.get(name, name) for name in names}


async def count_queued(store: Store, receiver: str) -> int:
    return await store.length(keys.intake(receiver)) + await store.length(keys.outbox(receiver))


async def receiver_statuses(store: Store, names: Sequence[str]) -> list[ReceiverStatus]:
    statuses = []
    for name, receiver in (await receiver_keys(store, names)).items():
        refusals = await store.head(keys.refused(receiver), MAX_REFUSED)
        last = load(keys.refused(receiver), refusals[-1], Refusal) if refusals else None
        queued = await count_queued(store, receiver)
        failure = await fetch(store, keys.delivery_failure(receiver), DeliveryFailure)
        statuses.append(ReceiverStatus(name, queued, failure, len(refusals), last.error if last else ""))
    return statuses
