"""Moves the notices for a receiver that people read from its intake, through grouping, to its outbox.

That is one write, so whatever happens, each notice is grouped once and each page is sent under one key.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from schedwatch.alerting import DeliveryState, Grouping, Pages, PagingStyle, is_due, left_open, next_due, self_health
from schedwatch.model.delivery import Delivery, DeliveryEvent, PageCopy
from schedwatch.model.hashing import digest
from schedwatch.model.notice import Notice
from schedwatch.state import incidents, keys
from schedwatch.store import AsRead, Change, Store, fetch_all, fetch_for_update, load

# How many notices are grouped at once, and how many rounds of copies a record recognises as its own.
BATCH, _MAX_COPIED = 10_000, 1000


class PageKeeper:
    """Keeps the pages of one receiver."""

    def __init__(
        self, store: Store, receiver: str, style: PagingStyle, copy: Callable[[DeliveryEvent], None] = lambda _: None
    ) -> None:
        """`copy` takes what the bus should keep, for a store that is restored from a backup."""
        self._store, self._receiver, self._style, self._copy = store, receiver, style, copy
        self._intake = keys.intake(receiver)

    async def has_work(self, now: datetime) -> bool:
        return bool(await self._store.head(self._intake, 1) or await self._due(now))

    async def _due(self, now: datetime) -> set[bool]:
        """Live and replayed pages are kept apart. This gives `replayed` for those that have something to announce."""
        times = await self._store.get(*(keys.pages_due(self._receiver, replayed=each) for each in (False, True)))
        return {
            bool(index) for index, at in enumerate(times) if at and is_due(datetime.fromisoformat(at.decode()), now)
        }

    async def group(self, now: datetime) -> None:
        """Groups what has come, and queues what is due. If another replica is faster, this does nothing."""
        # Before the intake, so that a write by another replica in between is noticed.
        read = {replayed: await self._read(replayed=replayed) for replayed in (False, True)}
        items, notices = defaultdict(list), defaultdict(list)
        for item in await self._store.head(self._intake, BATCH):
            notice = load(self._intake, item, Notice)
            items[bool(notice and notice.replayed)].append(item)
            if notice:
                notices[notice.replayed].append(notice)
        for replayed in items.keys() | await self._due(now):
            pages, as_read = read[replayed]
            grouping = Grouping(pages, self._style, now)
            grouping.take(notices[replayed])
            await self._write(pages, grouping, as_read, items[replayed])

    async def take_back(self, events: Sequence[DeliveryEvent]) -> bool:
        """Given copies from the bus, oldest first, restores the pages that the store has forgotten, if any."""
        while True:
            pages, as_read = await self._read()
            own = set(pages.copied)
            forgotten = [each for each in events if each.delivery.id not in own]
            if not forgotten:
                return False
            grouping = Grouping(pages, self._style, datetime.now(UTC))
            # An incident that has been on several pages belongs to the last.
            by_page: dict[str, list[PageCopy]] = defaultdict(list)
            for event in reversed(forgotten):
                by_page[event.incident] += [event.page] if event.page else []
            for key, copies in by_page.items():
                joined = list({incident: None for each in copies for incident in each.joined})
                grouping.restore(key, copies[0].scenario, await self._left_open(joined))
            pages.copied += {each.delivery.id: None for each in forgotten}
            grouping.take([])
            if await self._write(pages, grouping, as_read):
                return True

    async def drop_strays(self) -> None:
        """Takes off the pages what has ended unseen by them, as while the receiver was of another type."""
        pages, as_read = await self._read()
        members = [incident for page in pages.open.values() for incident in page.members]
        still_open = {each.incident for each in await self._left_open(members)}
        # In this order. The resolve of one that has just ended is in the intake.
        if len(still_open) < len(members) and not await self._store.head(self._intake, 1):
            grouping = Grouping(pages, self._style, datetime.now(UTC))
            grouping.retain(still_open)
            await self._write(pages, grouping, as_read)

    async def _left_open(self, names: Sequence[str]) -> list[Notice]:
        """The latest notice of each of these incidents whose end this receiver has yet to be sent."""
        states = await fetch_all(self._store, [keys.delivery_state(name) for name in names], DeliveryState)
        return [each.latest for each in states if each and left_open(each.deliveries.get(self._receiver))]

    async def _read(self, *, replayed: bool = False) -> tuple[Pages, AsRead]:
        pages, as_read = await fetch_for_update(self._store, keys.pages(self._receiver, replayed=replayed), Pages)
        return pages or Pages(replayed=replayed), as_read

    async def _write(self, pages: Pages, grouping: Grouping, as_read: AsRead, taken: Sequence[bytes] = ()) -> bool:
        copies = [] if pages.replayed else list(self._copies(pages, grouping))
        pages.copied = [*pages.copied, *{each.delivery.id for each in copies}][-_MAX_COPIED:]
        due_key, due = keys.pages_due(self._receiver, replayed=pages.replayed), next_due(pages)
        put = dict.fromkeys(as_read, msgspec.json.encode(pages)) | ({due_key: due.isoformat().encode()} if due else {})
        change = Change(
            expect=as_read,
            put=put,
            lifetimes=dict.fromkeys(put, incidents.KEEP_OPEN),
            delete=[] if due else [due_key],
            append=[(keys.outbox(self._receiver), msgspec.json.encode(each)) for each in grouping.notices],
            remove=[(self._intake, item) for item in taken],
        )
        if written := await self._store.commit(change):
            for event in copies:
                self._copy(event)
        return written

    def _copies(self, pages: Pages, grouping: Grouping) -> Iterator[DeliveryEvent]:
        now, closed = datetime.now(UTC), {each.incident: each for each in grouping.notices if each.kind == "resolved"}
        name = digest(now.isoformat(), str(pages.ordinal))
        for key in {**closed, **grouping.joined}:
            page = pages.open.get(key)
            yield DeliveryEvent(
                at=now,
                cluster=self_health.CLUSTER,
                incident=key,
                receiver=self._receiver,
                delivery=Delivery(source=name, id=name, ordinal=pages.ordinal, kind="opened" if page else "resolved"),
                page=PageCopy((page or closed[key]).scenario, grouping.joined.get(key, [])),
            )


class NoPages(PageKeeper):
    """For a receiver that gets every notice. If its type was changed, some may be left in its intake."""

    async def _due(self, now: datetime) -> set[bool]:
        return set()

    async def group(self, now: datetime) -> None:
        items, outbox = await self._store.head(self._intake, BATCH), keys.outbox(self._receiver)
        moved = Change(append=[(outbox, item) for item in items], remove=[(self._intake, item) for item in items])
        await self._store.commit(moved)

    async def drop_strays(self) -> None:
        pass
