"""What is open now."""

from collections.abc import Sequence
from datetime import datetime

from schedwatch.alerting.lifecycle import Incident
from schedwatch.alerting.scenario import Situation
from schedwatch.alerting.wording import incident_id
from schedwatch.model import words
from schedwatch.model.severity import RANK, Severity
from schedwatch.report.blocks import Report, Table


def severity_now(incident: Incident) -> Severity:
    return incident.severity if incident.notices else incident.situation.severity


def standing(incident: Incident, judged_at: datetime) -> str:
    if not incident.notices:
        return "held by cooldown"
    if incident.absent_at:
        return "clearing"
    return "open" if incident.seen_at >= judged_at else "cannot tell"


def worst_first(found: Sequence[Incident]) -> list[Incident]:
    return sorted(found, key=lambda incident: (-RANK[severity_now(incident)], incident.opened_at))


def unwatched_incidents(situations: Sequence[Situation], at: datetime) -> list[Incident]:
    """What one look shows, in the shape of incidents."""
    return [
        Incident(opened_at=at, situation=found, seen_at=at, peak=found.count, notices=1, severity=found.severity)
        for found in situations
    ]


def incidents(cluster: str, found: Sequence[Incident], judged_at: datetime, *, watched: bool) -> Report:
    data, rows = [], []
    for incident in worst_first(found):
        situation, state = incident.situation, standing(incident, judged_at)
        since = min(situation.since or incident.opened_at, incident.opened_at)
        data.append(
            {"incident": incident_id(cluster, incident) if watched else None, "scenario": situation.scenario}
            | {"scope": situation.scope, "severity": severity_now(incident), "state": state, "since": since}
            | {"count": situation.count, "peak": incident.peak, "summary": situation.summary}
            | {"details": situation.details, "evidence": situation.evidence}
        )
        age = words.duration(judged_at - since)
        rows.append([severity_now(incident), situation.scenario, state, age, situation.summary])
    return Report(
        {"incidents": data}, [Table(["severity", "scenario", "state", "for", "summary"], rows, "Nothing is open.")]
    )
