"""What a poll tries to read, and can do without."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from schedwatch.model.errors import PollError
from schedwatch.schedulers.records import UNREADABLE
from schedwatch.schedulers.slow_facts import SpareTime

T = TypeVar("T")


class Gaps:
    """`found` says what could not be read, and why."""

    def __init__(self, spare: SpareTime, run: Callable[..., Awaitable[str]]) -> None:
        self._spare, self._run, self.found = spare, run, list[str]()

    async def read(self, what: str, parse: Callable[[str], T], *command: str) -> T | None:
        try:
            async with self._spare.limit():
                return parse(await self._run(*command))
        except (PollError, TimeoutError, *UNREADABLE) as error:
            self.found.append(f"{what} cannot be read: {str(error) or f'{command[0]} gave no answer in time'}")
        return None
