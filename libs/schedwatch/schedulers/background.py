"""A request that may hang, and so runs beside the polls."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A request that is given up goes on holding a thread of its server. So it is given up only in case it was lost.
_LOST_AFTER_SECONDS = 900


class Background(Generic[T]):
    """One request at a time. Its owner must call `close`."""

    def __init__(self) -> None:
        self._task: asyncio.Task[T] | None = None
        self._started = 0.0
        self._ending: set[asyncio.Task[T]] = set()

    @property
    def waited(self) -> float | None:
        """For how many seconds the request has had no answer. None if there is no such request."""
        return time.monotonic() - self._started if self._task and not self._task.done() else None

    def start(self, request: Callable[[], Coroutine[Any, Any, T]]) -> bool:
        """False if an earlier request is still unanswered."""
        if self.waited is not None and self.waited < _LOST_AFTER_SECONDS:
            return False
        self.cancel()
        self._task, self._started = asyncio.create_task(request()), time.monotonic()
        return True

    async def wait(self, seconds: float) -> None:
        if self._task:
            await asyncio.wait([self._task], timeout=seconds)

    def take(self) -> T | None:
        """The answer, once, if it has come."""
        if self._task and self._task.done():
            task, self._task = self._task, None
            return task.result()
        return None

    def cancel(self) -> None:
        if task := self._task:
            self._task = None
            self._ending.add(task)
            task.add_done_callback(self._ended)
            task.cancel()

    async def close(self) -> None:
        self.cancel()
        if self._ending:
            await asyncio.wait(self._ending)

    def _ended(self, task: asyncio.Task[T]) -> None:
        self._ending.discard(task)
        # Or asyncio would log an error that nobody is waiting for.
        if not task.cancelled():
            task.exception()
