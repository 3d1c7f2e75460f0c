import asyncio
import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from schedwatch.model.errors import OutageError
from schedwatch.store.protocol import Change, Store

T = TypeVar("T")


class Lease:
    """The right to do one job, held by one replica at a time. It lapses unless it is renewed."""

    def __init__(self, store: Store, key: str, lifetime: timedelta) -> None:
        self._store, self._key, self.lifetime = store, key, lifetime
        self._owner = secrets.token_hex(8).encode()
        self._until = 0.0

    @property
    def seconds_left(self) -> float:
        """By our own clock. A store that has lost its data may have forgotten it sooner."""
        return max(0, self._until - time.monotonic())

    async def _extend(self, holder: bytes | None, change: Change) -> bool:
        until = time.monotonic() + self.lifetime.total_seconds()
        extending = replace(
            change,
            expect={**change.expect, self._key: holder},
            put={**change.put, self._key: self._owner},
            lifetimes={**change.lifetimes, self._key: self.lifetime},
        )
        if committed := await self._store.commit(extending):
            self._until = until
        return committed

    async def acquire(self) -> bool:
        """Takes it if it is free, and renews it if it is ours."""
        return await self.commit(Change()) or await self._extend(None, Change())

    async def commit(self, change: Change) -> bool:
        """Applies the change, and renews, only if the lease is still ours."""
        return await self._extend(self._owner, change)

    async def release(self) -> None:
        self._until = 0
        with suppress(OutageError, TimeoutError):
            async with asyncio.timeout(2):
                await self._store.commit(Change(expect={self._key: self._owner}, delete=[self._key]))

    async def keep_during(self, work: Awaitable[T]) -> T:
        """Most work is over before the first renewal is due, and then costs only a timer."""
        renewing: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            self.seconds_left / 3, lambda: renewing.append(asyncio.create_task(self._renew_forever()))
        )
        try:
            return await work
        finally:
            timer.cancel()
            for task in renewing:
                task.cancel()

    async def _renew_forever(self) -> None:
        while True:
            with suppress(OutageError):
                await self.commit(Change())
            await asyncio.sleep(self.lifetime.total_seconds() / 3)
