"""A replay keeps its state apart from that of live clusters."""

from schedwatch.state import keys
from schedwatch.store import Change, Store


async def is_polled(store: Store) -> bool:
    """Whether a live ingest feeds this namespace."""
    return bool(await store.keys(keys.poll_lease.prefix))


async def clear_replay(store: Store) -> None:
    earlier = [key for key in await store.keys(keys.REPLAY) if key != keys.REPLAY_MARK]
    await store.commit(Change(put={keys.REPLAY_MARK: b"1"}, delete=earlier))
