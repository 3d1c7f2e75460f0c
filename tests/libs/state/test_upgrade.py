"""State and a recording of format 1, as commit 7bc0e3d wrote them with tests/support/make_stored_data.py, open whole."""

import base64
import gzip
import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis

from tests.support import slack
from tests.support.http import Server, Webhook
from tests.support.make_stored_data import SETTINGS, FeedFile, push, receivers
from tests.support.processes import schedwatch, wait_until

DATA = Path(__file__).parents[2] / "data/format1"
NOTICES = json.loads((DATA / "notices.json").read_text())


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, tmp_path):
    """The site's settings, and the notices that the receiver `ops` had taken."""
    if request.param == "sqlite":
        (tmp_path / "state").mkdir()
        content = gzip.decompress((DATA / "schedwatch.sqlite3.gz").read_bytes())
        (tmp_path / "state/schedwatch.sqlite3").write_bytes(content)
        return "", NOTICES["sqlite"]
    bus, store = request.getfixturevalue("nats"), request.getfixturevalue("redis")
    with redis.from_url(store.url) as client:
        for key, value in json.loads(gzip.decompress((DATA / "redis.json.gz").read_bytes())).items():
            if isinstance(value, list):
                client.rpush(key, *map(base64.b64decode, value))
            else:
                client.set(key, base64.b64decode(value))
    return f'nats_url = "{bus.url}"\nredis_url = "{store.url}"\n', NOTICES["redis"]


def brief(notices):
    return [(notice["incident"], notice["ordinal"], notice["kind"]) for notice in notices]


def test_a_watcher_goes_on_where_the_last_release_stopped(stored, tmp_path, write, launch):
    site, told = stored
    over, outage = told[0]["incident"], told[-1]["incident"]
    with ExitStack() as stack:
        ops, down, picky = (stack.enter_context(Webhook()) for _ in range(3))
        bot, alerts = stack.enter_context(slack.SlackApi(second=0.1)), stack.enter_context(Server(lambda _: (200, b"")))
        feed = stack.enter_context(FeedFile(tmp_path / "alpha.jsonl", down=4, waiting=True))
        thread = "1700000000.000004"
        bot.messages[thread] = {"ts": thread, "text": "the outage"}
        settings = SETTINGS.replace("[detect]", '[detect]\nremind_after = "36500d"\npend_stall.warn_after = "36500d"')
        config = write(site + settings + receivers(ops, down, picky, bot, alerts))

        def answer(*command):
            return json.loads(schedwatch(*command, "--json", "-c", config).stdout)

        def api(path):
            return json.loads(watcher.get(f"/api/{path}")[1])

        watcher = launch("run", "-c", config)
        push(watcher, json.dumps({"at": json.loads((tmp_path / "alpha.jsonl").read_text().split("\n")[0])["at"]}))

        # What was queued or refused is delivered, and Alertmanager's alert is kept alive.
        wait_until(lambda: len(down.notices) == len(told) and alerts.requests, lambda: watcher.log)
        assert down.notices == [down.notices[index] | notice for index, notice in enumerate(told)]
        assert [alert["labels"]["incident"] for alert in alerts.requests[0].json] == [outage]
        answer("notify", "resend", "picky")
        wait_until(lambda: {notice["id"] for notice in picky.notices} >= {notice["id"] for notice in told}, "picky")

        # The past is there: a finished incident, who was told of it, trends, reason logs and a pushed cluster's nodes.
        assert [sorted(entry["told"])[-2:] for entry in api(f"incident/{over}")["timeline"]] == [["ops", "picky"]] * 2
        assert api("cluster/alpha")["trend"][0][0] < told[0]["at"]
        (entry,) = answer("why", "1", "--cluster", "alpha")["clusters"][0]["job"]["reason_log"]
        assert entry["first_at"] <= told[-1]["at"]
        wait_until(lambda: not api("cluster/pushed")["stale"], lambda: watcher.log)
        assert (api("cluster/pushed")["nodes"], ops.notices) == ({"up": 10}, [])

        # The silence still holds its incident, and the open one ends under its old id, in its old thread.
        (silence,) = answer("silence", "list")["silences"]
        answer("silence", "expire", silence["id"])
        (stall,) = wait_until(lambda: ops.notices, "the silenced incident")
        assert (stall["scenario"], stall["kind"], stall["opened_at"] <= told[-1]["at"]) == (
            "pend_stall",
            "opened",
            True,
        )
        feed.state = {"waiting": True}
        wait_until(lambda: ops.told("resolved") and bot.thread({"ts": thread}), lambda: watcher.log)
        assert brief(ops.told("resolved")) == [(outage, 3, "resolved")]
    assert "damaged" not in watcher.log


def test_a_recording_gives_the_notices_that_it_gave(write):
    result = schedwatch("backtest", DATA / "recording.zst", "--json", "-c", write(SETTINGS))
    notices = list(map(json.loads, result.stdout.splitlines()))
    assert (result.returncode, result.stderr, brief(notices)) == (0, "", brief(NOTICES["recording"]))
    for now, then in zip(notices, NOTICES["recording"], strict=True):
        # Sentences are for people, and may be reworded.
        assert now == now | then | {key: now[key] for key in ("id", "summary", "details", "evidence")}
        assert now["evidence"].keys() >= then["evidence"].keys()
