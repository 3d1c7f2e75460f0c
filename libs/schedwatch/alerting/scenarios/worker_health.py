"""Nodes are unhealthy. Each node has its own threshold, because a large cluster always has one out."""

import re
from collections import Counter
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.alerting.scenario import ClusterScenario, Findings, Look, ScenarioSettings, Situation, next_step
from schedwatch.model import words
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.settings import Duration
from schedwatch.model.snapshot import ClusterState, NodeGroup

_CRITICAL_SHARE, _CRITICAL_LEAST = 0.1, 3
_SUDDEN_COUNT, _SUDDEN_WINDOW = 5, timedelta(minutes=10)
_REPEAT_WINDOW, _MAX_REPEATS = timedelta(days=7), 20
_SHOWN_GROUPS = 6


class WorkerHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=1)
    cooldown: Duration = Duration(minutes=5)
    known_after: Duration = Duration(days=7)
    expected_reasons: tuple[re.Pattern[str], ...] = ()


class Outage(Struct, array_like=True):
    first_seen: datetime
    # None if it had failed, at some unknown time, before we looked.
    failed_at: datetime | None
    confirmed: bool = False
    healthy_since: datetime | None = None


class Memory(Struct):
    outages: dict[str, Outage] = {}
    failures: dict[str, list[datetime]] = {}


def find(look: Look[WorkerHealthSettings], memory: Memory) -> Findings:
    state = look.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    unhealthy = {name: group for group in state.nodes.unhealthy for name in expand(group.nodes)}
    _forget_recovered(look, memory, state, unhealthy)
    newly_failed = _confirm_failures(look, memory, unhealthy)
    out = {name: group for name, group in unhealthy.items() if memory.outages[name].confirmed}
    unrecovered = [name for name, outage in memory.outages.items() if outage.confirmed and not outage.healthy_since]
    if out:
        return Findings([_situation(look, memory, state, out, unrecovered, newly_failed)])
    if unhealthy:
        return Findings(below_threshold={""})
    return Findings(rest_absent=not unrecovered and not state.refused)


def _forget_recovered(
    look: Look[WorkerHealthSettings], memory: Memory, state: ClusterState, unhealthy: dict[str, NodeGroup]
) -> None:
    unjudged = set(expand(state.nodes.unjudged)) if memory.outages else set()
    for name, outage in list(memory.outages.items()):
        if name in unhealthy or (outage.confirmed and (name in unjudged or state.refused)):
            outage.healthy_since = None
            continue
        outage.healthy_since = outage.healthy_since or look.at
        if not outage.confirmed or look.at - outage.healthy_since >= look.tuning.cluster.resolve_after:
            del memory.outages[name]
    oldest = look.at - _REPEAT_WINDOW
    memory.failures = {name: times for name, times in memory.failures.items() if times[-1] > oldest}


def _confirm_failures(look: Look[WorkerHealthSettings], memory: Memory, unhealthy: dict[str, NodeGroup]) -> list[str]:
    watching = look.previous_at is not None and look.at - look.previous_at <= _SUDDEN_WINDOW
    confirmed = []
    for name, group in unhealthy.items():
        if name not in memory.outages:
            memory.outages[name] = Outage(look.at, look.at if watching else group.since)
        outage = memory.outages[name]
        if not outage.confirmed and look.lasted(outage.first_seen, look.tuning.cluster.after):
            outage.confirmed = True
            confirmed.append(name)
            recent = [at for at in memory.failures.get(name, ()) if look.at - at < _REPEAT_WINDOW]
            memory.failures[name] = [*recent, look.at][-_MAX_REPEATS:]
    return confirmed


def _situation(
    look: Look[WorkerHealthSettings],
    memory: Memory,
    state: ClusterState,
    out: dict[str, NodeGroup],
    unrecovered: list[str],
    newly_failed: list[str],
) -> Situation:
    active = {name for name, group in out.items() if not group.known}
    powered = state.nodes.total - state.nodes.by_state.get("powered_off", 0)
    alarms = _alarms(look, memory, state, active, powered)
    groups = [(group, members) for group in state.nodes.unhealthy if (members := out.keys() & expand(group.nodes))]
    lines = [_describe(group, members) for group, members in groups[:_SHOWN_GROUPS]]
    if others := [name for _, members in groups[_SHOWN_GROUPS:] for name in members]:
        lines.append(f"Also: {abridge(others)}")
    losses = {queue.name: queue for queue in state.queues if queue.lost}
    if costs := [f"{name} loses {words.amounts(queue.lost)}" for name, queue in losses.items()]:
        lines.append("Cost: " + "; ".join(costs[:4]) + (f"; and {len(costs) - 4} more queues" if costs[4:] else ""))
    starved = [
        f"{words.plural(stall.tasks, 'job')} in {queue.name}"
        for queue in state.queues
        for stall in queue.stalls
        if stall.cause == "nodes_unhealthy"
    ]
    if starved:
        lines.append(f"Stalled by this: {words.listing(starved)}")
    states = Counter(group.state for group in out.values())
    condition = next(iter(states)) if len(states) == 1 else "unhealthy"
    subject = next(iter(out)) if len(out) == 1 else f"{len(out):,} of {powered:,} nodes"
    repeats = sorted((name, len(memory.failures[name])) for name in newly_failed if len(memory.failures[name]) > 1)
    starts = (group.since or memory.outages[name].first_seen for name, group in out.items() if name in (active or out))
    return Situation(
        scenario="worker_health",
        scope="",
        severity="critical" if alarms else "warning" if active else "info",
        count=len(out),
        summary=f"{subject} {words.verb(len(out))} {condition}" + ("" if active else ", and long known to be"),
        details=(*lines, *(f"Critical: {alarm}." for alarm in alarms), next_step(look.snapshot.hints.nodes)),
        evidence={
            "groups": [msgspec.to_builtins(group) | {"nodes": abridge(members, 300)} for group, members in groups[:12]],
            "queues": {name: queue.lost for name, queue in list(losses.items())[:20]},
            "recent_failures": dict(repeats[:20]),
        },
        hash=set_digest(f"{name} {group.state}" for name, group in out.items()),
        since=min(starts),
        nodes=fold(unrecovered),
        newly_failed=fold(newly_failed),
        news=tuple(f"{name} has failed {count} times in 7 d" for name, count in repeats[:5]),
    )


def _alarms(
    look: Look[WorkerHealthSettings], memory: Memory, state: ClusterState, active: set[str], powered: int
) -> list[str]:
    alarms = []
    if len(active) >= max(_CRITICAL_LEAST, _CRITICAL_SHARE * powered):
        alarms.append(f"{len(active) / powered:.0%} of the powered nodes are out")
    # Failures count from when they began, so the window has to cover the threshold too.
    oldest = look.at - _SUDDEN_WINDOW - look.tuning.cluster.after
    sudden = sum(1 for name in active if (failed_at := memory.outages[name].failed_at) and failed_at > oldest)
    if sudden >= _SUDDEN_COUNT:
        alarms.append(f"{sudden:,} nodes failed within {words.duration(_SUDDEN_WINDOW)}")
    stranded = [
        queue.name
        for queue in state.queues
        if not active.isdisjoint(members := expand(queue.stranded_by))
        and all(memory.outages[name].confirmed for name in members)
    ]
    if stranded:
        alarms.append(f"no node is left in {words.listing(stranded)}")
    return ["; ".join(alarms)] if alarms else []


def _describe(group: NodeGroup, members: set[str]) -> str:
    label = f"Known, {group.state}" if group.known else group.state.capitalize()
    reason = f' "{group.reason}"' if group.reason else " (no reason given)"
    return f"{label}: {abridge(members)}{reason}" + (f", set by {group.by}" if group.by else "")


SCENARIO = ClusterScenario(
    name="worker_health",
    settings=WorkerHealthSettings,
    memory=Memory,
    find=find,
    all_clear="no node is unhealthy any more",
    unit="node",
)
