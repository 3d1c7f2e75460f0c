"""Runs every scenario on a snapshot, and carries one cluster's state from look to look."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from schedwatch.alerting.lifecycle import (
    Incident,
    IncidentState,
    Lifecycle,
    NoNoticeReason,
    NoticeReason,
    Verdict,
    advance,
)
from schedwatch.alerting.scenario import (
    ClusterScenario,
    Findings,
    ScenarioInput,
    ScenarioSettings,
    ScopedSettings,
    Situation,
)
from schedwatch.alerting.scenarios import SCENARIOS, self_health
from schedwatch.alerting.timers import Timers, not_after
from schedwatch.alerting.wording import write_notice
from schedwatch.analysis.visibility import Evidence, visibility
from schedwatch.model.notice import Notice
from schedwatch.model.snapshot import Snapshot

_LONGEST_SELF_GAP = timedelta(seconds=10)

# By scenario.
SettingsByScenario = Mapping[str, ScopedSettings[Any]]


class ClusterRecord(Struct):
    """All that detect knows of one cluster."""

    version: int = 1
    # The last snapshot that was judged, the last that could see the cluster, and since when none has seen it whole.
    at: datetime | None = None
    clock_steps: int = 0
    seen_at: datetime | None = None
    unseen_since: datetime | None = None
    # How many records were unreadable when it was last seen.
    refused: int = 0
    # By scenario, then by scope.
    tracks: dict[str, dict[str, Lifecycle]] = {}
    memories: dict[str, Any] = {}
    unsent: list[Notice] = []
    retired: bool = False

    def __post_init__(self) -> None:
        # An incident that was stored without its state comes back as open, which may be wrong.
        for incident in self.incidents:
            if not incident.notices:
                incident.state = IncidentState.HELD
            elif incident.absent_at:
                incident.state = IncidentState.CLEARING
            elif self.at and incident.seen_at < self.at:
                incident.state = IncidentState.CANNOT_TELL

    @property
    def incidents(self) -> list[Incident]:
        return [track.incident for tracks in self.tracks.values() for track in tracks.values() if track.incident]

    def incident(self, scenario: str, scope: str) -> Incident | None:
        track = self.tracks.get(scenario, {}).get(scope)
        return track.incident if track else None


class Decision(Struct, frozen=True):
    scenario: str
    scope: str
    reason: NoNoticeReason | NoticeReason
    until: datetime | None = None


class Judgement(Struct):
    notices: list[Notice] = []
    decisions: list[Decision] = []


def judge(record: ClusterRecord, snapshot: Snapshot, tunings: SettingsByScenario) -> Judgement:
    """Updates the record in place. A snapshot that is no newer than the last changes nothing."""
    judgement = Judgement()
    if record.at and (snapshot.clock_steps, snapshot.at) <= (record.clock_steps, record.at):
        return judgement
    for name, scenario in SCENARIOS.items():
        if not isinstance(memory := record.memories.get(name, {}), scenario.memory):
            record.memories[name] = msgspec.convert(memory, scenario.memory, str_keys=True)
    _move_clock(record, snapshot.at)
    seen, refused = (
        visibility(Evidence.of(snapshot), record.unseen_since),
        snapshot.state.refused if snapshot.state else 0,
    )
    for name, scenario in SCENARIOS.items():
        tuning = tunings[name]
        taken_back = (found := record.incident(name, "")) and not found.situation.hash and found.situation.nodes
        look = ScenarioInput(snapshot, seen, tuning, record.seen_at, announced_nodes=taken_back or "")
        findings = scenario.find(look, record.memories[name])
        # Once enabled again, a scenario starts afresh.
        if not (tuning.cluster.enabled or tuning.queues):
            record.memories[name] = {}
        for scope, verdict in _verdicts(findings, record.tracks.get(name, {})).items():
            before = record.incident(name, scope)
            if before and snapshot.state and not _has_shrunk(before, verdict):
                before.refused += max(0, refused - record.refused)
            if verdict == "absent" and _may_be_hidden(scenario, before, snapshot):
                verdict = "cannot_tell"
            _advance(record, snapshot.cluster, (name, scope), verdict, tuning.of(scope), judgement)
            if snapshot.state and (incident := record.incident(name, scope)):
                incident.refused = min(incident.refused, refused) if before else refused
    record.clock_steps, record.unseen_since, record.retired = snapshot.clock_steps, seen.since, False
    if snapshot.state:
        record.seen_at, record.refused = snapshot.at, refused
    return judgement


def judge_self(
    record: ClusterRecord, report: self_health.SelfReport, tunings: SettingsByScenario, at: datetime
) -> Judgement:
    """As `judge`, for the record of schedwatch's own incidents."""
    judgement, name = Judgement(), self_health.SCENARIO.name
    settings = tunings[name].cluster
    record.memories[name] = msgspec.convert(record.memories.get(name, {}), Timers)
    _move_clock(record, at)
    # While we were stopped ourselves, nobody saw whether the trouble lasted.
    record.memories[name].skip_gap(at, _LONGEST_SELF_GAP)
    found = {situation.scope: situation for situation in self_health.find(report, settings, at)}
    lasting = record.memories[name].lasting(found, at, partial(self_health.threshold, settings))
    findings = Findings([found[scope] for scope in lasting], below_threshold=found.keys() - lasting)
    for scope, verdict in _verdicts(findings, record.tracks.get(name, {})).items():
        _advance(record, self_health.CLUSTER, (name, scope), verdict, settings, judgement)
    return judgement


def _move_clock(record: ClusterRecord, at: datetime) -> None:
    """If the clock has been set back, every timer that it would hold up starts again."""
    if record.at and at < record.at:
        for name in ("tracks", "memories", "seen_at", "unseen_since"):
            setattr(record, name, not_after(getattr(record, name), at))
    record.at = at


def _has_shrunk(incident: Incident, verdict: Verdict) -> bool:
    """If so, a record that became unreadable at the same time may be one of its own."""
    count = verdict.count if isinstance(verdict, Situation) else 0
    return incident.absent_since is None and count < incident.situation.count


def _may_be_hidden(scenario: ClusterScenario[Any, Any], incident: Incident | None, snapshot: Snapshot) -> bool:
    state = snapshot.state
    if state is None or not scenario.needs_jobs:
        return False
    return state.hidden_jobs is not None or state.refused > (incident.refused if incident else 0)


def retire(record: ClusterRecord, cluster: str, at: datetime) -> Judgement:
    """Closes the incidents of a cluster that has left the configuration."""
    judgement = Judgement()
    _move_clock(record, at)
    for name, tracks in list(record.tracks.items()):
        for scope in list(tracks):
            _advance(record, cluster, (name, scope), "unwatched", ScenarioSettings(), judgement)
    record.seen_at, record.unseen_since, record.memories, record.retired = None, None, {}, True
    # If it comes back, its polls are counted afresh.
    record.clock_steps = 0
    return judgement


def situations_now(snapshot: Snapshot, tunings: SettingsByScenario) -> list[Situation]:
    """What one look shows, with no history."""
    seen = visibility(Evidence.of(snapshot))
    return [
        situation
        for name, scenario in SCENARIOS.items()
        for situation in scenario.find(
            ScenarioInput(snapshot, seen, tunings[name], None, True), scenario.memory()
        ).present
        if tunings[name].of(situation.scope).enabled
    ]


def _verdicts(findings: Findings, tracks: dict[str, Lifecycle]) -> dict[str, Verdict]:
    rest: Verdict = "absent" if findings.rest_absent else "cannot_tell"
    found: dict[str, Verdict] = dict.fromkeys(tracks, rest)
    found.update(dict.fromkeys(findings.below_threshold, "below_threshold"))
    found.update({situation.scope: situation for situation in findings.present})
    return dict(sorted(found.items())) or {"": rest}


def _advance(
    record: ClusterRecord,
    cluster: str,
    key: tuple[str, str],
    verdict: Verdict,
    settings: ScenarioSettings,
    judgement: Judgement,
) -> None:
    """At the record's time. `key` is a scenario and a scope."""
    (scenario, scope), at = key, record.at
    assert at
    tracks = record.tracks.setdefault(scenario, {})
    track = tracks.pop(scope, None) or Lifecycle()
    outcome = advance(track, verdict if settings.enabled else "unwatched", settings, at)
    if track.incident or (track.last_notice and at < track.last_notice.at + settings.cooldown):
        tracks[scope] = track
    judgement.notices += [write_notice(cluster, announcement, at) for announcement in outcome.announcements]
    judgement.decisions.append(Decision(scenario, scope, outcome.reason, outcome.until))
