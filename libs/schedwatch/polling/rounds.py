"""When each cluster of a fleet is polled.

To wake every service and server for a single poll costs more than the poll. So a fleet is polled in a few rounds, and
the polls of a round are passed on together.
"""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

_ROUNDS, _MOST_IN_ROUND = 6, 20
# Many clusters may be behind one SSH server, which by default drops logins past the tenth that is under way.
_AT_ONCE = 4
_LONGEST_HOLD_SECONDS = 0.25


class Round:
    """The polls that begin at one time."""

    def __init__(self, phase: float, turns: asyncio.Semaphore) -> None:
        """`phase` is that time, as a share of the interval."""
        self.phase, self._turns = phase, turns
        self._under_way = 0
        self._held: tuple[asyncio.Event, asyncio.TimerHandle] | None = None

    @asynccontextmanager
    async def turn(self, longest_wait: float) -> AsyncIterator[None]:
        """Goes around a poll. It begins when few others are under way, and ends with the rest of its round."""
        self._under_way += 1
        try:
            async with AsyncExitStack() as stack:
                with suppress(TimeoutError):
                    async with asyncio.timeout(longest_wait):
                        await stack.enter_async_context(self._turns)
                yield
        finally:
            self._under_way -= 1
            if not self._under_way:
                self._pass_on()
        if self._under_way:
            loop = asyncio.get_running_loop()
            self._held = self._held or (asyncio.Event(), loop.call_later(_LONGEST_HOLD_SECONDS, self._pass_on))
            await self._held[0].wait()

    def _pass_on(self) -> None:
        if self._held:
            (over, timer), self._held = self._held, None
            timer.cancel()
            over.set()


@dataclass(frozen=True)
class Place:
    """A cluster's place in the fleet, which decides who polls it and when."""

    index: int
    round: Round
    # How long it waits for its turn, as a share of its interval. So slow polls spread out evenly, and no further.
    patience: float


def places(count: int) -> list[Place]:
    number, turns = min(count, max(_ROUNDS, math.ceil(count / _MOST_IN_ROUND))), asyncio.Semaphore(_AT_ONCE)
    rounds = [Round(index / number, turns) for index in range(number)]
    chosen = (rounds[index * number // count] for index in range(count))
    return [Place(index, each, index / count - each.phase) for index, each in enumerate(chosen)]
