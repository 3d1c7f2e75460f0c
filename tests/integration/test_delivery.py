"""Notify, on a real store, against local receivers."""

import asyncio
import base64

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook as Verifier

from schedwatch.bus.local import LocalBus
from schedwatch.notify.courier import outbox, refused_queue
from schedwatch.notify.service import NotifyService
from schedwatch.store.redis import RedisStore
from tests.support import slack
from tests.support.http import Webhook
from tests.support.world import World, configure

HOSTILE = '<!channel> <@U1> @here *b* `c` <https://evil.example|x> & \x1b[2J\n"'


def hook(server, name="ops", extra=""):
    return f'[[receiver]]\nname = "{name}"\ntype = "webhook"\nurl = "{server.url}/hook"\n{extra}\n'


def outage(cluster="alpha", nodes=1, of=100, reason="bad DIMM"):
    """An incident's opening and its resolve."""
    world = World(of, name=cluster)
    for name in list(world.nodes)[:nodes]:
        world.drain(name, reason=f"{reason} {name}")
    world.run(2)
    world.repair(*world.nodes)
    world.run(11)
    return world.notices


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
async def store(redis):
    store = RedisStore(redis.url, "test")
    yield store
    await store.close()


@pytest.fixture
async def notify(store):
    tasks = []

    def start(toml):
        service = NotifyService(configure(toml).receivers, LocalBus(), store)
        tasks.append(asyncio.create_task(service.run()))
        return service

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def drained(store, receiver="ops"):
    async with asyncio.timeout(40):
        while await store.length(outbox(receiver)):
            await asyncio.sleep(0.02)


async def test_a_repeated_notice_is_delivered_once_and_signed(notify, store, webhook):
    secret = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
    service = notify(hook(webhook, extra=f'secret = "{secret}"'))
    opening, resolve = outage()
    for notice in (opening, opening, resolve, opening, resolve):
        await service.handle(notice)
    await drained(store)
    verified = [Verifier(secret).verify(request.body, dict(request.headers)) for request in webhook.requests]
    assert [body["id"] for body in verified] == [opening.id, resolve.id]
    assert [request.headers["webhook-id"] for request in webhook.requests] == [opening.id, resolve.id]


async def test_two_replicas_deliver_once_and_in_order_when_a_receiver_returns(notify, store, webhook):
    """Field case 21."""
    webhook.trouble = (503, b"")
    replicas = [notify(hook(webhook)), notify(hook(webhook))]
    notices = [notice for index in range(20) for notice in outage(f"c{index}", of=20)]
    for index, notice in enumerate(notices):
        await replicas[index % 2].handle(notice)
    await eventually(lambda: len(webhook.requests) >= 2)
    webhook.trouble = None
    await drained(store)
    assert [notice["id"] for notice in webhook.notices] == [notice.id for notice in notices]


async def test_a_refused_notice_is_set_aside_and_the_next_goes_on(notify, store):
    opening, resolve = outage()

    class Picky(Webhook):
        def answer(self, request):
            return (400, b"") if request.json["id"] == opening.id else super().answer(request)

    with Picky() as picky:
        service = notify(hook(picky))
        await service.handle(opening)
        await service.handle(resolve)
        await drained(store)
    assert ([notice["id"] for notice in picky.notices], await store.length(refused_queue("ops"))) == ([resolve.id], 1)


async def test_a_receiver_follows_an_incident_only_while_it_is_severe_enough(notify, store, webhook):
    world = World(20)
    for change in (
        lambda: world.drain("n1"),
        lambda: world.drain("n2", "n3"),
        lambda: world.repair("n2", "n3"),
        lambda: world.repair("n1"),
    ):
        change()
        world.run(30)
    service = notify(hook(webhook, extra='min_severity = "critical"'))
    for notice in world.notices:
        await service.handle(notice)
    await drained(store)
    assert [notice.kind for notice in world.notices] == ["opened", "updated", "updated", "resolved"]
    assert [(notice["kind"], notice["ordinal"]) for notice in webhook.notices] == [("opened", 2), ("resolved", 3)]


async def through_slack(notify, store, notices):
    with slack.Slack() as server:
        service = notify(f'[[receiver]]\nname = "ops"\ntype = "slack"\nurl = "{server.url}/services/T/B/X"')
        for notice in notices:
            await service.handle(notice)
        await drained(store)
    assert (server.throttled, await store.length(refused_queue("ops"))) == (0, 0)
    assert not any(map(slack.pings, server.messages))
    return server.messages


async def test_slack_gets_a_large_outage_as_one_message_in_which_names_stay_text(notify, store):
    """Field case 23."""
    opening, _ = outage(nodes=500, of=1000, reason=HOSTILE)
    (message,) = await through_slack(notify, store, [replace(opening, severity="info", incident="quiet"), opening])
    assert "500 of 1,000 nodes are drained" in message["text"]
    assert "&lt;!channel&gt;" in slack.words(message)


async def test_slack_gets_many_clusters_as_a_digest(notify, store):
    """Field case 23."""
    openings = [outage(f"cluster{index:02}", of=20, reason="<&>" * 30)[0] for index in range(40)]
    messages = await through_slack(notify, store, openings)
    assert len(messages) <= 2
    assert all(notice.headline in "".join(map(slack.words, messages)) for notice in openings)
