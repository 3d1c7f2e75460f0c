import asyncio
import random
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.delivery.paging import BATCH, PageKeeper
from schedwatch.model.codec import NewerVersionError, UnreadableError, from_json
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.model.notice import Notice
from schedwatch.model.page import Covered, PageNotice
from schedwatch.receivers import GoneError, ReceiverSettings, RefusedError, RetryLaterError, Site
from schedwatch.state import DeliveryFailure, Receipts, Refusal, StoredChannel, deliveries, incidents, keys
from schedwatch.store import Change, Lease, Store, fetch, fetch_all
from schedwatch.telemetry import forever, retry
from schedwatch.telemetry.metrics import DELIVERIES

log = structlog.get_logger()

_LEASE = timedelta(seconds=5)
_BUSY_SECONDS = 1
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_RETRY_AFTER_SECONDS = 3600
_STOP_GRACE_SECONDS = 5
# With the time to find a notice and to send it, a lone page is out within 10 s.
_LONGEST_GATHER_SECONDS = 7
_MAX_RECEIPTS = 100


class DeliveryWorker:
    """Empties one receiver's queue, in order. A notice leaves the queue only after the receiver has it."""

    def __init__(
        self, receiver: ReceiverSettings, key: str, site: Site, store: Store, pages: PageKeeper, idle_seconds: float = 1
    ) -> None:
        """`idle_seconds`: how soon it finds notices that another replica has queued and not lived to deliver."""
        self._idle_seconds = idle_seconds
        self._receiver, self._key, self._store, self._pages = receiver, key, store, pages
        self._channel = receiver.open(site, StoredChannel(store, key))
        self._queue = keys.outbox(key)
        self._lease = Lease(store, keys.delivery_lease(key), _LEASE)
        self._woken = asyncio.Event()
        self._failures = 0
        self._keep_alive_at = 0.0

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
        due = self._channel.keep_alive_every is not None and time.monotonic() >= self._keep_alive_at
        due = due or bool(await self._store.head(self._queue, 1)) or await self._pages.has_work(datetime.now(UTC))
        if due and await self._lease.acquire():
            await self._lease.keep_during(self._drain())
            await self._lease.release()
        # After work, or while another replica is at it, more is likely to come.
        rest = _BUSY_SECONDS if due or self._channel.keep_alive_every else self._idle_seconds
        with suppress(TimeoutError):
            async with asyncio.timeout(rest):
                await self._woken.wait()
        return 0

    async def _gather(self) -> None:
        """Waits for a lull, so that notices that come together go out together."""
        lull, seen = self._receiver.gather.total_seconds(), 0
        until = time.monotonic() + (max(lull, _LONGEST_GATHER_SECONDS) if lull else 0)
        while time.monotonic() < until and seen < (seen := await self._store.length(keys.intake(self._key))) < BATCH:
            await asyncio.sleep(min(lull, until - time.monotonic()))

    async def _keep_alive(self) -> None:
        if (every := self._channel.keep_alive_every) and time.monotonic() >= self._keep_alive_at:
            self._keep_alive_at = time.monotonic() + every.total_seconds()
            try:
                if await self._channel.keep_alive():
                    await self._store.commit(Change(delete=[keys.delivery_failure(self._key)]))
            except (RetryLaterError, RefusedError, ConfigError) as error:
                log.warning("keep-alive failed", error=str(error))
                await self._store.commit(Change(put=await self._failure(error)))

    async def _drain(self) -> None:
        while True:
            await self._keep_alive()
            if not await self._lease.acquire():
                return
            if not (items := await self._store.head(self._queue, self._receiver.batch)):
                # Only now, so that what piles up while the receiver is away is grouped as a whole.
                if not await self._pages.has_work(datetime.now(UTC)):
                    return
                await self._gather()
                await self._pages.group(datetime.now(UTC))
                continue
            attempt = asyncio.create_task(self.attempt(items))
            try:
                rest = await asyncio.shield(attempt)
            except asyncio.CancelledError:
                # A clean stop finishes the delivery under way, so that it is not repeated.
                await asyncio.wait([attempt], timeout=_STOP_GRACE_SECONDS)
                attempt.cancel()
                raise
            await asyncio.sleep(rest)

    async def attempt(self, items: list[bytes]) -> float:
        """Sends the head of the queue. Returns the seconds to rest."""
        try:
            pages, destination = [from_json(item, PageNotice) for item in items], self._receiver.destination()
            notices = [
                replace(page, covers=[]) if self._receiver.read_by_people else from_json(item, Notice)
                for page, item in zip(pages, items, strict=True)
            ]
            await self._channel.send(notices)
        except (RetryLaterError, ConfigError, NewerVersionError) as error:
            return await self._back_off(error)
        except (RefusedError, UnreadableError) as error:
            if len(items) > 1:
                # One bad notice must not take the others with it.
                return await self.attempt(items[:1])
            await self._set_aside(items[0], error)
        except OutageError:
            raise
        except Exception as error:
            # A fault of ours in one channel must show as that receiver's failure.
            log.exception("unexpected failure")
            bug = RetryLaterError(f"schedwatch failed ({type(error).__name__}); report this as a bug")
            return await self._back_off(bug)
        else:
            # Until the store has this, going on would only repeat the delivery.
            await retry("record a delivery", lambda: self._record(items, pages, destination))
            for notice in notices:
                log.info("delivered", id=notice.id)
            DELIVERIES.labels(self._receiver.name, "delivered").inc(len(notices))
        self._failures = 0
        return self._receiver.pace.total_seconds()

    async def _record(self, items: list[bytes], notices: list[PageNotice], destination: str) -> None:
        now, name = datetime.now(UTC), self._key
        told = [
            (keys.receipts(name, each.incident), each)
            for notice in notices
            for each in (notice.covers if notice.path else [Covered.of(notice)])
        ]
        lifetimes = {key: incidents.KEEP_FINISHED if each.resolved else incidents.KEEP_OPEN for key, each in told}
        found = await fetch_all(self._store, list(lifetimes), Receipts)
        receipts = {key: each or Receipts() for key, each in zip(lifetimes, found, strict=True)}
        for key, covered in told:
            taken, receipts[key].destination = receipts[key].taken, destination
            taken[covered.id] = now
            if len(taken) > _MAX_RECEIPTS:
                del taken[list(taken)[1]]
        change = Change(
            put={key: msgspec.json.encode(value) for key, value in receipts.items()},
            lifetimes=lifetimes,
            delete=[keys.delivery_failure(name)],
            remove=[(self._queue, item) for item in items],
        )
        await self._store.commit(change)

    async def _failure(self, error: Exception) -> dict[str, bytes]:
        key, now = keys.delivery_failure(self._key), datetime.now(UTC)
        earlier = await fetch(self._store, key, DeliveryFailure)
        return {key: msgspec.json.encode(DeliveryFailure(min(earlier.since, now) if earlier else now, str(error)))}

    async def _back_off(self, error: Exception) -> float:
        DELIVERIES.labels(self._receiver.name, "failed").inc()
        await self._store.commit(Change(put=await self._failure(error)))
        self._failures += 1
        backoff = min(2.0 ** min(self._failures - 2, 10), _LONGEST_BACKOFF_SECONDS) * random.uniform(0.8, 1)
        asked = error.after_seconds if isinstance(error, RetryLaterError) else 0
        rest = min(asked, _LONGEST_RETRY_AFTER_SECONDS) or backoff
        log.warning("delivery failed", error=str(error), retry_in_seconds=round(rest, 1))
        return rest

    async def _set_aside(self, item: bytes, error: Exception) -> None:
        log.error("a notice was refused for good, and is set aside", error=str(error))
        DELIVERIES.labels(self._receiver.name, "refused").inc()
        aside = keys.refused(self._key)
        refusal = Refusal(datetime.now(UTC), str(error), item, gone=isinstance(error, GoneError))
        overflow = await self._store.head(aside, 1) if await self._store.length(aside) >= deliveries.MAX_REFUSED else []
        append = [(aside, msgspec.json.encode(refusal))]
        remove = [(self._queue, item), *((aside, oldest) for oldest in overflow)]
        await self._store.commit(Change(put=await self._failure(error), append=append, remove=remove))
