"""Nodes are unhealthy. Each node has its own threshold, because a large cluster always has one out."""

import re
from collections import Counter
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.alerting.scenario import (
    ClusterScenario,
    Findings,
    ScenarioInput,
    ScenarioSettings,
    Situation,
    next_step,
)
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


class Outage(Struct, array_like=True):
    first_seen: datetime
    # None if it had failed, at some unknown time, before we looked.
    failed_at: datetime | None
    confirmed: bool = False
    healthy_since: datetime | None = None
    # How many node records were unreadable when it was last seen. It cannot be one of those.
    refused: int = 0


class Memory(Timers):
    """Its timers are those of the outages that are not yet confirmed."""

    outages: dict[str, Outage] = {}
    failures: dict[str, list[datetime]] = {}


def find(look: ScenarioInput[WorkerHealthSettings], memory: Memory) -> Findings:
    state = look.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    unhealthy = {name: group for group in state.nodes.unhealthy for name in expand(group.nodes)}
    for name in expand(look.announced_nodes):
        memory.outages.setdefault(name, Outage(look.at, None)).confirmed = True
    newly_failed = _confirm_failures(look, memory, unhealthy)
    groups = [*state.nodes.unhealthy, *_not_yet_back(look, memory, state, unhealthy)]
    confirmed = {name for name, outage in memory.outages.items() if outage.confirmed}
    out = [(group, members) for group in groups if (members := confirmed.intersection(expand(group.nodes)))]
    if out:
        return Findings([_situation(look, memory, state, out, newly_failed)])
    return Findings(below_threshold={""} if unhealthy else set(), rest_absent=look.visibility.cause != "nodes_unknown")


def _confirm_failures(
    look: ScenarioInput[WorkerHealthSettings], memory: Memory, unhealthy: dict[str, NodeGroup]
) -> list[str]:
    watching = look.previous_at is not None and look.at - look.previous_at <= _SUDDEN_WINDOW
    for name in unhealthy.keys() - memory.outages.keys():
        memory.outages[name] = Outage(look.at, look.at if watching else unhealthy[name].since)
    unconfirmed = {name for name in unhealthy if not memory.outages[name].confirmed}
    confirmed = memory.lasting(unconfirmed, look.at, lambda _: look.threshold())
    oldest = look.at - _REPEAT_WINDOW
    for name in confirmed:
        memory.outages[name].confirmed = True
        del memory.since[name], memory.balances[name]
        memory.failures[name] = [*(at for at in memory.failures.get(name, ()) if at > oldest), look.at][-_MAX_REPEATS:]
    memory.failures = {name: times for name, times in memory.failures.items() if times[-1] > oldest}
    return confirmed


def _not_yet_back(
    look: ScenarioInput[WorkerHealthSettings], memory: Memory, state: ClusterState, unhealthy: dict[str, NodeGroup]
) -> list[NodeGroup]:
    """Forgets the nodes that have recovered. Returns those that are no longer shown as unhealthy, but not as up."""
    unknown, unjudged = (
        set(expand(names if memory.outages else "")) for names in (state.nodes.unknown, state.nodes.unjudged)
    )
    refused, unseen, in_maintenance = state.refused - state.refused_jobs, list[str](), list[str]()
    for name, outage in list(memory.outages.items()):
        if name in unhealthy:
            outage.healthy_since, outage.refused = None, refused
        elif not outage.confirmed:
            if name not in memory.since:
                del memory.outages[name]
        elif name in unknown or (outage.healthy_since is None and (name in unjudged or refused > outage.refused)):
            outage.healthy_since = None
            (in_maintenance if name in unjudged and name not in unknown else unseen).append(name)
        else:
            outage.healthy_since = outage.healthy_since or look.at
            if look.at - outage.healthy_since >= look.tuning.cluster.resolve_after:
                del memory.outages[name]
    return [
        NodeGroup(nodes=fold(unseen), state="unknown"),
        NodeGroup(nodes=fold(in_maintenance), state="maintenance", known=True),
    ]


def _situation(
    look: ScenarioInput[WorkerHealthSettings],
    memory: Memory,
    state: ClusterState,
    groups: list[tuple[NodeGroup, set[str]]],
    newly_failed: list[str],
) -> Situation:
    out = {name: group for group, members in groups for name in members}
    active = {name for name, group in out.items() if not group.known}
    powered = state.nodes.total - state.nodes.by_state.get("powered_off", 0)
    alarms = _alarms(look, memory, state, active, powered)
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
    ending = "" if active or "maintenance" in states else ", and long known to be"
    subject = next(iter(out)) if len(out) == 1 else f"{len(out):,} of {powered:,} nodes"
    repeats = sorted((name, len(memory.failures[name])) for name in newly_failed if len(memory.failures[name]) > 1)
    starts = (group.since or memory.outages[name].first_seen for name, group in out.items() if name in (active or out))
    return Situation(
        scenario="worker_health",
        scope="",
        severity="critical" if alarms else "warning" if active else "info",
        count=len(out),
        summary=f"{subject} {words.verb(len(out))} {_NOT_BACK.get(condition, condition)}{ending}",
        details=(*lines, *(f"Critical: {alarm}." for alarm in alarms), next_step(look.snapshot.hints.nodes)),
        evidence={
            "groups": [msgspec.to_builtins(group) | {"nodes": abridge(members, 300)} for group, members in groups[:12]],
            "queues": {name: queue.lost for name, queue in list(losses.items())[:20]},
            "recent_failures": dict(repeats[:20]),
        },
        hash=set_digest(f"{name} {group.state}" for name, group in out.items()),
        since=min(starts),
        nodes=fold(out),
        newly_failed=fold(newly_failed),
        news=tuple(f"{name} has failed {count} times in 7 d" for name, count in repeats[:5]),
    )


def _alarms(
    look: ScenarioInput[WorkerHealthSettings], memory: Memory, state: ClusterState, active: set[str], powered: int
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
