from datetime import datetime

from msgspec import Struct

from schedwatch.model.notice import NoticeKind


class Delivery(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A notice that was queued for a receiver."""

    # The id of detect's notice. Then the id, ordinal and kind of what the receiver gets, which may be worded for it.
    source: str
    id: str
    ordinal: int
    kind: NoticeKind
    # The store had forgotten it, so it may have been lost with its queue.
    in_doubt: bool = False


class PageCopy(Struct, frozen=True):
    """The incidents that have joined a page."""

    scenario: str
    joined: list[str]


class DeliveryEvent(Struct, frozen=True, kw_only=True):
    """A copy of a delivery outside the store, so that a restored backup can learn who was told what."""

    version: int = 1
    at: datetime
    cluster: str
    incident: str
    # Its key, and the name that it had.
    receiver: str
    receiver_name: str = ""
    delivery: Delivery
    # If set, `incident` is the key of a page, and the delivery's kind says whether that is open.
    page: PageCopy | None = None
