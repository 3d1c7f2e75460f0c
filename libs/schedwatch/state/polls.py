"""What ingest keeps of each cluster. The watchdog and the commands read it too."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from schedwatch.model.observation import Observation
from schedwatch.model.packing import unpack
from schedwatch.state import keys
from schedwatch.store import Store, fetch, load_with

# After this many intervals with no poll, what is known of a cluster no longer counts.
MISSED_POLLS = 3
# Clocks that agree this closely are taken for the same.
_TICK = timedelta(seconds=1)


class LastPoll(Struct, frozen=True, kw_only=True):
    """The last observation that was published."""

    version: int = 1
    # The observation's place in the order of its cluster, and when ingest last showed a sign of life.
    at: datetime
    clock_steps: int = 0
    written_at: datetime
    # Longer than the configured poll while the scheduler is slow.
    interval_seconds: float
    # For a feed: how old its line was on arrival, and how long it may then be quiet.
    slack_seconds: float = 0
    error: str | None = None
    # The watchdog made it, because ingest did not.
    by_watchdog: bool = False
    ever_polled: bool = True

    @property
    def interval(self) -> timedelta:
        return timedelta(seconds=self.interval_seconds)

    @property
    def fresh_for(self) -> timedelta:
        """How old, by our own clock, an observation of this cluster may be and still count."""
        return MISSED_POLLS * self.interval + timedelta(seconds=self.slack_seconds + 1)


def next_position(last: LastPoll | None, at: datetime) -> tuple[int, datetime]:
    """The `clock_steps` and `at` that put an observation after the last, even if a clock has been set back."""
    if last is None:
        return 0, at
    if at < last.at - _TICK:
        return last.clock_steps + 1, at
    return last.clock_steps, max(at, last.at + timedelta(microseconds=1))


async def read_observation(store: Store, cluster: str) -> Observation | None:
    """The last good one."""
    (packed,) = await store.get(key := keys.observation(cluster))
    return load_with(key, packed, unpack)


@dataclass(frozen=True)
class StoredSource:
    """Where a scheduler's reader keeps the records that only it understands: a `schedulers.SourceState`."""

    store: Store
    cluster: str

    def key(self, name: str) -> str:
        return keys.of_source(self.cluster, name)

    async def last_observation(self) -> Observation | None:
        return await read_observation(self.store, self.cluster)

    async def stored_until(self) -> datetime | None:
        last = await fetch(self.store, keys.last_poll(self.cluster), LastPoll)
        return last.at if last and last.error is None else None
