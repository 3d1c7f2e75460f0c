"""Why a scenario did or did not notify."""

from msgspec import Struct

from schedwatch.alerting import Decision, Incident, ScenarioSettings
from schedwatch.analysis import Analysis, summarise_exits
from schedwatch.model.exits import Exits


class LongestWait(Struct):
    """The job that is nearest to counting as stalled."""

    job: str
    queue: str
    seconds: int


class Explanation(Struct):
    """A scenario's decision, with what it rested on."""

    decision: Decision
    incident: Incident | None
    settings: ScenarioSettings
    margin: LongestWait | Exits | None


def margin_of(decision: Decision, analysis: Analysis) -> LongestWait | Exits | None:
    """Two scenarios count as absent right up to their threshold, so how near they are has to be measured."""
    match decision.scenario, decision.reason:
        case "pend_stall", "absent" if job := analysis.longest_waiting:
            waited, threshold = analysis.waited_seconds(job), analysis.settings.stall_threshold(job.queue)
            return LongestWait(job.id, job.queue, waited) if waited < threshold.total_seconds() else None
        case "exit_burst", "absent" if (exits := summarise_exits(analysis)).failed:
            return exits
    return None
