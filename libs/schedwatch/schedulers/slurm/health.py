"""Works out the controller's health from its settings, its totals and its answers, from one poll to the next."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from math import inf

from msgspec.structs import replace

from schedwatch.model.observation import Observation
from schedwatch.model.records import Amount
from schedwatch.model.scheduler_health import Load, PartState, SchedulerHealth
from schedwatch.model.words import clip
from schedwatch.schedulers.slow_facts import SpareTime
from schedwatch.schedulers.slurm.accounting import AccountingCheck, Answer, Probe
from schedwatch.schedulers.slurm.configuration import Configuration
from schedwatch.schedulers.slurm.counters import Counters

# The main loop runs every sched_interval, even with no job. It may skip a turn, while jobs are completing.
_MISSED_TURNS, _LEAST_TURN_SECONDS, _UNKNOWN_TURN_SECONDS = 3, 2, 200
_MANY_THREADS = 128
# Far below what counts as a fault. From these on, the figures are followed from poll to poll.
_CALM_BELOW = {"server_threads": 32, "agent_queue": 50, "accounting_queue": 10, "cycle_last_microseconds": 2_000_000}


class Stopwatch:
    """The time that we wait. What we spend on other clusters meanwhile is not the controller's."""

    def __init__(self) -> None:
        self.longest = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic() - time.process_time()
        try:
            yield
        finally:
            self.longest = max(self.longest, time.monotonic() - time.process_time() - started)


class HealthCheck:
    """Adds the scheduler's health to each observation. It cannot fail a poll."""

    def __init__(self, accounting: AccountingCheck | None) -> None:
        self._accounting = accounting
        self._last = Counters()
        self._cycled_at: datetime | None = None
        self._seen_running = False
        self._refused: int | None = None
        self._requests: tuple[datetime, Counter[str], Counter[str]] | None = None
        # What the last figures showed.
        self._refused_shown: int | None = None
        self._scheduling: PartState | None = None
        self._reply_seconds, self._backlog = 0.0, 0.0
        # Whether the last figures were so good that they may stand for a few polls.
        self.is_calm = False

    def start_afresh(self) -> None:
        if self._accounting:
            self._accounting.start_afresh()

    async def close(self) -> None:
        if self._accounting:
            await self._accounting.close()

    async def added_to(
        self,
        observation: Observation,
        configuration: Configuration | None,
        counters: Counters | None,
        reply_seconds: float,
        probe: Probe | None,
        spare: SpareTime,
        *,
        waits: bool = True,
        at_work: bool = False,
    ) -> Observation:
        """With no counters, this poll has not asked the controller for its figures, as the last were calm.

        `waits`: some job waits for room. `at_work`: one has started since the last poll.
        """
        health, figures = configuration.health if configuration else SchedulerHealth(), observation.diagnostics
        backlog, load = figures.get("accounting_queue"), None
        if counters:
            ran = self._last.cycles is not None and counters.cycles not in (None, 0, self._last.cycles)
            self._scheduling = self._main_loop(configuration, counters, observation.at, ran=ran)
            self._reply_seconds, refused = max(0, reply_seconds), self._count_refused(counters)
            strained = reply_seconds >= 1 or figures.get("server_threads", 0) >= _MANY_THREADS
            load = self._load(counters if strained else None, observation.at)
            rising, self._backlog = (backlog or 0) > self._backlog, backlog or 0
            self.is_calm = ran and not (strained or rising or refused) and _are_calm(figures, health, waits=waits)
            self._refused_shown = refused
            if counters.cycles is not None:
                self._last = counters._replace(by_user=Counter)
        elif health.scheduling == "off":
            self._scheduling, self.is_calm = "off", False
        answer = Answer("absent" if health.accounting == "absent" else None)
        if self._accounting and probe and not answer.state:
            completed, calm = counters.completed if counters else None, at_work and self.is_calm
            answer = await self._accounting.answer(probe, backlog, completed, spare, calm=calm)
        self.is_calm = self.is_calm and not (answer.state == "down" or (answer.state and answer.error))
        health = replace(
            health,
            accounting=answer.state,
            accounting_error=answer.error if answer.state == "down" else "",
            scheduling=self._scheduling,
            refused_submissions=self._refused_shown,
            reply_seconds=int(self._reply_seconds),
            load=load,
            accounting_command="sacctmgr show cluster",
            settings_command="scontrol show config | grep ^Scheduler",
        )
        unasked = answer.error and answer.state != "down"
        gaps = [f"accounting cannot be asked from here: {answer.error}"] if unasked else []
        return replace(observation, health=health, gaps=(*observation.gaps, *gaps))

    def _main_loop(
        self, configuration: Configuration | None, counters: Counters, at: datetime, *, ran: bool
    ) -> PartState | None:
        configured = configuration.health.scheduling if configuration else None
        if configured == "off":
            self._cycled_at = None
            return "off"
        if counters.cycles is None:
            return None
        self._seen_running |= ran
        cycled_at = self._cycled_at = at if ran else min(at, self._cycled_at or at)
        interval = configuration.main_loop_seconds if configuration else 0
        if (at - cycled_at).total_seconds() > _MISSED_TURNS * max(
            interval or _UNKNOWN_TURN_SECONDS, _LEAST_TURN_SECONDS
        ):
            return "down"
        return "up" if configured or self._seen_running else None

    def _count_refused(self, counters: Counters) -> int | None:
        last = self._last
        if counters.accepted is None or last.accepted is None:
            return None
        if counters.accepted > (last.accepted if counters.since == last.since else 0):
            self._refused = 0
        elif counters.submissions > last.submissions:
            self._refused = (self._refused or 0) + counters.submissions - last.submissions
        return self._refused

    def _load(self, counters: Counters | None, at: datetime) -> Load | None:
        before, self._requests = self._requests, counters and (at, counters.by_user(), counters.by_request)
        if not (before and self._requests and at > before[0]):
            return None
        by_user, by_request = self._requests[1] - before[1], self._requests[2] - before[2]
        if not (by_user and by_request):
            return None
        ((user, count),), ((request, _),) = by_user.most_common(1), by_request.most_common(1)
        return Load(
            per_second=round(by_user.total() / max(1, (at - before[0]).total_seconds())),
            user=clip(user, 40),
            percent=round(100 * count / by_user.total()),
            request=clip(request),
        )


def _are_calm(figures: Mapping[str, Amount], health: SchedulerHealth, *, waits: bool) -> bool:
    if health.scheduling != "up" or any(figures.get(name, 0) >= most for name, most in _CALM_BELOW.items()):
        return False
    # Backfill rests while no job waits for room.
    if health.backfill == "absent" or not waits:
        return True
    turn, length = health.backfill_every_seconds + health.max_backfill_seconds, health.max_backfill_seconds * 10**6
    return figures.get("backfill_age_seconds", inf) <= turn and figures.get("backfill_last_microseconds", 0) <= length
