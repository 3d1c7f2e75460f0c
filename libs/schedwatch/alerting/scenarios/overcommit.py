"""A node holds more than it has."""

import msgspec

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.alerting.timers import Timers
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.settings import Duration


class OvercommitSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=1)


def find(inputs: ScenarioInput[OvercommitSettings], memory: Timers) -> Findings:
    state = inputs.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    found = state.overcommit
    nodes = memory.lasting(set(expand(found.nodes)), inputs.at, lambda _: inputs.threshold())
    if not nodes:
        return Findings(below_threshold={""} if found.nodes else set(), rest_absent=not found.unjudged)
    shown = [excess for excess in found.worst if excess.node in nodes]
    lines = [excess.describe() for excess in shown]
    if others := set(nodes) - {excess.node for excess in shown}:
        lines.append(f"Also: {abridge(others)}")
    situation = Situation(
        scenario="overcommit",
        scope="",
        severity="warning",
        count=len(nodes),
        summary=f"{nodes[0]} holds more than it has"
        if len(nodes) == 1
        else f"{len(nodes):,} nodes hold more than they have",
        details=(*lines, next_step("schedwatch nodes {}", nodes[0])),
        evidence={"worst": msgspec.to_builtins(shown)},
        hash=set_digest(nodes),
        since=min(memory.since[name] for name in nodes),
        causes=tuple(nodes),
        nodes=fold(nodes),
    )
    return Findings([situation])


SCENARIO = ClusterScenario(
    name="overcommit",
    settings=OvercommitSettings,
    memory=Timers,
    find=find,
    all_clear="no node holds more than it has",
    unit="node",
    names_nodes=True,
)
