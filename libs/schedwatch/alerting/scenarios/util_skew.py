"""Some of a queue's nodes are hot while others are cold."""

from datetime import datetime

import msgspec

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.alerting.timers import Timers
from schedwatch.model.settings import Duration
from schedwatch.model.snapshot import Skew


class UtilSkewSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=30)
    cooldown: Duration = Duration(hours=6)


def find(inputs: ScenarioInput[UtilSkewSettings], memory: Timers) -> Findings:
    state = inputs.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    skews = {queue.name: queue.skew for queue in state.queues if queue.skew}
    lasting = memory.lasting(skews, inputs.at, inputs.threshold)
    return Findings(
        [_situation(name, skews[name], memory.since[name]) for name in lasting],
        below_threshold=skews.keys() - lasting,
        rest_absent=inputs.visibility.cause != "nodes_unknown",
    )


def _situation(queue: str, skew: Skew, since: datetime) -> Situation:
    by_load = skew.measure == "load"
    hot, cold = ("overloaded", "idle") if by_load else ("over 80% used", "under 11%")
    return Situation(
        scenario="util_skew",
        scope=queue,
        severity="warning",
        count=skew.hot + skew.cold,
        summary=f"{skew.measure} in {queue} is lopsided" + ("" if by_load else " while work waits"),
        details=(
            f"Hot ({hot}), {skew.hot:,} of {skew.of:,} nodes: {skew.hot_nodes}",
            f"Cold ({cold}), {skew.cold:,} of {skew.of:,} nodes: {skew.cold_nodes}",
            next_step("schedwatch nodes --buckets --queue {}", queue),
        ),
        evidence=msgspec.to_builtins(skew),
        hash=skew.hash,
        since=since,
        causes=("load" if by_load else "allocation",),
    )


SCENARIO = ClusterScenario(
    name="util_skew",
    settings=UtilSkewSettings,
    memory=Timers,
    find=find,
    all_clear="{} is no longer lopsided",
    unit="node",
    per_queue=True,
)
