import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.model.errors import OutageError, PollError
from schedwatch.model.observation import Observation
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.schedulers.source import SourceState
from schedwatch.store import Change, fetch

log = structlog.get_logger()

_ASK_EVERY_SECONDS = 3600
_RETRY_SECONDS = 300
_LONGEST_WAIT_SECONDS = 10
# Hidden jobs show only while they run.
_HIDDEN_COUNTS_FOR = timedelta(days=1)

# Gives None if there is no way to read the configuration, and raises if there is one and it fails.
Ask = Callable[[], Awaitable[bool | None]]


class PrivacyCheck:
    """Learns whether PrivateData hides users' jobs from each other, and remembers it. It cannot fail a poll."""

    def __init__(self, timeout: timedelta, state: SourceState | None) -> None:
        self._timeout, self._state = timeout.total_seconds(), state
        self._known: Privacy | None = None
        self._ask_at, self._failed = float("-inf"), False

    async def marked(self, observation: Observation, poll_started: float, ask: Ask) -> Observation:
        def in_spare_time() -> asyncio.Timeout:
            left = poll_started + self._timeout - time.monotonic()
            return asyncio.timeout(min(left / 2, _LONGEST_WAIT_SECONDS))

        today, stored = observation.at.date(), None
        if self._state:
            with suppress(OutageError, TimeoutError):
                async with in_spare_time():
                    stored = await fetch(self._state.store, self._state.key(PRIVACY), Privacy)
        known = self._known or stored or Privacy()
        configured, hidden_on = known.configured, known.hidden_on
        if time.monotonic() >= self._ask_at:
            answer = await self._answer(ask, in_spare_time())
            configured = configured if answer is None else answer
        if configured is not None:
            private = configured
        else:
            hidden_on = today if _hides_jobs_from_us(observation) else hidden_on
            private = self._failed or (hidden_on is not None and today - hidden_on <= _HIDDEN_COUNTS_FOR)
        self._known = Privacy(private=private, configured=configured, hidden_on=hidden_on)
        if self._state and self._known != stored:
            change = Change(put={self._state.key(PRIVACY): msgspec.json.encode(self._known)})
            with suppress(OutageError, TimeoutError):
                async with in_spare_time():
                    await self._state.store.commit(change)
        return replace(observation, private=private)

    async def _answer(self, ask: Ask, limit: asyncio.Timeout) -> bool | None:
        self._ask_at, self._failed = time.monotonic() + _RETRY_SECONDS, True
        try:
            async with limit:
                answer = await ask()
        except (PollError, ValueError, TimeoutError) as error:
            log.warning("cannot tell whether PrivateData hides jobs", error=str(error) or "no answer in time")
            return None
        self._ask_at, self._failed = time.monotonic() + _ASK_EVERY_SECONDS, False
        return answer


def _hides_jobs_from_us(observation: Observation) -> bool:
    """Most busy nodes have no job that we can see. A few may, since nodes and jobs are read at different instants."""
    busy = {node.name for node in observation.nodes.values() if node.allocated}
    unexplained = busy.difference(*[job.placement for job in observation.jobs.values() if job.placement])
    return not observation.refused_jobs and 2 * len(unexplained) > len(busy)
