"""Learns whether slurmdbd and its database answer. An idle controller shows no sign of either."""

import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from schedwatch.model import words
from schedwatch.model.errors import ConfigError, PollError
from schedwatch.model.scheduler_health import PartState
from schedwatch.schedulers.background import Background
from schedwatch.schedulers.slow_facts import SpareTime

# Looking up one job by its index costs the database nothing. Unlike a ping, it also waits for a locked table.
PROBED_JOB = "1"

_HANGS_AFTER = timedelta(seconds=5)
_POLLS_BETWEEN_PROBES = {"up": 4, "down": 1, None: 20}
# While jobs start and the controller has no backlog, its records are getting through.
_MORE_POLLS_IF_CALM = 6
_OUTAGE = re.compile(r"database|slurmdb|persistent connection|PersistInit|DBD_", re.IGNORECASE)
_NOT_ALLOWED = re.compile(r"authenticat|credential|denied|version", re.IGNORECASE)


class Answer(NamedTuple):
    """With no state, accounting cannot be asked."""

    state: PartState | None
    error: str = ""
    hangs: bool = False


Probe = Callable[[], Awaitable[Answer]]


def failed_with(error: str) -> Answer:
    """A missing command or a refused login says nothing about accounting."""
    return Answer("down" if _OUTAGE.search(error) and not _NOT_ALLOWED.search(error) else None, words.clip(error, 200))


class AccountingCheck:
    """Probes beside the polls, each of which takes the last answer that has come."""

    def __init__(self, timeout: timedelta, *, single_poll: bool) -> None:
        self._patience, self._must_wait = min(_HANGS_AFTER, timeout / 3).total_seconds(), single_poll
        self._probe, self._answer, self._polls_to_next = Background[Answer](), Answer(None), 0
        # The controller's backlog and completed jobs at the last poll, if the probe was failing then.
        self._before: tuple[float, int] | None = None
        self._records_arrive = self._overdue = False

    async def answer(
        self, probe: Probe, backlog: float | None, completed: int | None, spare: SpareTime, *, calm: bool = False
    ) -> Answer:
        self._take()
        self._polls_to_next -= 1
        waited = self._probe.waited
        if self._polls_to_next <= (-_MORE_POLLS_IF_CALM if calm and self._answer.state == "up" else 0):
            self._probe.start(partial(_ask, probe))
        if self._must_wait:
            self._must_wait, seconds = False, min(self._patience, spare.seconds)
            await self._probe.wait(seconds)
            self._take()
            waited = None if self._probe.waited is None else seconds
        if waited is not None and waited >= self._patience:
            error = f"slurmdbd or its database hangs: a query has had no answer for {words.duration(waited)}"
            self._answer, self._overdue = Answer("down", error, hangs=True), True
        return self._unless_records_arrive(backlog, completed)

    def start_afresh(self) -> None:
        """After a failed poll: the probe may hang on a connection that has been lost."""
        self._probe.cancel()
        self._polls_to_next = 0

    async def close(self) -> None:
        await self._probe.close()

    def _take(self) -> None:
        if answer := self._probe.take():
            # A database that takes minutes over each query is not up.
            self._answer, self._overdue = self._answer if self._overdue else answer, False
            self._polls_to_next = _POLLS_BETWEEN_PROBES[self._answer.state]

    def _unless_records_arrive(self, backlog: float | None, completed: int | None) -> Answer:
        """A firewall may keep this machine from slurmdbd, and not the controller."""
        answer, before = self._answer, self._before
        if answer.state != "down" or answer.hangs or backlog is None or completed is None:
            self._before, self._records_arrive = None, False
            return answer
        self._before = backlog, completed
        if before and backlog != before[0]:
            self._records_arrive = backlog < before[0]
        elif before and completed > before[1]:
            self._records_arrive = not backlog
        return Answer("up", answer.error) if self._records_arrive else answer


async def _ask(probe: Probe) -> Answer:
    try:
        return await probe()
    except (PollError, ConfigError) as error:
        return Answer(None, words.clip(str(error), 200))
