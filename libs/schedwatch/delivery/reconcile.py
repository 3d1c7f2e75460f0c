"""Makes each receiver's view equal the open incidents that are routed to it, whatever was lost on the way."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.alerting.routing import DeliveryState, with_notice
from schedwatch.bus import DELIVERIES, NOTICES, Bus
from schedwatch.delivery.dispatch import Dispatcher
from schedwatch.delivery.refusals import retry_refused
from schedwatch.model.delivery import DeliveryEvent
from schedwatch.model.errors import OutageError
from schedwatch.model.notice import Notice
from schedwatch.model.route import Route
from schedwatch.state import deliveries, incidents, keys
from schedwatch.state.journal import unchecked
from schedwatch.store import Change, Store
from schedwatch.store.records import fetch, load

log = structlog.get_logger()

# A resolve that was queued longer ago is taken to have arrived. An emptied store must not repeat a week of them.
_RESOLVE_IN_DOUBT = timedelta(hours=1)


class Reconciler:
    """Compares the open incidents with what each receiver was told, and queues the difference."""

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
                ordered = sorted(events, key=lambda event: event.delivery.ordinal)
                for event in {(each.incident, each.receiver): each for each in ordered}.values():
                    found |= await self._take_back(event)
        if found:
            log.info("the store lacked notices that the bus has, and has taken them back")
        return found

    async def _take_back(self, event: DeliveryEvent) -> bool:
        key, sent = keys.delivery_state(event.incident), event.delivery
        while True:
            (stored,) = await self._store.get(key)
            state = load(key, stored, DeliveryState)
            known = state and state.deliveries.get(event.receiver)
            if known and known.ordinal >= sent.ordinal:
                return False
            if state is None:
                notice = await fetch(self._store, keys.last_notice(event.incident), Notice)
                if notice is None or (sent.kind == "resolved" and datetime.now(UTC) - event.at > _RESOLVE_IN_DOUBT):
                    return False
                state = with_notice(None, notice)
            state.deliveries[event.receiver] = replace(sent, in_doubt=True)
            put = {key: msgspec.json.encode(state), keys.unsettled(event.incident): b""}
            lifetimes = dict.fromkeys(put, incidents.lifetime(state.latest))
            if await self._store.commit(Change(expect={key: stored}, put=put, lifetimes=lifetimes)):
                return True

    async def reconcile(self, routes: Sequence[Route]) -> bool:
        """Returns whether it is complete."""
        names = await self._unsettled()
        # In this order. If a notice had been published, and the bus has nothing left for us, it is lost or handled.
        truths = {name: await self._truth(name) for name in names if not name.startswith(keys.REPLAY)}
        quiet = False
        with suppress(OutageError):
            quiet = not await self._bus.backlog(NOTICES, group="notify")
        for name in names:
            key = keys.delivery_state(name.removeprefix(keys.REPLAY), replayed=name.startswith(keys.REPLAY))
            truth = truths.get(name) if quiet else None
            for notice in truth.unsent if truth else ():
                await self._dispatcher.take(notice, routes)
            state = await self._dispatcher.update(
                key,
                partial(_caught_up, truth.notice if truth else None),
                routes,
                withdraw=True,
                moved=await self._moved(key, routes),
                expect={keys.last_notice(name): truth.stored} if truth else {},
            )
            if state is None and name.startswith(keys.REPLAY):
                await self._store.commit(Change(expect={key: None}, delete=[keys.unsettled(name)]))
        for receiver in routes:
            await retry_refused(self._store, receiver.key, also_gone=not self._started)
        self._started = True
        return quiet and all(truths.values())

    async def _unsettled(self) -> list[str]:
        if not self._started:
            await self._mark_unmarked()
        return [key.removeprefix(keys.UNSETTLED) for key in await self._store.keys(keys.UNSETTLED)]

    async def _mark_unmarked(self) -> None:
        """Format 1 has no marks."""
        await self._incidents.index()
        for key in await self._store.keys(keys.DELIVERY_STATES):
            if (state := await fetch(self._store, key, DeliveryState)) and not state.is_settled:
                marker = keys.unsettled(state.latest.incident)
                await self._store.commit(
                    Change(put={marker: b""}, lifetimes={marker: incidents.lifetime(state.latest)})
                )

    async def _truth(self, incident: str) -> incidents.StoredNotice | None:
        state = await fetch(self._store, keys.delivery_state(incident), DeliveryState)
        return await self._incidents.last_notice(incident, state.latest if state else None)

    async def _moved(self, key: str, routes: Sequence[Route]) -> list[str]:
        """The receivers that took the last word on an incident at another destination than they have now."""
        state, moved = await fetch(self._store, key, DeliveryState), []
        for receiver in routes:
            if state is None or (last := state.deliveries.get(receiver.key)) is None:
                continue
            receipts_key = keys.receipts(receiver.key, state.latest.incident)
            (stored,) = await self._store.get(receipts_key)
            receipts = load(receipts_key, stored, deliveries.Receipts)
            if receipts and not receipts.destination:
                # Format 1 did not note it.
                put = {receipts_key: msgspec.json.encode(replace(receipts, destination=receiver.destination))}
                lifetimes = {receipts_key: incidents.lifetime(state.latest)}
                await self._store.commit(Change(expect={receipts_key: stored}, put=put, lifetimes=lifetimes))
            elif receipts and receipts.destination != receiver.destination and last.id in receipts.taken:
                moved.append(receiver.key)
        return moved


def _caught_up(truth: Notice | None, state: DeliveryState | None) -> DeliveryState | None:
    if truth is None:
        return state
    # After a restored backup, two notices can have the same ordinal.
    known = state.latest if state else None
    if known and (known.ordinal > truth.ordinal or (known.ordinal, known.label) == (truth.ordinal, truth.label)):
        return state
    return with_notice(state, truth)
