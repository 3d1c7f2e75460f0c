"""Sends again the notices that a receiver has refused."""

import msgspec
from msgspec.structs import replace

from schedwatch.alerting import DeliveryState
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.state import MAX_REFUSED, Refusal, keys, receiver_keys
from schedwatch.store import AsRead, Change, Store, fetch_for_update, load


async def _refused(store: Store, receiver: str) -> list[tuple[bytes, Refusal | None, Notice | None]]:
    aside = keys.refused(receiver)
    refusals = [(item, load(aside, item, Refusal)) for item in await store.head(aside, MAX_REFUSED)]
    return [(item, refusal, load(aside, refusal.notice, Notice) if refusal else None) for item, refusal in refusals]


async def _state_of(store: Store, notice: Notice) -> tuple[DeliveryState | None, AsRead]:
    return await fetch_for_update(store, keys.delivery_state(notice.incident, replayed=notice.replayed), DeliveryState)


async def retry_refused(store: Store, receiver: str, *, also_gone: bool) -> None:
    """Those that are the last word on their incident, without which the receiver's view is wrong."""
    for item, refusal, notice in await _refused(store, receiver):
        if not (refusal and notice) or (refusal.gone and not also_gone):
            continue
        state, unchanged = await _state_of(store, notice)
        last = state.deliveries.get(receiver) if state else None
        if last and last.id == notice.id:
            queued, aside = (keys.outbox(receiver), refusal.notice), (keys.refused(receiver), item)
            await store.commit(Change(expect=unchanged, append=[queued], remove=[aside]))


async def resend_refused(store: Store, name: str) -> int:
    """Queues again all that was set aside for a receiver, and returns how many notices that was."""
    receiver = (await receiver_keys(store, [name]))[name]
    while True:
        refused = await _refused(store, receiver)
        notices, unchanged = [notice for _, _, notice in refused if notice], AsRead()
        # An old notice must not be a receiver's last word on an incident that has moved on.
        for old in {notice.incident: notice for notice in notices}.values():
            state, as_read = await _state_of(store, old)
            unchanged |= as_read
            last = state.deliveries.get(receiver) if state else None
            if state and not (last and last.id == old.id) and old.id != state.latest.id:
                now = state.released or state.latest
                must_end = (last is None or last.kind == "resolved") and now.kind != "resolved"
                notices.append(replace(now, kind="resolved").with_id(now.id) if must_end else now)
        queued = [(keys.outbox(receiver), msgspec.json.encode(within_limit(notice))) for notice in notices]
        aside = [(keys.refused(receiver), item) for item, _, _ in refused]
        if await store.commit(Change(expect=unchanged, append=queued, remove=aside)):
            return len(refused)
