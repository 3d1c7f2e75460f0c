"""Judges snapshots that are written by hand, so that a test of alerting rests on no diagnosis."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from schedwatch.alerting.judgement import ClusterRecord, judge, situations_now
from schedwatch.model.exits import Exits
from schedwatch.model.hostlist import expand
from schedwatch.model.snapshot import (
    ClusterState,
    NodeGroup,
    Nodes,
    Overcommit,
    Pending,
    QueueSummary,
    Snapshot,
    Stall,
    StarvedJob,
)
from tests.support.world import configure, minute


def out(names, state="drained", **fields):
    return NodeGroup(nodes=names, state=state, **fields)


def nodes(*unhealthy, total=100, powered_off=0, unknown="", maintenance="", **fields):
    states = Counter(powered_off=powered_off, unknown=len(expand(unknown)), maintenance=len(expand(maintenance)))
    states.update(group.state for group in unhealthy for _ in expand(group.nodes))
    states["up"] = total - states.total()
    unjudged = ",".join(filter(None, (unknown, maintenance)))
    return Nodes(total=total, by_state=dict(+states), unhealthy=unhealthy, unjudged=unjudged, unknown=unknown, **fields)


def stall(cause="full", tasks=1, minutes=90, why="It is so.", **fields):
    return Stall(cause=cause, tasks=tasks, waited_seconds=minutes * 60, why=why, **fields)


def waiter(job="7", user="ada", tasks=1):
    return StarvedJob(
        id=job, queue="batch", user=user, tasks=tasks, request="4 CPUs", waited_seconds=0, reason=None, cause="full"
    )


def queue(*stalls, name="batch", **fields):
    return QueueSummary(name=name, state="open", stalls=stalls, **{"longest": (waiter(),), **fields})


HEALTHY = ClusterState(
    nodes=nodes(),
    resources={},
    running=0,
    pending=Pending(jobs=0, tasks=0, stalled=0, most_starved=(), by_reason={}),
    queues=(),
    exits=Exits(window_seconds=600, ended=0, failed=0),
    overcommit=Overcommit(),
    diagnostics={},
)


def snapshot(at, error=None, clock_steps=0, **state):
    state = None if error else replace(HEALTHY, **state)
    return Snapshot(cluster="alpha", at=minute(at), clock_steps=clock_steps, error=error, state=state)


class Timeline:
    """One scenario on one cluster. The record is stored and read again before each poll, as detect does."""

    def __init__(self, scenario, toml=""):
        self.scenario, self.record, self.silenced = scenario, ClusterRecord(), frozenset()
        self.configure(toml)

    def configure(self, toml):
        self.settings = configure(f"[detect.{self.scenario}]\n{toml}").rules_of("alpha").scenarios

    def poll(self, *minutes, **fields):
        """Polls a cluster that is healthy but for `fields` at each of these minutes, and returns the notices."""
        notices = []
        for at in minutes:
            self.record = msgspec.json.decode(msgspec.json.encode(self.record), type=ClusterRecord)
            judgement = judge(self.record, snapshot(at, **fields), self.settings, self.silenced)
            notices += [each for each in judgement.notices if each.scenario == self.scenario]
            self.decisions = {each.scope: each for each in judgement.decisions if each.scenario == self.scenario}
        return notices

    def reasons(self, *minutes, scope="", **fields):
        """As `poll`, but returns why each poll did or did not notify."""
        found = []
        for at in minutes:
            self.poll(at, **fields)
            found.append(self.decisions[scope].reason)
        return found

    def situation(self, scope=""):
        """As last seen, whether or not it was announced."""
        return self.record.incident(self.scenario, scope).situation

    def check(self, **fields):
        """What `schedwatch check` finds in a single poll."""
        return [each for each in situations_now(snapshot(0, **fields), self.settings) if each.scenario == self.scenario]


def shown(found):
    """What people read of a notice or a situation."""
    return [f"{found.severity}: {found.summary}", *found.details]
