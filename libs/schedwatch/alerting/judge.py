"""Runs every scenario on a snapshot, and carries one cluster's state from look to look."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from schedwatch.alerting.lifecycle import Incident, Quiet, Spoken, Track, Verdict, advance
from schedwatch.alerting.scenario import Findings, Look, ScenarioSettings, Situation, Tuning
from schedwatch.alerting.scenarios import SCENARIOS
from schedwatch.alerting.wording import write_notice
from schedwatch.model.notice import Notice
from schedwatch.model.snapshot import Snapshot

# By scenario.
Tunings = Mapping[str, Tuning[Any]]


class ClusterRecord(Struct):
    """All that detect knows of one cluster."""

    version: int = 1
    at: datetime | None = None
    seen_at: datetime | None = None
    # By scenario, then by scope.
    tracks: dict[str, dict[str, Track]] = {}
    memories: dict[str, Any] = {}
    unsent: list[Notice] = []
    retired: bool = False

    @property
    def incidents(self) -> list[Incident]:
        return [track.incident for tracks in self.tracks.values() for track in tracks.values() if track.incident]


class Decision(Struct, frozen=True):
    scenario: str
    scope: str
    reason: Quiet | Spoken
    until: datetime | None = None


class Judgement(Struct):
    notices: list[Notice] = []
    decisions: list[Decision] = []


def judge(record: ClusterRecord, snapshot: Snapshot, tunings: Tunings) -> Judgement:
    """Updates the record in place. A snapshot that is no newer than the last changes nothing."""
    judgement = Judgement()
    if record.at and snapshot.at <= record.at:
        return judgement
    for name, scenario in SCENARIOS.items():
        tuning = tunings[name]
        memory = record.memories.get(name, {})
        if not isinstance(memory, scenario.memory):
            memory = msgspec.convert(memory, scenario.memory, str_keys=True)
        findings = scenario.find(Look(snapshot, tuning, record.seen_at), memory)
        # Once enabled again, a scenario starts afresh.
        record.memories[name] = memory if tuning.cluster.enabled or tuning.queues else {}
        for scope, verdict in _verdicts(findings, record.tracks.get(name, {})).items():
            settings = tuning.of(scope)
            verdict = verdict if settings.enabled else "unwatched"
            _advance(record, snapshot.cluster, (name, scope), verdict, settings, snapshot.at, judgement)
    record.at, record.retired = snapshot.at, False
    if snapshot.state:
        record.seen_at = snapshot.at
    return judgement


def retire(record: ClusterRecord, cluster: str, at: datetime) -> Judgement:
    """Closes the incidents of a cluster that has left the configuration."""
    judgement = Judgement()
    for name, tracks in list(record.tracks.items()):
        for scope in list(tracks):
            _advance(record, cluster, (name, scope), "unwatched", ScenarioSettings(), at, judgement)
    record.at, record.seen_at, record.memories, record.retired = at, None, {}, True
    return judgement


def situations_now(snapshot: Snapshot, tunings: Tunings) -> list[Situation]:
    """What one look shows, with no history."""
    return [
        situation
        for name, scenario in SCENARIOS.items()
        for situation in scenario.find(Look(snapshot, tunings[name], None, True), scenario.memory()).present
        if tunings[name].of(situation.scope).enabled
    ]


def _verdicts(findings: Findings, tracks: dict[str, Track]) -> dict[str, Verdict]:
    rest: Verdict = "absent" if findings.rest_absent else "cannot_tell"
    verdicts: dict[str, Verdict] = dict.fromkeys(tracks, rest)
    verdicts.update(dict.fromkeys(findings.below_threshold, "below_threshold"))
    verdicts.update({situation.scope: situation for situation in findings.present})
    return dict(sorted(verdicts.items())) or {"": rest}


def _advance(
    record: ClusterRecord,
    cluster: str,
    key: tuple[str, str],
    verdict: Verdict,
    settings: ScenarioSettings,
    at: datetime,
    judgement: Judgement,
) -> None:
    scenario, scope = key
    tracks = record.tracks.setdefault(scenario, {})
    track = tracks.pop(scope, None) or Track()
    outcome = advance(track, verdict, settings, at)
    if track.incident or (track.told and at < track.told.at + settings.cooldown):
        tracks[scope] = track
    judgement.notices += [write_notice(cluster, announcement, at) for announcement in outcome.announcements]
    judgement.decisions.append(Decision(scenario, scope, outcome.reason, outcome.until))
