"""One suite for both stores."""

import asyncio
from datetime import timedelta

import pytest

from schedwatch.model.errors import OutageError
from schedwatch.store import Change
from schedwatch.store.lease import Lease
from schedwatch.store.redis import RedisStore
from schedwatch.store.sqlite import SqliteStore
from tests.support.cancelling import dropped_cancellations


@pytest.fixture(params=["sqlite", "redis"])
async def connect(request, tmp_path):
    url = request.getfixturevalue("redis").url if request.param == "redis" else None
    opened = []

    def connect(namespace="a"):
        opened.append(RedisStore(url, namespace) if url else SqliteStore(tmp_path / f"{namespace}.db"))
        return opened[-1]

    yield connect
    for store in opened:
        await store.aclose()


async def test_values_are_shared_within_a_namespace_only(connect):
    await connect().commit(Change(put={"k:1": b"\0\xff", "k:*": b"", "other": b"x"}))
    assert await connect().get("k:1", "k:*", "none") == [b"\0\xff", b"", None]
    assert await connect().keys("k:") == ["k:*", "k:1"]
    assert await connect().keys("k:*") == ["k:*"]
    assert await connect("b").keys("") == []


async def test_a_change_applies_whole_or_not_at_all(connect):
    store = connect()
    await store.commit(Change(put={"a": b"1", "b": b"1"}))
    change = {"put": {"a": b"2"}, "delete": ["b"], "append": [("q", b"x")]}
    for expect in ({"a": b"0"}, {"a": None}, {"a": b"1", "c": b""}):
        assert not await store.commit(Change(expect=expect, **change))
    assert (await store.get("a", "b"), await store.length("q")) == ([b"1", b"1"], 0)
    assert await store.commit(Change(expect={"a": b"1", "c": None}, **change))
    assert (await store.get("a", "b"), await store.length("q")) == ([b"2", None], 1)


async def test_no_update_is_lost_between_writers(connect):
    async def add_one(store):
        while True:
            (seen,) = await store.get("n")
            await asyncio.sleep(0)
            if await store.commit(Change(expect={"n": seen}, put={"n": b"%d" % (int(seen or 0) + 1)})):
                return

    stores = [connect(), connect()]
    await asyncio.gather(*(add_one(stores[index % 2]) for index in range(30)))
    assert await stores[0].get("n") == [b"30"]


async def test_a_queue_keeps_its_order_and_a_repeated_removal_takes_nothing(connect):
    store = connect()
    await store.commit(Change(append=[("q", b"1"), ("other", b"9"), ("q", b"2"), ("q", b"3")]))
    for _ in range(2):
        await store.commit(Change(remove=[("q", b"1")]))
    assert (await store.head("q", 1), await store.head("q", 9), await store.keys("")) == ([b"2"], [b"2", b"3"], [])


async def test_a_lease_passes_on_only_once_it_lapses(connect):
    store = connect()
    first, second = (Lease(store, "lease", timedelta(seconds=0.5)) for _ in range(2))
    assert await first.acquire()
    await first.keep_during(asyncio.sleep(0.8))
    assert not await second.acquire()
    await asyncio.sleep(0.6)
    assert await second.acquire()
    assert not await first.commit(Change(put={"k": b"stale"}))
    await first.release()
    assert not await first.acquire()
    await second.release()
    assert await first.acquire()


async def test_redis_is_an_outage_while_it_is_away_and_works_again_after(redis):
    store = RedisStore(redis.url, "a")
    await store.commit(Change(put={"k": b"1"}))
    redis.kill()
    with pytest.raises(OutageError, match="Redis"):
        await store.get("k")
    redis.start()
    await asyncio.sleep(0.3)
    assert await store.commit(Change(expect={"k": b"1"}, put={"k": b"2"}))
    await store.aclose()


async def test_redis_drops_no_cancellation(redis):
    store = RedisStore(redis.url, "a")
    await store.get("k")
    for call in (lambda: store.get("k"), lambda: store.commit(Change(put={"k": b"1"}))):
        assert await dropped_cancellations(call) == []
    await store.aclose()


async def test_a_cancelled_task_can_still_clean_up(connect):
    store = connect()

    async def work():
        try:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        finally:
            for key in "ab":
                await store.commit(Change(put={key: b"1"}))

    await asyncio.wait([asyncio.create_task(work())])
    assert await store.keys("") == ["a", "b"]
