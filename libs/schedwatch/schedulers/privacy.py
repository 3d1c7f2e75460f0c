from contextlib import suppress

import msgspec

from schedwatch.model.errors import OutageError
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.schedulers.slow_facts import SpareTime
from schedwatch.schedulers.source import SourceState
from schedwatch.store import Change, fetch


async def store_privacy(state: SourceState, spare: SpareTime, *, private: bool) -> None:
    """So that the dashboard shows no more than the scheduler would. With no record, jobs are private."""
    privacy, key = Privacy(private=private, configured=private), state.key(PRIVACY)
    with suppress(OutageError, TimeoutError):
        async with spare.limit():
            if await fetch(state.store, key, Privacy) != privacy:
                await state.store.commit(Change(put={key: msgspec.json.encode(privacy)}))
