"""The cluster, or part of it, cannot be seen."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation


class NoDataSettings(ScenarioSettings, frozen=True, kw_only=True):
    polls: Annotated[int, Meta(ge=1)] = 3


class Memory(Struct):
    # Polls that did not see the cluster whole, less those that did. So a rare good poll hides nothing.
    polls: int = 0
    # The same for critical causes alone, so that a standing warning does not make one failed poll a page.
    critical_polls: int = 0
    since: datetime | None = None


def find(inputs: ScenarioInput[NoDataSettings], memory: Memory) -> Findings:
    settings, seen = inputs.settings.cluster, inputs.visibility
    critical = seen.severity == "critical"
    memory.polls, memory.critical_polls = (
        min(max(count + (1 if bad else -1), 0), settings.polls)
        for count, bad in ((memory.polls, seen.cause), (memory.critical_polls, critical))
    )
    memory.since = (memory.since or inputs.at) if memory.polls else None
    if not (seen.cause and memory.since):
        return Findings()
    polls = memory.critical_polls if critical else memory.polls
    if not (inputs.timers_met or polls >= settings.polls) or not inputs.lasted(memory.since, settings.after):
        return Findings(below_threshold={""})
    situation = Situation(
        scenario="no_data",
        scope="",
        severity=seen.severity,
        count=1,
        summary=seen.summary,
        details=(
            f"Cause: {seen.why}",
            "Open incidents stay open until it can be seen again.",
            "Next: schedwatch check",
        ),
        evidence={"cause": seen.cause, "error": seen.why},
        hash=seen.cause,
        since=memory.since,
        causes=(seen.cause,),
    )
    return Findings([situation])


SCENARIO = ClusterScenario(
    name="no_data",
    settings=NoDataSettings,
    memory=Memory,
    find=find,
    all_clear="the cluster can be seen again",
    needs_jobs=False,
)
