"""The cluster, or part of it, cannot be seen."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from schedwatch.alerting.scenario import ClusterScenario, Findings, Look, ScenarioSettings, Situation
from schedwatch.model import words
from schedwatch.model.severity import Severity
from schedwatch.model.snapshot import Snapshot


class NoDataSettings(ScenarioSettings, frozen=True, kw_only=True):
    polls: Annotated[int, Meta(ge=1)] = 3


class Memory(Struct):
    polls: int = 0
    since: datetime | None = None


def find(look: Look[NoDataSettings], memory: Memory) -> Findings:
    if look.snapshot.state and look.snapshot.state.sees_all:
        memory.polls, memory.since = 0, None
        return Findings()
    settings = look.tuning.cluster
    memory.polls += 1
    memory.since = memory.since or look.at
    if not (look.timers_met or memory.polls >= settings.polls) or not look.lasted(memory.since, settings.after):
        return Findings(below_threshold={""})
    cause, severity, summary, why = _blindness(look.snapshot)
    situation = Situation(
        scenario="no_data",
        scope="",
        severity=severity,
        count=1,
        summary=summary,
        details=(f"Cause: {why}", "Open incidents stay open until it can be seen again.", "Next: schedwatch check"),
        evidence={"cause": cause, "error": why},
        hash=cause,
        since=memory.since,
        causes=(cause,),
    )
    return Findings([situation])


def _blindness(snapshot: Snapshot) -> tuple[str, Severity, str, str]:
    state = snapshot.state
    if state is None:
        return "unreadable", "critical", "the cluster cannot be read", snapshot.error or ""
    if state.refused:
        return ("records_refused", "warning", f"{words.plural(state.refused, 'record')} cannot be read", state.refusal)
    assert state.hidden_jobs
    why = (
        f"Nodes hold {words.amount('cpu', state.hidden_jobs.allocated_cpu)}, and the visible jobs explain "
        f"{words.number(state.hidden_jobs.explained_cpu)}. Read the cluster as a user who may see every job."
    )
    return "jobs_hidden", "critical", "jobs are hidden, so only nodes are judged", why


SCENARIO = ClusterScenario(
    name="no_data", settings=NoDataSettings, memory=Memory, find=find, all_clear="the cluster can be seen again"
)
