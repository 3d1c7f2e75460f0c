"""What is wrong with the scheduler itself at one poll. Each check gives a fault, "fine", or None if it cannot tell."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct, field

from schedwatch.model import words
from schedwatch.model.reasons import EXPECTED_CODES
from schedwatch.model.records import Amount
from schedwatch.model.severity import Severity
from schedwatch.model.snapshot import ClusterState

SCHEDULING_OFF = "scheduling_off"

# These stand in for the limits that a scheduler does not show. docs/scenarios/scheduler_health.md has their sources.
_ACCOUNTING_QUEUE, _SERVER_THREADS, _TIMEOUT_SECONDS, _BACKFILL_SECONDS = 10_000, 256, 10, 300
_NEARLY_ALL = 0.9
_AGENT_BACKLOG, _AGENT_FLOOD = 100, 1000
_LEAST_RISES, _LEAST_GROWTH, _LEAST_REFUSED = 3, 10, 10


class Fault(NamedTuple):
    """`cause` is news once in an incident. `command` is empty for the scheduler's usual one."""

    cause: str
    severity: Severity
    summary: str
    details: tuple[str, ...] = ()
    command: str = ""


Result = Fault | Literal["fine"] | None


class Growth(Struct):
    """How a queue has risen since it last fell."""

    low: float | None = None
    last: float = 0
    rises: int = 0
    draining: bool = False

    def follow(self, size: Amount | None) -> None:
        if size is None:
            return
        if self.low is None or size < self.last:
            self.low, self.rises, self.draining = size, 0, self.low is not None
        elif size > self.last:
            self.rises, self.draining = self.rises + 1, False
        self.last = size

    @property
    def is_steady(self) -> bool:
        return self.rises >= _LEAST_RISES and self.last - (self.low or 0) >= _LEAST_GROWTH

    def describe(self) -> str:
        return f", up from {words.number(self.low or 0)}" if self.rises else ""


class Trends(Struct):
    """What the checks remember of earlier polls."""

    accounting_queue: Growth = field(default_factory=Growth)
    agent_queue: Growth = field(default_factory=Growth)
    # The last poll, and its numbers of running and waiting jobs.
    polled_at: datetime | None = None
    jobs: tuple[int, int] | None = None
    # Since when backfill has had work that it has not done.
    backfill_due_since: datetime | None = None


def check_scheduler(state: ClusterState, trends: Trends, at: datetime) -> dict[str, Result]:
    """Updates the trends in place. Of two faults of one severity, the earlier makes the headline."""
    trends.accounting_queue.follow(state.diagnostics.get("accounting_queue"))
    trends.agent_queue.follow(state.diagnostics.get("agent_queue"))
    backfill = _backfill(state, trends, at)
    scheduling = _scheduling(state, backfill)
    starts_nothing = isinstance(scheduling, Fault) and scheduling.cause == SCHEDULING_OFF
    return {
        "scheduling": scheduling,
        "admission": _admission(state),
        "accounting": _accounting(state),
        "accounting_queue": _accounting_queue(state, trends.accounting_queue),
        "server_threads": _server_threads(state),
        "replies": _replies(state),
        "agent_queue": _agent_queue(state, trends.agent_queue),
        "cycle": _cycle(state),
        "backfill": "fine" if starts_nothing else backfill,
        "backfill_cycle": _backfill_cycle(state),
        "checks": _own_checks(state),
        "submissions": _submissions(state),
    }


def _waiting(state: ClusterState) -> int:
    """Leaving out the waits that someone chose."""
    return sum(count for code, count in state.pending.by_reason.items() if code not in EXPECTED_CODES)


def _waiting_for_room(state: ClusterState) -> int:
    return sum(state.pending.by_reason.get(code, 0) for code in ("no_resource", "priority"))


def jobs_wait(count: int) -> str:
    return f"; {words.plural(count, 'job')} {words.verb(count, 'waits', 'wait')}" if count else ""


def _off_by(state: ClusterState) -> tuple[str, ...]:
    off_by = words.clip(state.health.off_by, 200)
    return (f"Cause: the scheduler's settings have {off_by}.",) if off_by else ()


def _scheduling(state: ClusterState, backfill: Result) -> Result:
    health, waiting = state.health, _waiting(state)
    if health.scheduling not in ("off", "down"):
        return health.scheduling and "fine"
    how, command = ("is off", health.settings_command) if health.scheduling == "off" else ("has stopped", "")
    may_backfill = health.backfill == "up" or (health.backfill is None and health.scheduling == "down")
    if not (may_backfill and backfill == "fine"):
        summary = f"scheduling {how}, so no job starts{jobs_wait(waiting)}"
        return Fault(SCHEDULING_OFF, "critical" if waiting else "warning", summary, _off_by(state), command)
    summary = f"the main scheduling loop {how}, so only backfill starts jobs{jobs_wait(waiting)}"
    return Fault("main_loop", "warning" if waiting else "info", summary, _off_by(state), command)


def _admission(state: ClusterState) -> Result:
    if state.health.admission != "down":
        return state.health.admission and "fine"
    waiting, details = _waiting(state), (f"Sign: {words.clip(state.health.admission_error, 200)}.",)
    summary = f"the controller that admits jobs has stopped{jobs_wait(waiting)}"
    return Fault("admission_stopped", "critical" if waiting else "warning", summary, details)


def _backfill(state: ClusterState, trends: Trends, at: datetime) -> Result:
    health, waiting = state.health, _waiting_for_room(state)
    age = state.diagnostics.get("backfill_age_seconds")
    overdue = _backfill_is_overdue(state, trends, at)
    harm = f"so small jobs cannot go ahead{jobs_wait(waiting)}"
    if health.backfill == "off":
        severity: Severity = "warning" if waiting else "info"
        return Fault("backfill_off", severity, f"backfill is off, {harm}", _off_by(state), health.settings_command)
    if health.backfill == "down" or overdue:
        details = (f"Its last cycle was {words.duration(age)} ago.",) if age else ()
        return Fault("backfill_stopped", "warning", f"backfill has stopped, {harm}", details)
    return "fine" if health.backfill or age is not None else None


def _backfill_is_overdue(state: ClusterState, trends: Trends, at: datetime) -> bool:
    """Backfill rests while no job waits for room, and while nothing has changed since its last cycle."""
    health, age, waiting = state.health, state.diagnostics.get("backfill_age_seconds"), _waiting_for_room(state)
    jobs, polled_at, due_since = trends.jobs, trends.polled_at or at, trends.backfill_due_since
    trends.jobs, trends.polled_at, trends.backfill_due_since = (state.running, state.pending.tasks), at, None
    if age is None or not waiting or health.backfill in ("off", "absent"):
        return False
    turn = health.backfill_every_seconds + health.max_backfill_seconds or _BACKFILL_SECONDS
    # What happened within this many seconds came after the last cycle, even if clocks differ a little.
    unseen, waited = age - turn, state.pending.longest_wait_seconds
    if due_since and (at - due_since).total_seconds() < age:
        trends.backfill_due_since = due_since
    elif waited < unseen:
        trends.backfill_due_since = at - timedelta(seconds=waited if waiting == _waiting(state) else 0)
    elif (state.exits.ended and state.exits.window_seconds < unseen) or (
        jobs not in (None, trends.jobs) and (at - polled_at).total_seconds() < unseen
    ):
        trends.backfill_due_since = at
    return (at - (trends.backfill_due_since or at)).total_seconds() > 2 * turn


def _backfill_cycle(state: ClusterState) -> Result:
    health, figures = state.health, state.diagnostics
    # The last cycle's length stands for as long as backfill rests.
    if health.backfill in ("off", "absent") or not (_waiting_for_room(state) or state.hidden_jobs):
        return "fine"
    if (microseconds := figures.get("backfill_last_microseconds")) is None:
        return None
    seconds, most = microseconds / 1e6, health.max_backfill_seconds
    if seconds <= 2 * (most or _BACKFILL_SECONDS):
        return "fine"
    details = (f"It is meant to stop after {words.duration(most)}.",) if most else ()
    summary = f"a backfill cycle takes {words.duration(seconds)}, so jobs start late"
    return Fault("backfill_slow", "warning", summary, details)


def _accounting(state: ClusterState) -> Result:
    health = state.health
    if health.accounting != "down":
        return health.accounting and "fine"
    details = [f"Cause: {words.clip(health.accounting_error, 300)}"] if health.accounting_error else []
    if size := state.diagnostics.get("accounting_queue"):
        details.append(f"Backlog: {words.plural(size, 'record')}.{_room_for_records(state)}")
    summary = "accounting is down, so job history cannot be read or saved"
    return Fault("accounting_down", "warning", summary, tuple(details), health.accounting_command)


def _room_for_records(state: ClusterState) -> str:
    most = state.health.max_accounting_queue
    return f" The scheduler keeps up to {most:,}, and then records are lost." if most else ""


def _accounting_queue(state: ClusterState, growth: Growth) -> Result:
    health = state.health
    if (size := state.diagnostics.get("accounting_queue")) is None:
        return None
    most, records = health.max_accounting_queue, words.plural(size, "record")
    if most and size >= most / 2:
        fate = "records are being lost" if size >= most - 1 else "records are lost when it is full"
        summary = f"accounting's backlog is at {words.number(size)} of {most:,}; {fate}"
        severity: Severity = "warning" if growth.draining and size < _NEARLY_ALL * most else "critical"
        return Fault("accounting_full", severity, summary, (), health.accounting_command)
    # While accounting is down, that fault gives the backlog.
    if health.accounting == "down" or not (growth.is_steady or (not most and size >= _ACCOUNTING_QUEUE / 2)):
        return "fine"
    summary = f"accounting is falling behind: {records} wait to be saved{growth.describe()}"
    details = (_room_for_records(state).strip(),) if most else ()
    return Fault("accounting_behind", "warning", summary, details, health.accounting_command)


def _load(state: ClusterState) -> tuple[str, ...]:
    # Of a few requests, most are our own.
    if not (load := state.health.load) or load.per_second < 10:
        return ()
    sender = f", {load.percent}% of them from {words.clip(load.user, 40)}" if load.user else ""
    commonest = f"; the commonest is {words.clip(load.request)}" if load.request else ""
    return (f"Load: {load.per_second:,} requests a second{sender}{commonest}.",)


def _server_threads(state: ClusterState) -> Result:
    if (busy := state.diagnostics.get("server_threads")) is None:
        return None
    most = state.health.max_server_threads or _SERVER_THREADS
    if busy < _NEARLY_ALL * most:
        return "fine"
    summary = f"the scheduler is swamped by requests: {words.plural(busy, 'thread')} are busy, so commands are slow"
    return Fault("overloaded", "warning", summary, _load(state))


def _replies(state: ClusterState) -> Result:
    if (seconds := state.health.reply_seconds) is None:
        return None
    timeout = state.health.timeout_seconds or _TIMEOUT_SECONDS
    if seconds < timeout / 2:
        return "fine"
    summary = f"the scheduler takes {words.duration(seconds)} to answer; commands fail at {words.duration(timeout)}"
    return Fault("overloaded", "warning", summary, _load(state))


def _agent_queue(state: ClusterState, growth: Growth) -> Result:
    if (size := state.diagnostics.get("agent_queue")) is None:
        return None
    if size < _AGENT_FLOOD and not (size > _AGENT_BACKLOG and growth.is_steady):
        return "fine"
    summary = f"{words.plural(size, 'message')} to nodes wait to be sent{growth.describe()}, so jobs start and end late"
    return Fault("agent_queue", "warning", summary)


def _cycle(state: ClusterState) -> Result:
    if state.health.scheduling in ("off", "down"):
        return "fine"
    if (microseconds := state.diagnostics.get("cycle_last_microseconds")) is None:
        return None
    seconds = microseconds / 1e6
    if seconds < (state.health.timeout_seconds or _TIMEOUT_SECONDS):
        return "fine"
    summary = f"a scheduling cycle takes {words.duration(seconds)}, and commands time out meanwhile"
    return Fault("cycle_slow", "warning", summary)


def _own_checks(state: ClusterState) -> Result:
    failed = state.health.failed_checks
    count = state.diagnostics.get("failed_health_checks") if failed is None else len(failed)
    if count is None:
        return None
    # A node that holds too much fails one check, and has a scenario of its own.
    if count <= (failed is None and bool(state.overcommit.nodes)):
        return "fine"
    details = tuple(f"Failed: {words.clip(check, 200)}" for check in (failed or ())[:5])
    summary = f"the scheduler fails {words.number(count)} of its own health checks"
    return Fault("own_checks", "warning", summary, details)


def _submissions(state: ClusterState) -> Result:
    if (refused := state.health.refused_submissions) is None:
        return None
    if refused < _LEAST_REFUSED:
        return "fine"
    summary = f"the scheduler has refused the last {refused:,} submissions"
    doubt = "It does not show why, or whose they were. If a plain job is refused too, its log has the cause."
    return Fault("submissions_refused", "info", summary, (doubt,))
