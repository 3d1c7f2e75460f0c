"""The one path from findings to notices: threshold, cooldown, situation hash.

Pure, and on the snapshot's time, so that a replay decides as the live run did.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from schedwatch.alerting.scenario import ScenarioSettings, Situation
from schedwatch.model.hostlist import expand, fold
from schedwatch.model.severity import RANK, Severity, worst

Verdict = Situation | Literal["absent", "below_threshold", "cannot_tell", "unwatched"]

Quiet = Literal[
    "absent", "below_threshold", "cannot_tell", "unwatched", "cooling_down", "unchanged", "no_news", "clearing"
]
Spoken = Literal[
    "threshold_met", "news", "changed", "severity_rose", "severity_fell", "still_open", "cleared", "no_longer_watched"
]

_MAX_HELD_NEWS = 10


class LastNotice(Struct, frozen=True):
    """The last announcement. It outlives its incident for as long as its cooldown runs."""

    at: datetime
    severity: Severity


class PendingChanges(Struct):
    """What has happened since the last notice, and waits for the next."""

    news: list[str] = []
    nodes: str = ""
    # The highest count, if it was twice the largest announced.
    peak: int = 0
    changed: bool = False


class Incident(Struct, kw_only=True):
    opened_at: datetime
    # As last seen, and when.
    situation: Situation
    seen_at: datetime
    peak: int = 0
    notices: int = 0
    causes: set[str] = set()
    # What has been announced.
    severity: Severity = "info"
    hash: str = ""
    largest: int = 0
    nodes: str = ""
    held: PendingChanges = field(default_factory=PendingChanges)
    # When it was first found absent; the last look, if that found it absent too; and for how long it was seen absent.
    absent_since: datetime | None = None
    absent_at: datetime | None = None
    absent_seconds: float = 0
    # How many of the unreadable records are known not to be its own. Those cannot be hiding it.
    refused: int = 0
    milder_since: datetime | None = None
    milder: Severity = "info"


class Track(Struct):
    """The lifecycle of one scenario and scope."""

    incident: Incident | None = None
    told: LastNotice | None = None


@dataclass(frozen=True)
class Announcement:
    reason: Spoken
    incident: Incident
    ordinal: int
    severity: Severity
    previous_severity: Severity
    held: PendingChanges
    recovered: frozenset[str]


@dataclass(frozen=True)
class Outcome:
    announcements: list[Announcement]
    reason: Quiet | Spoken
    # When the timer behind a quiet decision runs out.
    until: datetime | None = None


def advance(track: Track, verdict: Verdict, settings: ScenarioSettings, at: datetime) -> Outcome:
    """Updates the track in place."""
    if isinstance(verdict, Situation):
        incident = track.incident = track.incident or Incident(opened_at=at, situation=verdict, seen_at=at)
        _observe(incident, verdict, at)
    elif track.incident is None:
        return Outcome([], verdict)
    else:
        incident = track.incident
        # A look that cannot tell only pauses the wait for a resolve, or flaky polls would make that wait endless.
        incident.absent_seconds += (at - (incident.absent_at or at)).total_seconds()
        incident.absent_at = at if verdict == "absent" else None
        incident.absent_since = incident.absent_since or incident.absent_at

    unwatched = verdict == "unwatched"
    cools_at = track.told.at + settings.cooldown if track.told else at
    cooled = cools_at <= at or unwatched
    clears_at = incident.absent_at and at + settings.resolve_after - timedelta(seconds=incident.absent_seconds)
    ending = unwatched or (clears_at is not None and clears_at <= at)

    spoken = []
    # A resolve carries any news itself, but an opening is never skipped.
    if not (ending and incident.notices) and (reason := _reason_to_speak(track, incident, settings, at, cooled)):
        spoken.append(_announce(incident, reason))
        track.told = LastNotice(at, incident.severity)
    if ending and incident.notices:
        spoken.append(_announce(incident, "no_longer_watched" if unwatched else "cleared"))
        track.incident = None
    if spoken:
        return Outcome(spoken, spoken[-1].reason)
    if not incident.notices or _held_reason(incident, settings):
        return Outcome([], "cooling_down", cools_at)
    if isinstance(verdict, Situation):
        return Outcome([], "unchanged" if verdict.hash == incident.hash else "no_news")
    return Outcome([], "clearing" if verdict == "absent" else verdict, clears_at)


def _observe(incident: Incident, situation: Situation, at: datetime) -> None:
    held = incident.held
    news = list(situation.news)
    if incident.notices:
        news += [f"another cause ({cause})" for cause in situation.causes if cause not in incident.causes]
        if situation.count >= 2 * incident.largest > 0:
            held.peak = max(held.peak, situation.count)
            if not situation.nodes:
                news.append(f"it has doubled, from {incident.largest:,}")
        held.changed |= situation.hash != incident.hash
    held.news += [item for item in news if item not in held.news]
    del held.news[:-_MAX_HELD_NEWS]
    if situation.newly_failed:
        held.nodes = fold((*expand(held.nodes), *expand(situation.newly_failed)))
    incident.causes.update(situation.causes)
    incident.peak = max(incident.peak, situation.count)
    if RANK[situation.severity] >= RANK[incident.severity]:
        incident.milder_since = None
    elif incident.milder_since is None:
        incident.milder_since, incident.milder = at, situation.severity
    else:
        incident.milder = worst((incident.milder, situation.severity))
    incident.situation, incident.seen_at = situation, at
    incident.absent_since, incident.absent_at, incident.absent_seconds = None, None, 0


def _reason_to_speak(
    track: Track, incident: Incident, settings: ScenarioSettings, at: datetime, cooled: bool
) -> Spoken | None:
    present, rank = incident.seen_at == at, RANK[incident.situation.severity]
    if not incident.notices:
        worse_than_last_time = track.told is not None and rank > RANK[track.told.severity]
        # The last word was "resolved", and nobody may rest on that while something is critical.
        return "threshold_met" if cooled or worse_than_last_time or rank == RANK["critical"] else None
    if present and rank > RANK[incident.severity]:
        return "severity_rose"
    if present and incident.milder_since and at - incident.milder_since >= settings.resolve_after:
        return "severity_fell"
    if cooled and (reason := _held_reason(incident, settings)):
        return reason
    silent_long = track.told is not None and at - track.told.at >= settings.remind_after
    return "still_open" if present and silent_long and incident.severity != "info" else None


def _held_reason(incident: Incident, settings: ScenarioSettings) -> Spoken | None:
    if incident.held.news or incident.held.nodes or incident.held.peak:
        return "news"
    return "changed" if incident.held.changed and settings.notify_on == "any_change" else None


def _announce(incident: Incident, reason: Spoken) -> Announcement:
    situation, held, previous = incident.situation, incident.held, incident.severity
    if reason in ("threshold_met", "severity_rose"):
        incident.severity = situation.severity
    elif reason == "severity_fell":
        incident.severity, incident.milder_since = incident.milder, None
    still_out = "" if incident.absent_since else situation.nodes
    recovered = frozenset((*expand(incident.nodes), *expand(held.nodes))) - frozenset(expand(still_out))
    incident.notices += 1
    incident.hash, incident.nodes, incident.held = situation.hash, still_out, PendingChanges()
    incident.largest = max(incident.largest, situation.count, held.peak)
    return Announcement(reason, incident, incident.notices, incident.severity, previous, held, recovered)
