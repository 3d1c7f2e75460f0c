"""What notify keeps in the store. The commands and the dashboard read it too."""

from datetime import datetime, timedelta

from msgspec import Struct

from schedwatch.bus import NOTICES
from schedwatch.model.notice import Notice
from schedwatch.store import REPLAY, Store
from schedwatch.store.records import fetch, load

MAX_QUEUED = 100_000
MAX_REFUSED = 1000
# Beside each story that a silence holds back, so that they can be found when it ends.
HELD = "held:"
# A finished story is kept until the bus can no longer repeat any of its notices.
KEEP_FINISHED = NOTICES.max_age + timedelta(days=1)


def story_key(incident: str, *, replayed: bool = False) -> str:
    return f"{REPLAY if replayed else ''}story:{incident}"


def outbox(receiver: str) -> str:
    return f"outbox:{receiver}"


def refused_queue(receiver: str) -> str:
    return f"refused:{receiver}"


def trouble_key(receiver: str) -> str:
    return f"trouble:{receiver}"


def receipts_key(receiver: str, incident: str) -> str:
    return f"receipts:{receiver}:{incident}"


def channel_key(receiver: str, name: str, notice: Notice | None = None) -> str:
    """For a channel's own state. That of a replay is cleared with the rest of it."""
    return f"{REPLAY if notice and notice.replayed else ''}channel:{receiver}:{name}"


class Refusal(Struct, frozen=True):
    """A notice that was set aside, as it stood in the queue."""

    at: datetime
    error: str
    notice: bytes
    version: int = 1


class Trouble(Struct, frozen=True):
    """Why the head of a queue is not getting through."""

    since: datetime
    error: str
    version: int = 1


class Receipts(Struct):
    """When a receiver took each notice of an incident, by id."""

    version: int = 1
    taken: dict[str, datetime] = {}


class ReceiverStatus(Struct, frozen=True):
    name: str
    queued: int
    trouble: Trouble | None
    refused: int
    last_refusal: str


async def receiver_status(store: Store, receiver: str) -> ReceiverStatus:
    key, aside = trouble_key(receiver), refused_queue(receiver)
    refusals = await store.head(aside, MAX_REFUSED)
    last = load(aside, refusals[-1], Refusal) if refusals else None
    trouble = await fetch(store, key, Trouble)
    return ReceiverStatus(
        receiver, await store.length(outbox(receiver)), trouble, len(refusals), last.error if last else ""
    )
