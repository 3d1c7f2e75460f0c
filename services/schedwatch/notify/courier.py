"""Empties one receiver's queue, in order. A notice leaves the queue only after the receiver has it."""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
import structlog
from msgspec import Struct

from schedwatch.model.codec import UnreadableError, from_json
from schedwatch.model.errors import ConfigError
from schedwatch.model.notice import Notice
from schedwatch.notify.receiver import ReceiverSettings, RefusedError, RetryLaterError
from schedwatch.store import Change, Store
from schedwatch.store.lease import Lease
from schedwatch.telemetry.loops import forever

log = structlog.get_logger()

_LEASE = timedelta(seconds=5)
# How soon a replica finds notices that another has queued and not lived to deliver.
_IDLE_SECONDS = 1
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_RETRY_AFTER_SECONDS = 3600
_STOP_GRACE_SECONDS = 5
_MAX_REFUSED = 1000


def outbox(receiver: str) -> str:
    return f"outbox:{receiver}"


def refused_queue(receiver: str) -> str:
    return f"refused:{receiver}"


class Refusal(Struct, frozen=True):
    """A notice that was set aside, as it stood in the queue."""

    at: datetime
    error: str
    notice: bytes
    version: int = 1


class Courier:
    def __init__(self, receiver: ReceiverSettings, store: Store) -> None:
        self._receiver, self._store = receiver, store
        self._channel = receiver.open()
        self._queue = outbox(receiver.name)
        self._lease = Lease(store, f"lease:deliver:{receiver.name}", _LEASE)
        self._woken = asyncio.Event()
        self._failures = 0

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        structlog.contextvars.bind_contextvars(receiver=self._receiver.name)
        try:
            await forever("deliver", self._step)
        finally:
            await self._lease.release()
            await self._channel.close()

    async def _step(self) -> float:
        self._woken.clear()
        if await self._store.length(self._queue) and await self._lease.acquire():
            await self._lease.keep_during(self._drain())
            await self._lease.release()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), _IDLE_SECONDS)
        return 0

    async def _drain(self) -> None:
        while await self._lease.acquire() and (items := await self._store.head(self._queue, self._receiver.batch)):
            attempt = asyncio.create_task(self._attempt(items))
            try:
                rest = await asyncio.shield(attempt)
            except asyncio.CancelledError:
                # A clean stop finishes the delivery under way, so that it is not repeated.
                await asyncio.wait([attempt], timeout=_STOP_GRACE_SECONDS)
                attempt.cancel()
                raise
            await asyncio.sleep(rest)

    async def _attempt(self, items: list[bytes]) -> float:
        """Returns the seconds to rest."""
        try:
            notices = [from_json(item, Notice) for item in items]
            await self._channel.send(notices)
        except (RetryLaterError, ConfigError) as error:
            return self._back_off(error)
        except (RefusedError, UnreadableError) as error:
            if len(items) > 1:
                # One bad notice must not take the others with it.
                return await self._attempt(items[:1])
            await self._set_aside(items[0], str(error))
        else:
            await self._store.commit(Change(remove=[(self._queue, item) for item in items]))
            for notice in notices:
                log.info("delivered", id=notice.id)
        self._failures = 0
        return self._receiver.pace.total_seconds()

    def _back_off(self, error: Exception) -> float:
        self._failures += 1
        backoff = min(2.0 ** min(self._failures - 2, 10), _LONGEST_BACKOFF_SECONDS) * random.uniform(0.8, 1)
        asked = error.after_seconds if isinstance(error, RetryLaterError) else 0
        rest = min(asked, _LONGEST_RETRY_AFTER_SECONDS) or backoff
        log.warning("delivery failed", error=str(error), retry_in_seconds=round(rest, 1))
        return rest

    async def _set_aside(self, item: bytes, error: str) -> None:
        log.error("a notice was refused for good, and is set aside", error=error)
        aside = refused_queue(self._receiver.name)
        overflow = await self._store.head(aside, 1) if await self._store.length(aside) >= _MAX_REFUSED else []
        await self._store.commit(
            Change(
                append=[(aside, msgspec.json.encode(Refusal(datetime.now(UTC), error, item)))],
                remove=[(self._queue, item), *((aside, oldest) for oldest in overflow)],
            )
        )
