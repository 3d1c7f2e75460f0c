"""schedwatch's own trouble. Each part of it that fails is an incident of its own."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from schedwatch.alerting.scenario import Findings, Scenario, ScenarioSettings, Situation
from schedwatch.alerting.timers import Timers
from schedwatch.model import words
from schedwatch.model.settings import Duration
from schedwatch.model.severity import Severity

# What its notices give as their cluster.
CLUSTER = "schedwatch"
_LONGEST_GAP = timedelta(seconds=10)


class SelfHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(seconds=30)
    cooldown: Duration = Duration(minutes=5)
    receiver_after: Duration = Duration(minutes=10)


class FailingReceiver(Struct, frozen=True):
    """A receiver that has taken nothing since `since`."""

    name: str
    since: datetime
    error: str
    min_severity: Severity


class SelfReport(Struct, frozen=True, kw_only=True):
    """How the services are doing."""

    bus_connected: bool = True
    missing_services: Sequence[str] = ()
    dead_letters: int = 0
    failing_receivers: Sequence[FailingReceiver] = ()
    # Why no history is being kept, where it has been before.
    history_problem: str = ""


def receiver_scope(name: str) -> str:
    return f"receiver {name}"


def find(report: SelfReport, settings: SelfHealthSettings, timers: Timers, at: datetime) -> Findings:
    # While we were stopped ourselves, nobody saw whether the trouble lasted.
    timers.skip_gap(at, _LONGEST_GAP)
    found = {situation.scope: situation for situation in _symptoms(report, settings, at)}
    lasting = timers.lasting(found, at, lambda scope: _threshold(settings, scope))
    return Findings([found[scope] for scope in lasting], below_threshold=found.keys() - lasting)


def _threshold(settings: SelfHealthSettings, scope: str) -> timedelta:
    """A receiver has had `receiver_after` already. It only gets the time to be tried again after a restart."""
    return min(settings.after, timedelta(seconds=10)) if scope.startswith(receiver_scope("")) else settings.after


def _situation(
    scope: str, severity: Severity, summary: str, *details: str, count: int = 1, causes: Sequence[str] = ()
) -> Situation:
    return Situation(
        scenario=SCENARIO.name,
        scope=scope,
        severity=severity,
        count=count,
        summary=summary,
        details=details,
        hash=summary,
        causes=tuple(causes),
    )


def _symptoms(report: SelfReport, settings: SelfHealthSettings, at: datetime) -> Iterator[Situation]:
    blind, status = "No cluster is watched meanwhile.", "Next: schedwatch status"
    # Without NATS, every replica signs off.
    if not report.bus_connected:
        yield _situation("services", "critical", "NATS cannot be reached", blind, status, causes=["NATS"])
    elif missing := report.missing_services:
        summary = f"no replica of {', '.join(missing)} is running"
        yield _situation("services", "critical", summary, blind, status, count=len(missing), causes=missing)
    if dead := report.dead_letters:
        summary = f"{words.plural(dead, 'message')} could not be handled"
        yield _situation("dead letters", "warning", summary, "Next: schedwatch dead-letters list", count=dead)
    if report.history_problem and report.bus_connected:
        cause, harm = f"Cause: {report.history_problem}", "The clusters are still watched."
        yield _situation("history", "warning", "no history is being kept", cause, harm, status)
    for receiver in report.failing_receivers:
        if at - receiver.since >= settings.receiver_after:
            yield _situation(
                receiver_scope(receiver.name),
                "critical" if receiver.min_severity == "critical" else "warning",
                f"the receiver {receiver.name} has failed for {words.duration(at - receiver.since)}",
                f"Cause: {receiver.error}",
                "Its notices wait until it works again.",
                status,
            )


SCENARIO = Scenario(name="self_health", settings=SelfHealthSettings, all_clear="the trouble with the {} is over")
