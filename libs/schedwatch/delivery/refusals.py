"""Sends again the notices that a receiver has refused."""

import msgspec
from msgspec.structs import replace

from schedwatch.alerting import DeliveryState, Pages
from schedwatch.model.codec import from_json
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.model.page import PageNotice
from schedwatch.state import MAX_REFUSED, Refusal, keys, receiver_keys
from schedwatch.store import AsRead, Change, Store, fetch_for_update, load


async def _refused(store: Store, receiver: str) -> list[tuple[bytes, Refusal | None, PageNotice | None]]:
    aside = keys.refused(receiver)
    refusals = [(item, load(aside, item, Refusal)) for item in await store.head(aside, MAX_REFUSED)]
    return [(item, refusal, load(aside, refusal.notice, PageNotice) if refusal else None) for item, refusal in refusals]


async def _state_of(store: Store, notice: Notice) -> tuple[DeliveryState | None, AsRead]:
    return await fetch_for_update(store, keys.delivery_state(notice.incident, replayed=notice.replayed), DeliveryState)


async def _current_page_notices(store: Store, receiver: str) -> tuple[dict[str, str], AsRead]:
    """By the alert key of each open page, the id of its last notice."""
    current, unchanged = dict[str, str](), AsRead()
    for replayed in (False, True):
        pages, as_read = await fetch_for_update(store, keys.pages(receiver, replayed=replayed), Pages)
        current |= {"replay-" * replayed + key: page.sent for key, page in (pages or Pages()).open.items()}
        unchanged |= as_read
    return current, unchanged


def _is_last_word(notice: PageNotice, current: dict[str, str]) -> bool:
    """Each notice of a page says all of it, so an earlier one could only open or close it falsely."""
    return current[notice.alert_key] == notice.id if notice.alert_key in current else notice.kind == "resolved"


async def retry_refused(store: Store, receiver: str, *, also_gone: bool) -> None:
    """Those that are the last word on their incident, without which the receiver's view is wrong."""
    if not (refused := await _refused(store, receiver)):
        return
    current, pages_unchanged = await _current_page_notices(store, receiver)
    for item, refusal, notice in refused:
        if not (refusal and notice) or (refusal.gone and not also_gone):
            continue
        if notice.path or notice.alert_key in current:
            is_last, unchanged = _is_last_word(notice, current), pages_unchanged
        else:
            state, unchanged = await _state_of(store, notice)
            last = state.deliveries.get(receiver) if state else None
            is_last = last is not None and last.id == notice.id
        if is_last:
            queued, aside = (keys.outbox(receiver), refusal.notice), (keys.refused(receiver), item)
            await store.commit(Change(expect=unchanged, append=[queued], remove=[aside]))


async def resend_refused(store: Store, name: str) -> int:
    """Queues again all that was set aside for a receiver, and returns how many notices that was."""
    receiver = (await receiver_keys(store, [name]))[name]
    while True:
        refused = await _refused(store, receiver)
        current, unchanged = await _current_page_notices(store, receiver)
        notices: list[Notice] = []
        of_pages = []
        for _, refusal, notice in refused:
            if not (refusal and notice):
                continue
            if not (notice.path or notice.alert_key in current):
                notices.append(from_json(refusal.notice, Notice))
            elif _is_last_word(notice, current):
                of_pages.append((keys.outbox(receiver), refusal.notice))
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
        if await store.commit(Change(expect=unchanged, append=[*queued, *of_pages], remove=aside)):
            return len(refused)
