"""Nodes are unhealthy. Each node has its own threshold, because a large cluster always has one out."""

import re
from collections.abc import Iterator
from datetime import timedelta

import msgspec

from schedwatch.alerting.outages import Outage, Outages
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.alerting.scenarios.node_report import NodeReport
from schedwatch.model import words
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.observation import DRAINED
from schedwatch.model.settings import Duration

_CRITICAL_SHARE, _CRITICAL_LEAST = 0.1, 3
_SUDDEN_COUNT, _SUDDEN_WINDOW = 5, timedelta(minutes=10)
_SMALL_SHARE = 0.01


class WorkerHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=1)
    cooldown: Duration = Duration(minutes=5)
    known_after: Duration = Duration(days=7)
    completing_after: Duration = Duration(minutes=15)
    starting_after: Duration = Duration(minutes=30)
    expected_reasons: tuple[re.Pattern[str], ...] = ()


Inputs = ScenarioInput[WorkerHealthSettings]


class Memory(Outages):
    # The nodes that are known to have taken jobs with them.
    took_jobs: str = ""
    # By queue, the nodes whose failure has left it with none.
    stranded: dict[str, str] = {}


def find(inputs: Inputs, memory: Memory) -> Findings:
    state, at = inputs.snapshot.state, inputs.at
    if state is None:
        return Findings(rest_absent=False)
    unhealthy = {name: group for group in state.nodes.unhealthy for name in expand(group.nodes)}
    for name in expand(inputs.announced_nodes):
        memory.outages.setdefault(name, Outage(at, None)).confirmed = True
    was_watching = inputs.previous_at is not None and at - inputs.previous_at <= _SUDDEN_WINDOW
    flapping = memory.note_failures(unhealthy, at, was_watching=was_watching)
    failed = memory.confirm(unhealthy, at, inputs.threshold(), inputs.suspected_nodes)
    not_back = memory.follow_recoveries(state, unhealthy, at, inputs.settings.cluster.resolve_after)
    confirmed = {name for name, outage in memory.outages.items() if outage.confirmed}
    groups = [(group, confirmed.intersection(expand(group.nodes))) for group in (*state.nodes.unhealthy, *not_back)]
    report = NodeReport(state, [(group, members) for group, members in groups if members], memory)
    told = confirmed.intersection(expand(memory.took_jobs))
    memory.took_jobs = fold(told | report.took_jobs)
    if report.out:
        # The notice that first names a node tells the rest of it too.
        quiet = {*failed, *inputs.silenced_nodes}
        news = [f"{abridge(named)} {words.verb(len(named))} flapping"] if (named := {*flapping} - quiet) else []
        if named := report.took_jobs - told - quiet:
            news.append(f"{abridge(named)} took jobs with {words.verb(len(named), 'it', 'them')}")
        return Findings([_situation(inputs, memory, report, failed, news)])
    memory.stranded = {}
    nodes_seen = inputs.visibility.cause != "nodes_unknown"
    return Findings(below_threshold={""} if unhealthy else set(), rest_absent=nodes_seen)


def _situation(inputs: Inputs, memory: Memory, report: NodeReport, failed: list[str], news: list[str]) -> Situation:
    """`failed` are the nodes that have just met the threshold."""
    out = report.out
    unexpected = {name for name, group in out.items() if not group.known}
    lines = report.details()
    if alarms := "; ".join(_why_critical(inputs, memory, report, unexpected)):
        lines.append(f"Critical: {alarms}.")
    counts = ((name, len(memory.failures.get(name, ()))) for name in failed if name not in inputs.silenced_nodes)
    repeats = sorted((name, count) for name, count in counts if count > 1)
    groups = [msgspec.to_builtins(group) | {"nodes": abridge(members, 300)} for group, members in report.groups[:12]]
    lost = {"lost_jobs": msgspec.to_builtins(report.lost_jobs)} if report.lost_jobs else {}
    return Situation(
        scenario="worker_health",
        scope="",
        severity="critical" if alarms else "warning" if unexpected else "info",
        count=len(out),
        summary=report.headline(),
        details=(*lines, report.next_step(inputs.snapshot.hints)),
        evidence={"groups": groups, "queues": dict([*report.cost.items()][:20]), "recent_failures": dict(repeats[:20])}
        | lost,
        hash=set_digest(f"{name} {report.condition_of(name)}" for name in out),
        since=min(out[name].since or memory.outages[name].first_seen for name in unexpected or out),
        nodes=fold(out),
        newly_failed=fold(failed),
        news=(*(f"{name} has failed {count} times in 7 d" for name, count in repeats[:5]), *news),
    )


def _why_critical(inputs: Inputs, memory: Memory, report: NodeReport, unexpected: set[str]) -> Iterator[str]:
    """Nodes that a person has drained or silenced count only where they leave work with nowhere to run."""
    outages = {name: memory.outages[name] for name in unexpected - inputs.silenced_nodes}
    failed = {name for name, outage in outages.items() if outage.failed and not outage.turned_at}
    if len(failed) >= max(_CRITICAL_LEAST, _CRITICAL_SHARE * report.powered):
        yield f"{len(failed):,} of the {report.powered:,} powered nodes have failed"
    # Failures count from when they began, so the window has to cover the threshold too.
    oldest = inputs.at - _SUDDEN_WINDOW - inputs.settings.cluster.after
    sudden = [report.out[name] for name in failed if (at := memory.outages[name].failed_at) and at > oldest]
    if len(sudden) < _SMALL_SHARE * report.powered:
        # Where the scheduler does not say who drained a few nodes, it may well have been a person.
        sudden = [group for group in sudden if group.by or group.state not in DRAINED]
    if len(sudden) >= _SUDDEN_COUNT:
        yield f"{len(sudden):,} nodes failed within {words.duration(_SUDDEN_WINDOW)}"
    stranded = {
        queue.name: queue.stranded_by
        for queue in report.stranded
        if not (unexpected if queue.stranded_jobs else failed).isdisjoint(expand(queue.stranded_by))
    }
    # Nodes that flap are not back, or each of their failures would be a page.
    flapping = {name for name in failed if outages[name].flaps}
    memory.stranded = {name: each for name, each in memory.stranded.items() if flapping >= {*expand(each)}} | stranded
    if memory.stranded:
        yield f"no {'' if stranded else 'steady '}node is left in {words.listing(list(stranded or memory.stranded))}"
    if starved := [queue.name for queue in report.starved if not unexpected.isdisjoint(expand(queue.sole_nodes))]:
        yield f"no node is left for some jobs in {words.listing(starved)}"


SCENARIO = ClusterScenario(
    name="worker_health",
    settings=WorkerHealthSettings,
    memory=Memory,
    find=find,
    all_clear="no node is unhealthy any more",
    unit="node",
    names_nodes=True,
    needs_jobs=False,
    explains=True,
)
