import asyncio
import secrets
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

    def _extending(self, holder: bytes | None, change: Change) -> Change:
        return replace(
            change,
            expect={**change.expect, self._key: holder},
            put={**change.put, self._key: self._owner},
            lifetimes={**change.lifetimes, self._key: self.lifetime},
        )

    async def acquire(self) -> bool:
        """Takes it if it is free, and renews it if it is ours."""
        return await self.commit(Change()) or await self._store.commit(self._extending(None, Change()))

    async def commit(self, change: Change) -> bool:
        """Applies the change, and renews, only if the lease is still ours."""
        return await self._store.commit(self._extending(self._owner, change))

    async def release(self) -> None:
        with suppress(OutageError, TimeoutError):
            async with asyncio.timeout(2):
                await self._store.commit(Change(expect={self._key: self._owner}, delete=[self._key]))

    async def keep_during(self, work: Awaitable[T]) -> T:
        renewing = asyncio.create_task(self._renew_forever())
        try:
            return await work
        finally:
            renewing.cancel()

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self.lifetime.total_seconds() / 3)
            with suppress(OutageError):
                await self.commit(Change())
