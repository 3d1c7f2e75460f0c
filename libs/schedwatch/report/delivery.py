"""Receivers and silences."""

from collections.abc import Sequence
from datetime import datetime

from schedwatch.alerting.silences import Silence
from schedwatch.model import words
from schedwatch.report.blocks import Report, Table
from schedwatch.state.deliveries import MAX_QUEUED, ReceiverStatus


def _condition(status: ReceiverStatus) -> str:
    notes = []
    if status.trouble:
        notes.append(f"failing since {words.moment(status.trouble.since)}: {status.trouble.error}")
    if status.queued >= MAX_QUEUED:
        notes.append("its queue is full, and new notices are left out")
    if status.refused:
        notes.append(f"last refusal: {status.last_refusal}; send again with: schedwatch notify resend {status.name}")
    return "; ".join(notes) or "ok"


def receivers(statuses: Sequence[ReceiverStatus]) -> Report:
    rows = [[each.name, f"{each.queued:,}", f"{each.refused:,}", _condition(each)] for each in statuses]
    return Report({"receivers": statuses}, [Table(["receiver", "queued", "refused", "state"], rows)])


def silences(in_force: Sequence[Silence], now: datetime) -> Report:
    def scope(silence: Silence) -> str:
        named = ((name, getattr(silence, name)) for name in ("cluster", "scenario", "queue", "nodes"))
        return ", ".join(f"{name} {value}" for name, value in named if value) or "everything"

    rows = [[each.id, scope(each), words.duration(each.ends_at - now), each.by, each.comment] for each in in_force]
    return Report(
        {"silences": in_force}, [Table(["id", "holds", "ends in", "by", "comment"], rows, "Nothing is silenced.")]
    )
