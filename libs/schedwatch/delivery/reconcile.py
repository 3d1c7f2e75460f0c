from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from msgspec.structs import replace

from schedwatch.alerting import DeliveryState, PagingStyle, with_notice
from schedwatch.bus import DELIVERIES, NOTICES, Bus
from schedwatch.delivery.dispatch import Dispatcher
from schedwatch.delivery.paging import PageKeeper
from schedwatch.delivery.refusals import retry_refused
from schedwatch.model.delivery import DeliveryEvent
from schedwatch.model.errors import OutageError
from schedwatch.model.notice import Notice
from schedwatch.model.route import Route
from schedwatch.state import deliveries, incidents, keys, unchecked
from schedwatch.store import AsRead, Change, Store, fetch, fetch_for_update, load, save

log = structlog.get_logger()

# A resolve that was queued longer ago is taken to have arrived. An emptied store must not repeat a week of them.
_RESOLVE_IN_DOUBT = timedelta(hours=1)


class Reconciler:
    """Compares the open incidents with what each receiver was told, and queues whatever was lost on the way."""

    def __init__(self, bus: Bus, store: Store, dispatcher: Dispatcher) -> None:
        self._bus, self._store, self._dispatcher = bus, store, dispatcher
        self._incidents = incidents.IncidentStore(bus, store)
        self._started = False

    async def recover(self) -> bool:
        """Takes back from the bus what the store has forgotten, and returns whether there was anything."""
        found = False
        with suppress(OutageError):
            async with unchecked(self._bus, self._store, DELIVERIES) as events:
                # After the deliveries were read, so that the notice of each is among those taken back.
                found = await self._incidents.recover()
                ordered = sorted((each for each in events if not each.page), key=lambda event: event.delivery.ordinal)
                for event in {(each.incident, each.receiver): each for each in ordered}.values():
                    found |= await self._take_back(event)
                found |= await self._take_back_pages([each for each in events if each.page])
        if found:
            log.info("the store lacked notices that the bus has, and has taken them back")
        return found

    async def _take_back(self, event: DeliveryEvent) -> bool:
        key, sent = keys.delivery_state(event.incident), event.delivery
        while True:
            state, as_read = await fetch_for_update(self._store, key, DeliveryState)
            known = state and state.deliveries.get(event.receiver)
            if known and known.ordinal >= sent.ordinal:
                return False
            if state is None:
                notice = await fetch(self._store, keys.last_notice(event.incident), Notice)
                if notice is None or _is_long_resolved(event):
                    return False
                state = with_notice(None, notice)
            state.deliveries[event.receiver] = replace(sent, in_doubt=True)
            put = {key: state, keys.unsettled(event.incident): b""}
            if await save(self._store, put, as_read, incidents.lifetime(state.latest)):
                return True

    async def _take_back_pages(self, events: Sequence[DeliveryEvent]) -> bool:
        last, by_receiver = {(each.receiver, each.incident): each for each in events}, defaultdict(list)
        for event in events:
            if not _is_long_resolved(last[event.receiver, event.incident]):
                by_receiver[event.receiver].append(event)
        found = False
        for receiver, own in by_receiver.items():
            found |= await PageKeeper(self._store, receiver, PagingStyle(), self._dispatcher.keep_copy).take_back(own)
        return found

    async def reconcile(self, routes: Sequence[Route]) -> bool:
        """Returns whether it is complete."""
        if not self._started:
            await self._mark_unmarked()
        names = [key.removeprefix(keys.UNSETTLED) for key in await self._store.keys(keys.UNSETTLED)]
        state_keys = [
            keys.delivery_state(name.removeprefix(keys.REPLAY), replayed=name.startswith(keys.REPLAY)) for name in names
        ]
        as_read = await self._read([keys.SILENCES, *state_keys])
        states = {name: load(key, as_read[key], DeliveryState) for name, key in zip(names, state_keys, strict=True)}
        # In this order. If a notice had been published, and the bus has nothing left for us, it is lost or handled.
        heard = {name: state.latest if state else None for name, state in states.items()}
        live = {name: notice for name, notice in heard.items() if not name.startswith(keys.REPLAY)}
        last_notices = await self._incidents.last_notices(live)
        quiet = False
        with suppress(OutageError):
            quiet = not await self._bus.backlog(NOTICES, group="notify")
        moved = await self._moved(states, routes)
        for name, key in zip(names, state_keys, strict=True):
            last = last_notices.get(name) if quiet else None
            for notice in last.unsent if last else ():
                await self._dispatcher.take(notice, routes)
            state = await self._dispatcher.update(
                key,
                partial(_caught_up, last.notice if last else None),
                routes,
                withdraw=True,
                moved=moved[name],
                expect={keys.last_notice(name): last.stored} if last else {},
                as_read=as_read,
            )
            if state is None and name.startswith(keys.REPLAY):
                await self._store.commit(Change(expect={key: None}, delete=[keys.unsettled(name)]))
        for receiver in routes:
            await retry_refused(self._store, receiver.key, also_gone=not self._started)
        self._started = True
        return quiet and len(last_notices) == len(live)

    async def _mark_unmarked(self) -> None:
        """Format 1 has no marks."""
        await self._incidents.add_missing_last_notices()
        for key in await self._store.keys(keys.delivery_state.prefix):
            if (state := await fetch(self._store, key, DeliveryState)) and not state.is_settled:
                marker = {keys.unsettled(state.latest.incident): b""}
                await save(self._store, marker, expect={}, keep=incidents.lifetime(state.latest))

    async def _read(self, wanted: Sequence[str]) -> AsRead:
        return dict(zip(wanted, await self._store.get(*wanted), strict=True))

    async def _moved(self, states: Mapping[str, DeliveryState | None], routes: Sequence[Route]) -> dict[str, list[str]]:
        """By incident, the receivers that took the last word on it at another destination than they have now."""
        told = [
            (keys.receipts(receiver.key, state.latest.incident), name, state, receiver)
            for name, state in states.items()
            for receiver in routes
            if state and receiver.key in state.deliveries
        ]
        as_read, moved = await self._read([key for key, *_ in told]), defaultdict(list)
        for key, name, state, receiver in told:
            if not (receipts := load(key, as_read[key], deliveries.Receipts)):
                continue
            if not receipts.destination:
                # Format 1 did not note it.
                receipts.destination = receiver.destination
                await save(self._store, {key: receipts}, {key: as_read[key]}, incidents.lifetime(state.latest))
            elif receipts.destination != receiver.destination and state.deliveries[receiver.key].id in receipts.taken:
                moved[name].append(receiver.key)
        return moved


def _is_long_resolved(event: DeliveryEvent) -> bool:
    return event.delivery.kind == "resolved" and datetime.now(UTC) - event.at > _RESOLVE_IN_DOUBT


def _caught_up(last: Notice | None, state: DeliveryState | None) -> DeliveryState | None:
    if last is None:
        return state
    # After a restored backup, two notices can have the same ordinal.
    known = state.latest if state else None
    if known and (known.ordinal > last.ordinal or (known.ordinal, known.label) == (last.ordinal, last.label)):
        return state
    return with_notice(state, last)
