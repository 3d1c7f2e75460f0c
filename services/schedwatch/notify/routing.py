"""Decides what each receiver is to be told. Pure."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from schedwatch.alerting.silences import Silence, holds
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.notice import Notice, NoticeKind
from schedwatch.model.severity import RANK, Severity
from schedwatch.model.words import moment
from schedwatch.notify.receiver import ReceiverSettings, Site

_MAX_HISTORY = 100


class Chapter(Struct, frozen=True):
    id: str
    at: datetime
    kind: NoticeKind
    severity: Severity
    summary: str


class Story(Struct, kw_only=True):
    """What notify knows of one incident."""

    version: int = 1
    latest: Notice
    history: list[Chapter] = []
    # The receivers for which it is open, and the ordinal of the last notice that each was sent.
    told: dict[str, int] = {}
    # Whether a silence holds the latest notice back, and the nodes whose failure it has kept untold.
    held: bool = False
    held_nodes: str = ""


def continue_story(story: Story | None, notice: Notice) -> Story:
    story = story or Story(latest=notice)
    chapter = Chapter(notice.id, notice.at, notice.kind, notice.severity, notice.summary)
    story.latest, story.history = notice, [*story.history[:1], *story.history[1:][2 - _MAX_HISTORY :], chapter]
    return story


def route(
    story: Story, receivers: Sequence[ReceiverSettings], site: Site, silences: Sequence[Silence] = ()
) -> list[tuple[str, Notice]]:
    """Brings every receiver up to the story's latest notice, and updates the story in place."""
    notice, was_held = story.latest, story.held
    story.held = notice.kind != "resolved" and holds(silences, notice)
    if story.held:
        story.held_nodes = fold((*expand(story.held_nodes), *expand(notice.new_nodes)))
    elif was_held:
        notice, story.held_nodes = _released(notice, story.held_nodes), ""
    deliveries = []
    for receiver in receivers:
        if telling := _telling(story, notice, receiver, site):
            deliveries.append((receiver.name, telling))
            story.told[receiver.name] = notice.ordinal
            if telling.kind == "resolved":
                del story.told[receiver.name]
    return deliveries


def _released(notice: Notice, held_nodes: str) -> Notice:
    if notice.kind == "resolved":
        return notice
    still_out = set(expand(held_nodes)) & set(expand(notice.nodes))
    failed = f" In it, {abridge(still_out)} failed." if still_out else ""
    note = f"A silence has held this incident back; this is as of {moment(notice.at)}.{failed}"
    return replace(notice, details=(note, *notice.details), new_nodes=fold({*still_out, *expand(notice.new_nodes)}))


def _telling(story: Story, notice: Notice, receiver: ReceiverSettings, site: Site) -> Notice | None:
    severe = RANK[notice.severity] >= RANK[receiver.min_severity]
    wanted = severe and receiver.concerns(notice, site)
    if receiver.name not in story.told:
        if notice.kind == "resolved":
            # Its story was lost. A needless resolve does less harm than an incident that is left open.
            return notice if wanted and len(story.history) == 1 else None
        return _joining(story, notice) if wanted and not story.held else None
    # Whoever was told that it opened is told that it ends, whatever is silenced or routed by now.
    if notice.kind == "resolved":
        return notice
    if not severe:
        return replace(notice, kind="resolved", summary=f"still open, but now only {notice.severity}: {notice.summary}")
    return notice if wanted and not story.held and story.told[receiver.name] < notice.ordinal else None


def _joining(story: Story, notice: Notice) -> Notice:
    """A notice states the whole of the present. One who joins late lacks only how it began."""
    if len(story.history) == 1:
        return replace(notice, kind="opened")
    first = story.history[0]
    began = f"It opened at {moment(first.at)}, as {first.severity}: {first.summary}"
    return replace(notice, kind="opened", details=(began, *notice.details), new_nodes=notice.nodes)
