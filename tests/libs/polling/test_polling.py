"""When clusters are polled, and what a poll asks of the store."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from schedwatch.bus import OBSERVATIONS, LocalBus
from schedwatch.model.observation import Observation
from schedwatch.model.settings import Duration
from schedwatch.polling import poll_clusters, poller, rounds
from schedwatch.schedulers import ClusterSettings
from schedwatch.state import Roster, keys
from schedwatch.store import IN_MEMORY, Change, SqliteStore


@pytest.mark.parametrize(("count", "sizes"), [(1, {1}), (6, {1}), (100, {16, 17}), (1000, {20})])
def test_rounds_are_spread_evenly_and_no_poll_waits_past_the_next_round(count, sizes):
    places = rounds.places(count)
    by_phase = Counter(place.round.phase for place in places)
    assert (set(by_phase.values()), [*by_phase]) == (sizes, [each / len(by_phase) for each in range(len(by_phase))])
    assert all(0 <= place.patience < 1 / len(by_phase) for place in places)


async def test_a_round_is_polled_a_few_at_once_and_passed_on_together():
    the_round, under_way, most, events = rounds.places(1)[0].round, set(), 0, []

    async def poll(index):
        nonlocal most
        async with the_round.turn(60):
            under_way.add(index)
            most = max(most, len(under_way))
            await asyncio.sleep(0)
            under_way.remove(index)
            events.append("polled")
        events.append("passed on")

    await asyncio.gather(*map(poll, range(10)))
    assert (most, events) == (4, ["polled"] * 10 + ["passed on"] * 10)


async def test_polls_that_hang_hold_up_no_other_for_long():
    the_round = rounds.places(1)[0].round

    async def poll(seconds):
        async with the_round.turn(0.05):
            await asyncio.sleep(seconds)

    hung = [asyncio.create_task(poll(3600)) for _ in range(5)]
    await asyncio.wait_for(asyncio.create_task(poll(0)), 30)
    assert all(each.cancel() for each in hung)


class CountingStore(SqliteStore):
    calls = 0

    async def get(self, *wanted):
        self.calls += 1
        return await super().get(*wanted)

    async def commit(self, change):
        self.calls += 1
        return await super().commit(change)


@asynccontextmanager
async def polling(store, during_poll):
    """Gives the queue of what is published. `during_poll` is given the poll's number, which its observation has too."""

    class Source:
        polls = 0

        async def read(self, cluster, at):
            Source.polls += 1
            await during_poll(Source.polls)
            return [Observation(cluster=cluster, at=at, diagnostics={"poll": Source.polls})]

        async def close(self):
            pass

    class Settings(ClusterSettings, frozen=True, kw_only=True):
        def open(self, state):
            return Source()

    bus, published = LocalBus(), asyncio.Queue()
    bus.subscribe(OBSERVATIONS, "test", lambda each: published.put((each.diagnostics["poll"], store.calls)))
    cluster = Settings(name="alpha", scheduler="test", poll=Duration(milliseconds=50))
    task = asyncio.create_task(poll_clusters([(cluster, timedelta(minutes=10))], Roster(store, "ingest"), bus, store))
    yield published
    task.cancel()
    await asyncio.wait([task])


async def test_a_poll_is_one_write_and_no_read(monkeypatch):
    monkeypatch.setattr(poller, "_SHORTEST_LEASE", timedelta(seconds=45))
    async with polling(CountingStore(IN_MEMORY), lambda _: asyncio.sleep(0)) as published:
        calls = [(await published.get())[1] for _ in range(4)]
    assert calls == [calls[0] + each for each in range(4)]


@pytest.mark.parametrize(("holder", "expected"), [(None, [1, 2, 3]), (b"another replica", [1, 3, 4])])
async def test_a_poll_outlives_a_store_that_is_emptied_unless_another_has_taken_over(holder, expected, monkeypatch):
    monkeypatch.setattr(poller, "_SHORTEST_LEASE", timedelta(seconds=45))
    store, lease = CountingStore(IN_MEMORY), keys.poll_lease("alpha")

    async def empty(poll):
        if poll == 2:
            await store.commit(Change(delete=await store.keys("")))
        if poll == 2 and holder:
            await store.commit(Change(put={lease: holder}, lifetimes={lease: timedelta(seconds=1)}))

    async with polling(store, empty) as published:
        assert [(await published.get())[0] for _ in expected] == expected
