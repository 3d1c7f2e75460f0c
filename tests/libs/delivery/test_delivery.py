"""Notify, on a real store, against local receivers."""

import asyncio
import base64
import itertools
import threading

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook as Verifier

from schedwatch.bus.local import LocalBus
from schedwatch.delivery.notifier import Notifier
from schedwatch.state import keys
from schedwatch.store.redis import RedisStore
from tests.support import slack
from tests.support.http import Webhook
from tests.support.pagers import Alertmanager, PagerDuty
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
    await store.aclose()


@pytest.fixture
async def notify(store):
    tasks = []

    def start(toml):
        config = configure(toml)
        service = Notifier(config.receivers, config.for_receivers, LocalBus(), store)
        tasks.append(asyncio.create_task(service.run()))
        return service

    async def stop():
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    start.stop = stop
    yield start
    await stop()


async def drained(store, receiver="ops"):
    async with asyncio.timeout(40):
        while await store.length(keys.outbox(receiver)):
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
    assert ([notice["id"] for notice in picky.notices], await store.length(keys.refused("ops"))) == ([resolve.id], 1)


async def through_slack(notify, store, notices):
    with slack.Slack() as server:
        service = notify(f'[[receiver]]\nname = "ops"\ntype = "slack"\nurl = "{server.url}/services/T/B/X"')
        for notice in notices:
            await service.handle(notice)
        await drained(store)
    assert (server.throttled, await store.length(keys.refused("ops"))) == (0, 0)
    assert not any(map(slack.pings, server.messages))
    return server.messages


async def test_slack_gets_a_large_outage_as_one_message_in_which_names_stay_text(notify, store):
    opening, _ = outage(nodes=500, of=1000, reason=HOSTILE)
    (message,) = await through_slack(notify, store, [replace(opening, severity="info", incident="quiet"), opening])
    assert "500 of 1,000 nodes are drained" in message["text"]
    assert "&lt;!channel&gt;" in slack.words(message)


async def test_slack_gets_many_clusters_as_a_digest(notify, store):
    """Forty clusters that fail at once must not flood the channel."""
    openings = [outage(f"cluster{index:02}", of=20, reason="<&>" * 30)[0] for index in range(40)]
    messages = await through_slack(notify, store, openings)
    assert len(messages) == 1
    assert all(notice.headline in "".join(map(slack.words, messages)) for notice in openings)


def bot(server):
    keys = f'token = "xoxb-hunter2"\nchannel = "#ops"\napi_url = "{server.url}"\npace = "100ms"\ngather = "200ms"'
    return f'[[receiver]]\nname = "ops"\ntype = "slack"\n{keys}\n'


def escalation():
    """Opened as a warning, risen, fallen and resolved."""
    world = World(20)
    for drained_nodes in (["n1"], ["n1", "n2", "n3"], ["n1"], []):
        world.repair(*world.nodes)
        world.drain(*drained_nodes, reason=HOSTILE)
        world.run(30)
    return world.notices


def blackout(cluster):
    world = World(name=cluster)
    world.error = "connection refused"
    world.run(3)
    world.error = None
    world.run(11)
    return world.notices


async def one_by_one(service, store, notices):
    for notice in notices:
        await service.handle(notice)
        await drained(store)


async def test_a_bot_keeps_one_message_per_incident_with_the_news_in_its_thread(notify, store):
    with slack.SlackApi(second=0.1) as server:
        # Each notice goes through a replica of its own: nothing of the thread may live in memory.
        for notice in escalation():
            await one_by_one(notify('public_url = "https://watch.example"\n' + bot(server)), store, [notice])
    (post,) = server.posts
    assert ("no node is unhealthy any more" in post["text"], "Was: n1 is drained" in slack.words(post)) == (True, True)
    assert [reply["reply_broadcast"] for reply in server.thread(post)] == [True, False, False]
    assert f"<https://watch.example/incident/{notice.incident}|" in slack.words(post)
    assert not any(slack.pings(request.json, but="<https://watch.example/") for request in server.requests)


async def test_a_blackout_is_one_digest_that_is_edited_as_clusters_join(notify, store):
    stories = [blackout(f"cluster{index:02}") for index in range(40)]
    with slack.SlackApi(second=0.1) as server:
        service = notify(bot(server))
        for start, end in ((0, 1), (1, 2), (2, 25), (25, 40)):
            for opening, _ in stories[start:end]:
                await service.handle(opening)
            await drained(store)
        (post,) = server.posts
        assert (post["text"], server.edits, server.thread(post)) == ("schedwatch: 40 critical", 3, [])
        assert all(opening.headline in slack.words(post) for opening, _ in stories)
        await one_by_one(service, store, outage()[:1])
        for _, resolve in stories:
            await service.handle(resolve)
        await drained(store)
    digest, _ = server.posts
    assert (digest["text"], len(server.thread(digest)), server.throttled) == ("schedwatch: 40 resolved", 1, 0)


async def test_a_bot_posts_afresh_if_its_message_is_gone_and_repeats_nothing_after_an_error(notify, store):
    opening, resolve = outage()
    with slack.SlackApi(second=0.1) as server:
        service = notify(bot(server))
        await one_by_one(service, store, [opening])
        server.messages.clear()
        # The other incident's post works, and then the first edit fails.
        server.fail_with = [None, "internal_error"]
        await service.handle(blackout("beta")[0])
        await one_by_one(service, store, [resolve])
    assert [post["text"][2:] for post in server.posts] == ["beta: the cluster cannot be read", resolve.headline]


async def test_pagerduty_is_triggered_for_what_is_critical_and_resolved_when_that_ends(notify, store):
    with PagerDuty() as pager:
        service = notify(
            f'[[receiver]]\nname = "ops"\ntype = "pagerduty"\nurl = "{pager.url}"\nrouting_key = "{pager.routing_key}"'
        )
        await one_by_one(service, store, escalation())
    assert ([event["event_action"] for event in pager.events], pager.open) == (["trigger", "resolve"], {})
    assert pager.events[0]["payload"]["summary"] == "alpha: 3 of 20 nodes are drained"
    assert all(line.isprintable() for line in pager.events[0]["payload"]["custom_details"]["details"])


async def test_alertmanager_follows_an_incident_across_restarts_of_both(notify, store, tmp_path):
    opening, rise, _, resolve = escalation()
    with Alertmanager(tmp_path / "a") as first, Alertmanager(tmp_path / "b") as second:
        cluster = '[[cluster]]\nname = "alpha"\nscheduler = "slurm"\nlabels = { "data-centre" = "east" }\n'
        toml = f'{cluster}[[receiver]]\nname = "ops"\ntype = "alertmanager"\nurl = "{first.url} {second.url}"\nresend = "1s"'
        await one_by_one(notify(toml), store, [opening, rise])
        (alert,) = first.alerts()
        assert (alert["labels"]["severity"], alert["labels"]["data_centre"], alert["annotations"]["count"]) == (
            "critical",
            "east",
            "3",
        )
        assert "<!channel>" in alert["annotations"]["description"]
        await notify.stop()
        second.kill()
        second.start()
        service = notify(toml)
        await asyncio.to_thread(second.await_labels, "severity", ["critical"])
        await one_by_one(service, store, [resolve])
        assert first.alerts() == second.alerts() == []


@pytest.mark.parametrize("trouble", ["down", "hanging", "throttling"])
async def test_one_receiver_in_trouble_delays_no_other_and_later_gets_everything_in_order(notify, store, trouble):
    released = threading.Event()
    answers = {
        "down": (503, b""),
        "hanging": lambda _: released.wait(60) and (500, b""),
        "throttling": (429, b"", {"Retry-After": 2}),
    }
    opening = outage()[0]
    notices = [replace(opening, id=f"{index}-1", incident=str(index)) for index in range(1000)]
    with Webhook() as first, Webhook() as second, Webhook() as third:
        third.trouble = answers[trouble]
        service = notify(hook(first, "first") + hook(second, "second") + hook(third, "third", 'timeout = "60s"'))
        for notice in notices:
            await service.handle(notice)
        for name in ("first", "second"):
            await drained(store, name)
        assert (third.notices, await store.length(keys.outbox("third"))) == ([], 1000)
        tries, third.trouble = [request.at for request in third.requests], None
        released.set()
        await drained(store, "third")
    assert all(
        [notice["id"] for notice in server.notices] == [notice.id for notice in notices]
        for server in (first, second, third)
    )
    assert trouble != "throttling" or all(later - earlier >= 2 for earlier, later in itertools.pairwise(tries))
