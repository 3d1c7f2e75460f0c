"""Decides what each receiver is to be told. Pure."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.notice import Notice
from schedwatch.model.severity import RANK
from schedwatch.notify.receiver import ReceiverSettings


class Story(Struct):
    """What notify knows of one incident."""

    latest: Notice
    version: int = 1
    # The receivers for which it is open.
    told: set[str] = set()


def route(story: Story, receivers: Sequence[ReceiverSettings]) -> list[tuple[str, Notice]]:
    """Brings every receiver up to the story's latest notice, and updates the story in place."""
    deliveries = []
    for receiver in receivers:
        if notice := _telling(story.latest, receiver, receiver.name in story.told):
            deliveries.append((receiver.name, notice))
            story.told.add(receiver.name)
            if notice.kind == "resolved":
                story.told.remove(receiver.name)
    return deliveries


def _telling(notice: Notice, receiver: ReceiverSettings, knows: bool) -> Notice | None:
    if notice.kind == "resolved":
        return notice if knows else None
    if RANK[notice.severity] >= RANK[receiver.min_severity]:
        return notice if knows else replace(notice, kind="opened")
    if not knows:
        return None
    summary = f"still open, but now only {notice.severity}: {notice.summary}"
    return replace(notice, kind="resolved", summary=summary)
