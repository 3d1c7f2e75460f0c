"""Runs every scenario on a snapshot, and carries one cluster's state from poll to poll."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from schedwatch.alerting.explanation import Key, link_causes, sort_suspects
from schedwatch.alerting.lifecycle import Incident, Lifecycle, NoNoticeReason, NoticeReason, Verdict, advance
from schedwatch.alerting.scenario import (
    Explainer,
    Findings,
    ScenarioInput,
    ScenarioSettings,
    ScopedSettings,
    Situation,
    Suspect,
)
from schedwatch.alerting.scenarios import SCENARIOS, self_health
from schedwatch.alerting.timers import Timers, not_after
from schedwatch.alerting.wording import incident_id, write_notice
from schedwatch.analysis import Evidence, Visibility, assess_visibility
from schedwatch.model.hostlist import expand
from schedwatch.model.notice import Notice
from schedwatch.model.snapshot import ClusterState, Snapshot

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
    lifecycles: dict[str, dict[str, Lifecycle]] = field(default_factory=dict, name="tracks")
    memories: dict[str, Any] = {}
    unsent: list[Notice] = []
    retired: bool = False
    # By scenario and scope, since when a situation has had a suspect.
    suspected_since: dict[str, datetime] = {}

    def __post_init__(self) -> None:
        for incident in self.incidents:
            incident.restore_state(self.at)

    @property
    def incidents(self) -> list[Incident]:
        return [each.incident for scopes in self.lifecycles.values() for each in scopes.values() if each.incident]

    def incident(self, scenario: str, scope: str) -> Incident | None:
        lifecycle = self.lifecycles.get(scenario, {}).get(scope)
        return lifecycle.incident if lifecycle else None


class Decision(Struct, frozen=True):
    """Why one scenario and scope did or did not notify."""

    scenario: str
    scope: str
    reason: NoNoticeReason | NoticeReason
    until: datetime | None = None


class Judgement(Struct):
    """What one snapshot led to."""

    notices: list[Notice] = []
    decisions: list[Decision] = []


def judge(
    record: ClusterRecord,
    snapshot: Snapshot,
    settings: SettingsByScenario,
    silenced_nodes: frozenset[str] = frozenset(),
) -> Judgement:
    """Updates the record in place. A snapshot that is no newer than the last changes nothing."""
    judgement, state = Judgement(), snapshot.state
    if record.at and (snapshot.clock_steps, snapshot.at) <= (record.clock_steps, record.at):
        return judgement
    for name, scenario in SCENARIOS.items():
        if not isinstance(memory := record.memories.get(name, {}), scenario.memory):
            record.memories[name] = msgspec.convert(memory, scenario.memory, str_keys=True)
    _move_clock(record, snapshot.at)
    seen = assess_visibility(Evidence.of(snapshot), record.unseen_since)
    find = partial(_find, record, snapshot, seen, settings, silenced_nodes)
    found = {name: find(name, ()) for name, scenario in SCENARIOS.items() if not scenario.explains}
    effects = [each for verdicts in found.values() for each in verdicts.values() if isinstance(each, Situation)]
    suspects = sort_suspects(effects, record.suspected_since, record.incident, settings, snapshot.at)
    found |= {name: find(name, suspects.due) for name, scenario in SCENARIOS.items() if scenario.explains}
    verdicts = {(name, scope): verdict for name in SCENARIOS for scope, verdict in found[name].items()}
    causes, record.suspected_since = link_causes(verdicts, suspects, silenced_nodes), suspects.since
    # A cause comes first, so that what it explains can name its incident.
    for name, scope in sorted(verdicts, key=causes.__contains__):
        verdict, known = verdicts[name, scope], record.incident(name, scope)
        if state and known:
            _rule_out_unreadable(known, verdict, record.refused, state.refused)
        if state and verdict == "absent" and SCENARIOS[name].needs_jobs and _jobs_may_be_missing(state, known):
            verdict = "cannot_tell"
        if isinstance(verdict, Situation) and (cause := causes.get((name, scope))):
            verdict = replace(verdict, explained_by=_explainer(record, snapshot.cluster, cause))
        _decide(judgement, record, snapshot.cluster, name, scope, verdict, settings[name].of(scope))
        if state and not known and (new := record.incident(name, scope)):
            new.refused = state.refused
    record.clock_steps, record.unseen_since, record.retired = snapshot.clock_steps, seen.since, False
    if state:
        record.seen_at, record.refused = snapshot.at, state.refused
    return judgement


def judge_self(
    record: ClusterRecord, report: self_health.SelfReport, settings: SettingsByScenario, at: datetime
) -> Judgement:
    """As `judge`, for the record of schedwatch's own incidents."""
    judgement, name = Judgement(), self_health.SCENARIO.name
    own = settings[name].cluster
    record.memories[name] = msgspec.convert(record.memories.get(name, {}), Timers)
    _move_clock(record, at)
    findings = self_health.find(report, own, record.memories[name], at)
    for scope, verdict in _verdicts(findings, record.lifecycles.get(name, {})).items():
        _decide(judgement, record, self_health.CLUSTER, name, scope, verdict, own)
    return judgement


def retire(record: ClusterRecord, cluster: str, at: datetime) -> Judgement:
    """Closes the incidents of a cluster that has left the configuration."""
    judgement = Judgement()
    _move_clock(record, at)
    for name, scopes in record.lifecycles.items():
        for scope in list(scopes):
            _decide(judgement, record, cluster, name, scope, "unwatched", ScenarioSettings())
    record.seen_at, record.unseen_since, record.memories, record.retired = None, None, {}, True
    # If it comes back, its polls are counted afresh.
    record.clock_steps = 0
    return judgement


def situations_now(snapshot: Snapshot, settings: SettingsByScenario) -> list[Situation]:
    """What one snapshot shows, with no history."""
    seen, found = assess_visibility(Evidence.of(snapshot)), []
    for name, scenario in SCENARIOS.items():
        findings = scenario.find(ScenarioInput(snapshot, seen, settings[name], timers_met=True), scenario.memory())
        found += [situation for situation in findings.present if settings[name].of(situation.scope).enabled]
    return found


def _find(
    record: ClusterRecord,
    snapshot: Snapshot,
    seen: Visibility,
    settings: SettingsByScenario,
    silenced_nodes: frozenset[str],
    name: str,
    suspects: Iterable[Suspect],
) -> dict[str, Verdict]:
    """Runs one scenario, and gives its verdict on each scope."""
    own, scoped = [each for each in suspects if each.scenario == name], settings[name]
    inputs = ScenarioInput(
        snapshot,
        seen,
        scoped,
        previous_at=record.seen_at,
        announced_nodes=_nodes_from_notice(record, name),
        silenced_nodes=silenced_nodes,
        suspected=frozenset((each.scope, each.cause) for each in own if each.cause),
        suspected_nodes=frozenset(node for nodes in {each.nodes for each in own} for node in expand(nodes)),
    )
    verdicts = _verdicts(SCENARIOS[name].find(inputs, record.memories[name]), record.lifecycles.get(name, {}))
    # Once enabled again, a scenario starts afresh.
    if not (scoped.cluster.enabled or scoped.queues):
        record.memories[name] = {}
    return {scope: verdict if scoped.of(scope).enabled else "unwatched" for scope, verdict in verdicts.items()}


def _explainer(record: ClusterRecord, cluster: str, cause: Key) -> Explainer | None:
    """None while the cause's own notice is held back."""
    incident = record.incident(*cause)
    return Explainer(incident_id(cluster, incident), *cause) if incident and incident.notices else None


def _move_clock(record: ClusterRecord, at: datetime) -> None:
    """If the clock has been set back, every timer that it would hold up starts again."""
    if record.at and at < record.at:
        for name in ("lifecycles", "memories", "seen_at", "unseen_since", "suspected_since"):
            setattr(record, name, not_after(getattr(record, name), at))
    record.at = at


def _nodes_from_notice(record: ClusterRecord, scenario: str) -> str:
    """An incident that was rebuilt from a notice has no hash until it is seen again."""
    incident = record.incident(scenario, "")
    return incident.situation.nodes if incident and not incident.situation.hash else ""


def _verdicts(findings: Findings, known_scopes: Iterable[str]) -> dict[str, Verdict]:
    rest: Verdict = "absent" if findings.rest_absent else "cannot_tell"
    found: dict[str, Verdict] = dict.fromkeys(known_scopes, rest)
    found.update(dict.fromkeys(findings.unknown, "cannot_tell"))
    found.update(dict.fromkeys(findings.below_threshold, "below_threshold"))
    found.update({situation.scope: situation for situation in findings.present})
    return dict(sorted(found.items())) or {"": rest}


def _rule_out_unreadable(incident: Incident, verdict: Verdict, refused_before: int, refused_now: int) -> None:
    """A record that has become unreadable can be one of an incident's own only if the incident shrank just then."""
    count = verdict.count if isinstance(verdict, Situation) else 0
    if incident.absent_since or count >= incident.situation.count:
        incident.refused += max(0, refused_now - refused_before)
    incident.refused = min(incident.refused, refused_now)


def _jobs_may_be_missing(state: ClusterState, incident: Incident | None) -> bool:
    return state.hidden_jobs is not None or state.refused > (incident.refused if incident else 0)


def _decide(
    judgement: Judgement,
    record: ClusterRecord,
    cluster: str,
    scenario: str,
    scope: str,
    verdict: Verdict,
    settings: ScenarioSettings,
) -> None:
    """Advances one lifecycle to the record's time, and adds what comes of it to the judgement."""
    at, scopes = record.at, record.lifecycles.setdefault(scenario, {})
    assert at
    lifecycle = scopes.pop(scope, None) or Lifecycle()
    outcome = advance(lifecycle, verdict if settings.enabled else "unwatched", settings, at)
    if lifecycle.incident or (lifecycle.last_notice and at < lifecycle.last_notice.at + settings.cooldown):
        scopes[scope] = lifecycle
    judgement.notices += [write_notice(cluster, announcement, at) for announcement in outcome.announcements]
    judgement.decisions.append(Decision(scenario, scope, outcome.reason, outcome.until))
