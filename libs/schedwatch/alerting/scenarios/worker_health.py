"""Nodes are unhealthy. Each node has its own threshold, because a large cluster always has one out."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.alerting.timers import Timers
from schedwatch.model import words
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.settings import Duration
from schedwatch.model.snapshot import ClusterState, NodeGroup

_CRITICAL_SHARE, _CRITICAL_LEAST = 0.1, 3
_SUDDEN_COUNT, _SUDDEN_WINDOW = 5, timedelta(minutes=10)
_REPEAT_WINDOW, _MAX_REPEATS = timedelta(days=7), 20
_SHOWN_GROUPS = 6
_NOT_BACK = {"maintenance": "in maintenance after failing", "unknown": "not reported since failing"}


class WorkerHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=1)
    cooldown: Duration = Duration(minutes=5)
    known_after: Duration = Duration(days=7)
    expected_reasons: tuple[re.Pattern[str], ...] = ()


Inputs = ScenarioInput[WorkerHealthSettings]


class Outage(Struct, array_like=True):
    first_seen: datetime
    # None if it had failed, at some unknown time, before we watched.
    failed_at: datetime | None
    # It has met the threshold.
    confirmed: bool = False
    healthy_since: datetime | None = None
    # How many node records were unreadable when it was last seen. It cannot be one of those.
    refused: int = 0


class Memory(Timers):
    """Its timers are those of the outages that are not yet confirmed."""

    outages: dict[str, Outage] = {}
    failures: dict[str, list[datetime]] = {}


def find(inputs: Inputs, memory: Memory) -> Findings:
    state = inputs.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    unhealthy = {name: group for group in state.nodes.unhealthy for name in expand(group.nodes)}
    for name in expand(inputs.announced_nodes):
        memory.outages.setdefault(name, Outage(inputs.at, None)).confirmed = True
    newly_failed = _confirm_failures(inputs, memory, unhealthy)
    groups = [*state.nodes.unhealthy, *_follow_recoveries(inputs, memory, state, unhealthy)]
    confirmed = {name for name, outage in memory.outages.items() if outage.confirmed}
    if out := [(group, members) for group in groups if (members := confirmed.intersection(expand(group.nodes)))]:
        return Findings([_situation(inputs, memory, state, out, newly_failed)])
    nodes_seen = inputs.visibility.cause != "nodes_unknown"
    return Findings(below_threshold={""} if unhealthy else set(), rest_absent=nodes_seen)


def _confirm_failures(inputs: Inputs, memory: Memory, unhealthy: dict[str, NodeGroup]) -> list[str]:
    """Times the unhealthy nodes, and returns those that have only now met the threshold."""
    at, week_ago = inputs.at, inputs.at - _REPEAT_WINDOW
    was_watching = inputs.previous_at is not None and at - inputs.previous_at <= _SUDDEN_WINDOW
    for name in unhealthy.keys() - memory.outages.keys():
        memory.outages[name] = Outage(at, at if was_watching else unhealthy[name].since)
    unconfirmed = {name for name in unhealthy if not memory.outages[name].confirmed}
    confirmed = memory.lasting(unconfirmed, at, lambda _: inputs.threshold())
    for name in confirmed:
        memory.outages[name].confirmed = True
        del memory.since[name], memory.balances[name]
        earlier = [time for time in memory.failures.get(name, ()) if time > week_ago]
        memory.failures[name] = [*earlier, at][-_MAX_REPEATS:]
    memory.failures = {name: times for name, times in memory.failures.items() if times[-1] > week_ago}
    return confirmed


def _follow_recoveries(
    inputs: Inputs, memory: Memory, state: ClusterState, unhealthy: Collection[str]
) -> list[NodeGroup]:
    """Forgets the nodes that have recovered. Returns those that are no longer shown as unhealthy, but not as up."""
    if not memory.outages:
        return []
    unknown, unjudged = set(expand(state.nodes.unknown)), set(expand(state.nodes.unjudged))
    refused, unreported, in_maintenance = state.refused - state.refused_jobs, [], []
    for name, outage in list(memory.outages.items()):
        if name in unhealthy:
            outage.healthy_since, outage.refused = None, refused
        elif not outage.confirmed:
            if name not in memory.since:
                del memory.outages[name]
        elif name in unjudged and name not in unknown and not outage.healthy_since:
            in_maintenance.append(name)
        elif name in unknown or (refused > outage.refused and not outage.healthy_since):
            outage.healthy_since = None
            unreported.append(name)
        else:
            outage.healthy_since = outage.healthy_since or inputs.at
            if inputs.at - outage.healthy_since >= inputs.settings.cluster.resolve_after:
                del memory.outages[name]
    return [
        NodeGroup(nodes=fold(unreported), state="unknown"),
        NodeGroup(nodes=fold(in_maintenance), state="maintenance", known=True),
    ]


def _situation(
    inputs: Inputs, memory: Memory, state: ClusterState, groups: list[tuple[NodeGroup, set[str]]], failed: list[str]
) -> Situation:
    """`groups` has each group with those of its nodes that have met the threshold; `failed`, those that just did."""
    out = {name: group for group, members in groups for name in members}
    unexpected = {name for name, group in out.items() if not group.known}
    powered = state.nodes.total - state.nodes.by_state.get("powered_off", 0)
    lines = [_describe(group, members) for group, members in groups[:_SHOWN_GROUPS]]
    if others := [name for _, members in groups[_SHOWN_GROUPS:] for name in members]:
        lines.append(f"Also: {abridge(others)}")
    lines += _impact(state)
    if alarms := "; ".join(_why_critical(inputs, memory, state, unexpected, powered)):
        lines.append(f"Critical: {alarms}.")
    repeats = sorted((name, len(memory.failures[name])) for name in failed if len(memory.failures[name]) > 1)
    return Situation(
        scenario="worker_health",
        scope="",
        severity="critical" if alarms else "warning" if unexpected else "info",
        count=len(out),
        summary=_summary(out, powered),
        details=(*lines, next_step(inputs.snapshot.hints.nodes)),
        evidence={
            "groups": [msgspec.to_builtins(group) | {"nodes": abridge(members, 300)} for group, members in groups[:12]],
            "queues": dict([(queue.name, queue.lost) for queue in state.queues if queue.lost][:20]),
            "recent_failures": dict(repeats[:20]),
        },
        hash=set_digest(f"{name} {group.state}" for name, group in out.items()),
        since=min(out[name].since or memory.outages[name].first_seen for name in unexpected or out),
        nodes=fold(out),
        newly_failed=fold(failed),
        news=tuple(f"{name} has failed {count} times in 7 d" for name, count in repeats[:5]),
    )


def _summary(out: dict[str, NodeGroup], powered: int) -> str:
    states = {group.state for group in out.values()}
    condition = next(iter(states)) if len(states) == 1 else "unhealthy"
    subject = next(iter(out)) if len(out) == 1 else f"{len(out):,} of {powered:,} nodes"
    long_known = "maintenance" not in states and all(group.known for group in out.values())
    summary = f"{subject} {words.verb(len(out))} {_NOT_BACK.get(condition, condition)}"
    return f"{summary}, and long known to be" if long_known else summary


def _impact(state: ClusterState) -> Iterator[str]:
    if costs := [f"{queue.name} loses {words.amounts(queue.lost)}" for queue in state.queues if queue.lost]:
        yield "Cost: " + "; ".join(costs[:4]) + (f"; and {len(costs) - 4} more queues" if costs[4:] else "")
    stalls = [(queue, stall) for queue in state.queues for stall in queue.stalls if stall.cause == "nodes_unhealthy"]
    if stalled := [f"{words.plural(stall.tasks, 'job')} in {queue.name}" for queue, stall in stalls]:
        yield f"Stalled by this: {words.listing(stalled)}"


def _why_critical(inputs: Inputs, memory: Memory, state: ClusterState, out: set[str], powered: int) -> Iterator[str]:
    if len(out) >= max(_CRITICAL_LEAST, _CRITICAL_SHARE * powered):
        yield f"{len(out) / powered:.0%} of the powered nodes are out"
    # Failures count from when they began, so the window has to cover the threshold too.
    oldest = inputs.at - _SUDDEN_WINDOW - inputs.settings.cluster.after
    sudden = sum(1 for name in out if (failed_at := memory.outages[name].failed_at) and failed_at > oldest)
    if sudden >= _SUDDEN_COUNT:
        yield f"{sudden:,} nodes failed within {words.duration(_SUDDEN_WINDOW)}"
    stranded = [
        queue.name
        for queue in state.queues
        if not out.isdisjoint(members := expand(queue.stranded_by))
        and all(memory.outages[name].confirmed for name in members)
    ]
    if stranded:
        yield f"no node is left in {words.listing(stranded)}"


def _describe(group: NodeGroup, members: set[str]) -> str:
    if group.state in _NOT_BACK:
        return f"{_NOT_BACK[group.state].capitalize()}: {abridge(members)}"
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
    names_nodes=True,
    needs_jobs=False,
)
