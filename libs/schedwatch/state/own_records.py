"""Where a scheduler's reader and a receiver's channel keep the records that only they understand."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.state import keys
from schedwatch.state.incidents import lifetime
from schedwatch.state.polls import LastPoll, read_observation
from schedwatch.store import Store
from schedwatch.store.records import fetch


@dataclass(frozen=True)
class StoredSource:
    """A `schedulers.SourceState`."""

    store: Store
    cluster: str

    def key(self, name: str) -> str:
        return keys.of_source(self.cluster, name)

    async def last_observation(self) -> Observation | None:
        return await read_observation(self.store, self.cluster)

    async def stored_until(self) -> datetime | None:
        last = await fetch(self.store, keys.last_poll(self.cluster), LastPoll)
        return last.at if last and last.error is None else None


@dataclass(frozen=True)
class StoredChannel:
    """A `receivers.ChannelState`."""

    store: Store
    receiver: str

    def key(self, name: str, notice: Notice | None = None) -> str:
        return keys.of_channel(self.receiver, name, replayed=notice is not None and notice.replayed)

    def lifetime(self, last: Notice) -> timedelta:
        return lifetime(last)
