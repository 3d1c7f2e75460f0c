"""A stretch of one cluster's history, added up. Summaries that follow each other can be joined."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.observation import NodeState
from schedwatch.model.reasons import Cause
from schedwatch.model.severity import Severity, worst

K = TypeVar("K")

# Past this many different waits in a queue, each is rounded by up to 1%.
_MOST_EXACT_WAITS, _WAIT_STEP = 300, 1.02
_MOST_REASONS = 5


class Outage(Struct, kw_only=True, omit_defaults=True):
    """One node's spell of ill health, as far as it lies within the summary."""

    node: str
    since: datetime
    until: datetime
    # Whether its start and its end lie within.
    began: bool = False
    ended: bool = False
    state: NodeState
    reasons: list[str] = []
    # For how long it was seen to take no jobs.
    seconds_out: float = 0
    lost_jobs: int = 0

    def add_reasons(self, reasons: Iterable[str]) -> None:
        self.reasons = list(dict.fromkeys(filter(None, (*self.reasons, *reasons))))[:_MOST_REASONS]


class IncidentSummary(Struct, kw_only=True, omit_defaults=True):
    """Notices are known by their ordinals, so one that was kept twice counts once."""

    scenario: str = ""
    scope: str = ""
    severity: Severity = "info"
    summary: str = ""
    opened_at: datetime | None = None
    resolved_at: datetime | None = None
    notices: set[int] = set()
    # By receiver.
    sent: dict[str, set[int]] = {}

    def add(self, later: "IncidentSummary") -> None:
        if not self.opened_at:
            self.scenario, self.scope, self.summary = later.scenario, later.scope, later.summary
        self.opened_at, self.resolved_at = self.opened_at or later.opened_at, later.resolved_at or self.resolved_at
        self.severity, self.notices = worst((self.severity, later.severity)), self.notices | later.notices
        for receiver, ordinals in later.sent.items():
            self.sent[receiver] = self.sent.get(receiver, set()) | ordinals


class Summary(Struct, kw_only=True, omit_defaults=True):
    """Amounts are multiplied by seconds."""

    version: int = 1
    # The start of the file of notes that it stands for, and its first and last moment.
    segment: datetime | None = None
    since: datetime
    until: datetime
    seen_seconds: float = 0
    # A part of those, in which jobs were hidden or some records could not be read.
    partly_seen_seconds: float = 0
    outages: list[Outage] = []
    # By reason.
    lost_nodes: dict[str, float] = {}
    lost_gpus: dict[str, float] = {}
    # By queue and by seconds waited, how many jobs started.
    waits: dict[str, dict[int, int]] = {}
    waiting: dict[Cause, float] = {}
    idle: dict[str, float] = {}
    incidents: dict[str, IncidentSummary] = {}

    @property
    def start(self) -> datetime:
        """What it is known and ordered by."""
        return self.segment or self.since


def add_to(totals: dict[K, float], amounts: Mapping[K, float], factor: float = 1) -> None:
    for key, amount in amounts.items():
        totals[key] = totals.get(key, 0) + amount * factor


def add_waits(totals: dict[str, dict[int, int]], waits: Mapping[str, Mapping[int, int]]) -> None:
    for queue, counts in waits.items():
        own = totals.setdefault(queue, {})
        for seconds, count in counts.items():
            own[seconds] = own.get(seconds, 0) + count


def joined(summaries: list[Summary]) -> Summary:
    """They are given in order, and are left as they are."""
    whole = Summary(since=min(each.since for each in summaries), until=max(each.until for each in summaries))
    latest: dict[str, Outage] = {}
    for part in summaries:
        whole.seen_seconds += part.seen_seconds
        whole.partly_seen_seconds += part.partly_seen_seconds
        for name in ("lost_nodes", "lost_gpus", "waiting", "idle"):
            add_to(getattr(whole, name), getattr(part, name))
        add_waits(whole.waits, part.waits)
        for name, incident in part.incidents.items():
            whole.incidents.setdefault(name, IncidentSummary()).add(incident)
        for outage in part.outages:
            if (last := latest.get(outage.node)) and not (last.ended or outage.began):
                last.until, last.ended, last.lost_jobs = (
                    outage.until,
                    outage.ended,
                    max(last.lost_jobs, outage.lost_jobs),
                )
                last.seconds_out += outage.seconds_out
                if outage.reasons != last.reasons:
                    last.add_reasons(outage.reasons)
            else:
                latest[outage.node] = replace(outage)
                whole.outages.append(latest[outage.node])
    return whole


def made_small(summary: Summary) -> Summary:
    return replace(summary, waits={queue: _rounded(counts) for queue, counts in summary.waits.items()})


def _rounded(counts: dict[int, int]) -> dict[int, int]:
    if len(counts) <= _MOST_EXACT_WAITS:
        return counts
    rounded = Counter[int]()
    for seconds, count in counts.items():
        rounded[seconds and round(_WAIT_STEP ** round(math.log(seconds, _WAIT_STEP)))] += count
    return dict(rounded)
