"""Facts that change slowly or cost much to read. A poll can do without them, so they can never fail one."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Generic, TypeVar

import structlog

from schedwatch.model.errors import PollError
from schedwatch.schedulers.records import UNREADABLE

log = structlog.get_logger()
T = TypeVar("T")

_FRESH_SECONDS = 300
_KEEP_SECONDS = 3 * _FRESH_SECONDS
_LONGEST_WAIT_SECONDS = 10
# A fact may be read early a few times in a row, and then once in so many polls.
_EARLY_IN_A_ROW, _POLLS_PER_EARLY = 3, 10


class SpareTime:
    """What a poll that has just begun can spend on things that it does not need."""

    def __init__(self, timeout: timedelta) -> None:
        self._deadline = time.monotonic() + timeout.total_seconds()

    @property
    def seconds(self) -> float:
        return min((self._deadline - time.monotonic()) / 2, _LONGEST_WAIT_SECONDS)

    def limit(self) -> asyncio.Timeout:
        return asyncio.timeout(self.seconds)


class SlowFact(Generic[T]):
    """Its `value` is None until it has been read, and again if it cannot be read for long."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.value: T | None = None
        # Of the last attempt.
        self.error = ""
        self._tried_at = self._read_at = float("-inf")
        self._head_start = random.uniform(0, _FRESH_SECONDS / 2)
        self._credit = _EARLY_IN_A_ROW * _POLLS_PER_EARLY

    async def refresh(self, read: Callable[[], Awaitable[T | None]], spare: SpareTime, *, early: bool = False) -> bool:
        """Reads it if that is due, and says whether the value has changed."""
        return self.is_due(early=early) and await self.read(read, spare)

    def is_due(self, *, early: bool = False) -> bool:
        """Ask once in a poll, and `read` it if it is. `early`: this poll shows something new."""
        self._credit = min(self._credit + 1, _EARLY_IN_A_ROW * _POLLS_PER_EARLY)
        if time.monotonic() - self._tried_at < _FRESH_SECONDS:
            if not early or self.error or self._credit < _POLLS_PER_EARLY:
                return False
            self._credit -= _POLLS_PER_EARLY
        return True

    async def read(self, read: Callable[[], Awaitable[T | None]], spare: SpareTime) -> bool:
        """Says whether the value has changed. If not, it is still the same object."""
        now, before = time.monotonic(), self.value
        # Clusters that were started together do not go on reading together.
        self._tried_at, self._head_start = now - self._head_start, 0
        try:
            async with spare.limit():
                value = await read()
            self.value, self.error, self._read_at = before if value == before else value, "", now
        except (PollError, TimeoutError, *UNREADABLE) as error:
            self.error = str(error) or "no answer in time"
            log.debug("cannot read a slow fact", fact=self._name, error=self.error)
            if now - self._read_at > _KEEP_SECONDS:
                self.value = None
        return self.value is not before
