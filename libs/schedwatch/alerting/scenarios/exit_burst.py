"""Jobs are failing in numbers."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.model import words
from schedwatch.model.exits import Exits
from schedwatch.model.settings import Duration

_MANY_USERS = 5


class ExitBurstSettings(ScenarioSettings, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=1)] = 10
    window: Duration = Duration(minutes=10)
    share: Annotated[float, Meta(ge=0, le=1)] = 0.2


class Memory(Struct):
    since: datetime | None = None
    # The burst's failures: by slice of time while they are in the window, then as one sum.
    slices: dict[int, int] = {}
    earlier: int = 0


def find(inputs: ScenarioInput[ExitBurstSettings], memory: Memory) -> Findings:
    state, settings = inputs.snapshot.state, inputs.settings.cluster
    if state is None:
        return Findings(rest_absent=False)
    exits = state.exits
    begins = exits.failed >= settings.count and exits.failed >= settings.share * exits.ended
    lasts = memory.since is not None and exits.failed * 2 >= settings.count
    if not (begins or lasts):
        memory.since, memory.slices, memory.earlier = None, {}, 0
        return Findings()
    memory.since = memory.since or inputs.at
    memory.earlier += sum(count for start, count in memory.slices.items() if start < min(exits.slices))
    memory.slices = {start: max(count, memory.slices.get(start, 0)) for start, count in exits.slices.items()}
    if not inputs.lasted(memory.since, settings.after):
        return Findings(below_threshold={""})
    return Findings([_situation(inputs, exits, memory.earlier + sum(memory.slices.values()))])


def _situation(inputs: ScenarioInput[ExitBurstSettings], exits: Exits, total: int) -> Situation:
    blame = exits.attribution
    assert blame
    # One user's bad day, on top of everyone's usual failures, is not many users being hit.
    others_failed, others_ended = exits.failed - exits.most_of_one_user, exits.ended - exits.most_of_one_user
    many_hit = (
        exits.users >= _MANY_USERS
        and others_failed >= inputs.settings.cluster.share * others_ended
        and blame.cause not in ("user", "array")
    )
    recent = f"{exits.failed:,} in the last {words.duration(exits.window_seconds)}"
    statuses = ", ".join(f"{count:,} with {status}" for status, count in exits.by_status.items())
    return Situation(
        scenario="exit_burst",
        scope="",
        severity="critical" if blame.cause == "node" or many_hit else "warning",
        count=total,
        summary=f"{words.plural(total, 'job')} failed",
        details=(
            f"Cause: {blame.why}",
            f"Failed: {recent}, of {exits.ended:,} that ended; {statuses}",
            f"Latest: {', '.join(exits.latest)}",
            next_step(inputs.snapshot.hints.exits),
        ),
        evidence={
            **msgspec.to_builtins(blame),
            "failed": exits.failed,
            "ended": exits.ended,
            "users": exits.users,
            "by_status": exits.by_status,
        },
        hash=exits.hash,
        since=datetime.fromtimestamp(min(exits.slices), UTC),
        causes=() if blame.cause == "cannot_tell" else (f"{blame.cause} {blame.culprit}".strip(),),
    )


SCENARIO = ClusterScenario(
    name="exit_burst",
    settings=ExitBurstSettings,
    memory=Memory,
    find=find,
    all_clear="the burst of failures is over",
    unit="failed job",
)
