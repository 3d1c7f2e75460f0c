"""Works out the controller's health from its settings, its totals and its answers, from one poll to the next."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from msgspec.structs import replace

from schedwatch.model.observation import Observation
from schedwatch.model.scheduler_health import Load, PartState, SchedulerHealth
from schedwatch.model.words import clip
from schedwatch.schedulers.slow_facts import SpareTime
from schedwatch.schedulers.slurm.accounting import AccountingCheck, Answer, Probe
from schedwatch.schedulers.slurm.configuration import Configuration
from schedwatch.schedulers.slurm.counters import Counters

# The main loop runs every sched_interval, even with no job. It may skip a turn, while jobs are completing.
_MISSED_TURNS, _LEAST_TURN_SECONDS, _UNKNOWN_TURN_SECONDS = 3, 2, 200
_MANY_THREADS = 128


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
        counters: Counters,
        reply_seconds: float,
        probe: Probe | None,
        spare: SpareTime,
    ) -> Observation:
        health, figures = configuration.health if configuration else SchedulerHealth(), observation.diagnostics
        answer = Answer("absent" if health.accounting == "absent" else None)
        if self._accounting and probe and not answer.state:
            answer = await self._accounting.answer(probe, figures.get("accounting_queue"), counters.completed, spare)
        strained = reply_seconds >= 1 or figures.get("server_threads", 0) >= _MANY_THREADS
        health = replace(
            health,
            accounting=answer.state,
            accounting_error=answer.error if answer.state == "down" else "",
            scheduling=self._main_loop(configuration, counters, observation.at),
            refused_submissions=self._count_refused(counters),
            reply_seconds=max(0, int(reply_seconds)),
            load=self._load(counters if strained else None, observation.at),
            accounting_command="sacctmgr show cluster",
            settings_command="scontrol show config | grep ^Scheduler",
        )
        if counters.cycles is not None:
            self._last = counters._replace(by_user=Counter)
        unasked = answer.error and answer.state != "down"
        gaps = [f"accounting cannot be asked from here: {answer.error}"] if unasked else []
        return replace(observation, health=health, gaps=(*observation.gaps, *gaps))

    def _main_loop(self, configuration: Configuration | None, counters: Counters, at: datetime) -> PartState | None:
        configured = configuration.health.scheduling if configuration else None
        if configured == "off":
            self._cycled_at = None
            return "off"
        if counters.cycles is None:
            return None
        if ran := self._last.cycles is not None and counters.cycles not in (0, self._last.cycles):
            self._seen_running = True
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
