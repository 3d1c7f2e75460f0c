"""What is open now, and the timeline of one incident."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, UnsetType, field

from schedwatch.alerting import Incident, IncidentState, NoticeSummary, incident_id
from schedwatch.model.notice import Notice
from schedwatch.model.severity import RANK, Severity
from schedwatch.query.answer import Detailed


class OpenIncident(Struct):
    """An incident as it was last seen."""

    # Its id. With no watcher it has none.
    incident: str | None
    scenario: str
    scope: str
    severity: Severity
    state: IncidentState
    since: datetime
    count: int
    peak: int
    summary: str
    # The list of the fleet leaves these out.
    details: tuple[str, ...] | UnsetType
    evidence: dict[str, Any] | UnsetType


class IncidentList(Detailed[datetime]):
    """The open incidents of a cluster, worst first. Its detail is when they were judged."""

    incidents: list[OpenIncident]


class TimelineEntry(Struct):
    """One notice of an incident."""

    notice: NoticeSummary = field(name="chapter")
    # By receiver, when it took the notice.
    told: dict[str, datetime]


class IncidentTimeline(Struct):
    """An incident's notices, and who was told of each."""

    latest: Notice
    # While it is open, detect knows more than the last notice said.
    current: OpenIncident | None
    timeline: list[TimelineEntry]
    silenced: bool


def _severity(incident: Incident) -> Severity:
    return incident.situation.severity if incident.state is IncidentState.HELD else incident.severity


def list_incidents(cluster: str | None, incidents: Sequence[Incident], judged_at: datetime) -> IncidentList:
    """With no cluster they get no ids."""
    listed = [
        OpenIncident(
            incident=incident_id(cluster, each) if cluster else None,
            scenario=each.situation.scenario,
            scope=each.situation.scope,
            severity=_severity(each),
            state=each.state,
            since=min(each.situation.since or each.opened_at, each.opened_at),
            count=each.situation.count,
            peak=each.peak,
            summary=each.situation.summary,
            details=each.situation.details,
            evidence=each.situation.evidence,
        )
        for each in sorted(incidents, key=lambda each: (-RANK[_severity(each)], each.opened_at))
    ]
    return IncidentList(listed).with_detail(judged_at)
