"""One suite for both buses, then what only JetStream promises."""

import asyncio
import random

import pytest

from schedwatch.bus import OBSERVATIONS, SNAPSHOTS
from schedwatch.bus.jetstream import ERROR_HEADER, JetStreamBus
from schedwatch.bus.layout import StreamLayout
from schedwatch.bus.local import LocalBus
from schedwatch.model.errors import OutageError
from schedwatch.model.snapshot import Snapshot
from schedwatch.telemetry.metrics import DEAD_LETTERS, LAG_SECONDS
from tests.support.world import World, minute

LAYOUT = StreamLayout("test")


def snapshot(index, cluster="alpha"):
    return Snapshot(cluster=cluster, at=minute(index), error="none")


def listen(bus, topic=SNAPSHOTS, group="detect"):
    heard = []

    async def hear(event):
        heard.append(event)

    bus.subscribe(topic, group, hear)
    return heard


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
async def connect(nats):
    opened = []

    def connect():
        opened.append(JetStreamBus([nats.url], LAYOUT, lag=LAG_SECONDS, dead_letters=DEAD_LETTERS))
        return opened[-1]

    yield connect
    for bus in opened:
        await bus.close()


@pytest.fixture(params=["local", "jetstream"])
def bus(request):
    return LocalBus() if request.param == "local" else request.getfixturevalue("connect")()


async def test_every_group_hears_each_clusters_events_in_order(bus):
    groups = [listen(bus, group=name) for name in ("one", "two")]
    await bus.start()
    names = ["alpha", "a.b c*>", "größe"]
    sent = [snapshot(index, name) for index in range(20) for name in names]
    for event in sent:
        await bus.publish(SNAPSHOTS, event)
    await eventually(lambda: all(len(heard) == len(sent) for heard in groups))
    for heard in groups:
        assert sorted(heard, key=lambda event: event.cluster) == sorted(sent, key=lambda event: event.cluster)


async def test_an_observation_of_megabytes_arrives_whole(bus):
    heard, world, rng = listen(bus, OBSERVATIONS), World(), random.Random(1)
    for _ in range(3000):
        world.submit(name=rng.randbytes(600).hex())
    assert len(OBSERVATIONS.encode(world.observation())) > 1.5 * 2**20
    await bus.start()
    await bus.publish(OBSERVATIONS, world.observation())
    await eventually(lambda: heard)
    assert heard == [world.observation()]


async def test_an_outage_in_a_handler_is_retried_in_order(connect):
    bus, tries = connect(), []

    async def handle(event):
        tries.append(event)
        if len(tries) < 3:
            raise OutageError("Redis is away")

    bus.subscribe(SNAPSHOTS, "detect", handle)
    await bus.start()
    for index in range(2):
        await bus.publish(SNAPSHOTS, snapshot(index))
    await eventually(lambda: len(tries) == 4)
    assert tries == [snapshot(0)] * 3 + [snapshot(1)]


@pytest.mark.parametrize(("body", "cause"), [(b"\xff{", "not a Snapshot"), (b'{"version": 2}', "format version 2")])
async def test_a_message_that_can_never_be_handled_blocks_nothing(connect, body, cause):
    bus = connect()
    heard = listen(bus)
    await bus.start()
    await bus.jetstream.publish(LAYOUT.subject("snapshots", "alpha"), body)
    await bus.publish(SNAPSHOTS, snapshot(1))
    await eventually(lambda: heard)
    dead = await bus.jetstream.get_msg("test_dead", 1)
    assert (dead.data, dead.subject.startswith("test.dead.snapshots."), cause in dead.headers[ERROR_HEADER]) == (
        body,
        True,
        True,
    )


async def test_replicas_share_the_work_and_a_long_handler_keeps_its_message(connect):
    heard = []

    async def handle(event):
        heard.append(event)
        await asyncio.sleep(6 if event == snapshot(0) else 0)

    for bus in (connect(), connect()):
        bus.subscribe(SNAPSHOTS, "detect", handle)
        await bus.start()
    for index in range(10):
        await bus.publish(SNAPSHOTS, snapshot(index))
    await eventually(lambda: len(heard) >= 10)
    assert heard == [snapshot(index) for index in range(10)]


async def test_it_carries_on_after_nats_restarts_and_after_its_consumers_are_deleted(connect, nats):
    bus = connect()
    heard = listen(bus)
    await bus.start()
    nats.kill()
    await eventually(lambda: not bus.connected)
    with pytest.raises(OutageError):
        await bus.publish(SNAPSHOTS, snapshot(0))
    nats.start()
    await eventually(lambda: bus.connected)
    for consumer in await bus.jetstream.consumers_info("test_snapshots"):
        await bus.jetstream.delete_consumer("test_snapshots", consumer.name)
    await bus.publish(SNAPSHOTS, snapshot(1))
    await eventually(lambda: heard)
    assert heard == [snapshot(1)]
