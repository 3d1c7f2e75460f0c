import asyncio
import json
import os
import sys
import time
import urllib.error
import urllib.request

import jsonschema
import pytest

from schedwatch.ingest.source import observe
from tests.support.feeds import line, opening, overcommit_story, pending, running, worker
from tests.support.processes import schedwatch, wait_until
from tests.support.world import configure


def feed_toml(**keys):
    return '[[cluster]]\nname = "beta"\nscheduler = "feed"\n' + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in keys.items()
    )


@pytest.fixture
async def follow():
    sources = []

    def start(**keys):
        (cluster,) = configure(feed_toml(**keys)).clusters
        sources.append(source := cluster.open(None))
        return lambda: observe(source, cluster)

    yield start
    for source in sources:
        await source.close()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def test_a_file_is_followed_through_half_lines_bad_lines_and_rotation(follow, write):
    path = write(opening() + line(600, jobs=[pending("1")]), "live.jsonl")
    poll = follow(path=str(path))
    assert [list(look.jobs) for look in await poll()] == [["1"]]
    whole = line(601, jobs=[pending("2")])
    append(path, "oops\n" + whole[:20])
    assert await poll() == []
    append(path, whole[20:])
    (look,) = await poll()
    assert (list(look.jobs), "line 3 is refused" in look.gaps[0]) == (["1", "2"], True)
    path.unlink()
    path.write_text(opening(700, [worker("w2")]).rstrip())
    (look,) = await poll()
    assert (list(look.nodes), look.jobs, look.gaps) == (["w2"], {}, ())


async def test_silence_is_a_failed_poll_and_so_is_a_stale_file(follow, write):
    path = write(opening(), "live.jsonl")
    poll = follow(path=str(path), silent_after="200ms")
    assert (await poll())[0].error is None
    await asyncio.sleep(0.3)
    assert "no good line" in (await poll())[0].error
    os.utime(path, (time.time() - 7200,) * 2)
    assert "no good line for 2 h" in (await follow(path=str(path))())[0].error


async def test_a_line_from_the_future_cannot_stop_the_clock(follow, write):
    (look,) = await follow(path=str(write(opening() + '{"at": "2999-01-01T00:00:00Z"}\n', "live.jsonl")))()
    assert (look.at.year, "in the future" in look.refusal) == (2026, True)


async def test_a_command_is_run_again_if_it_ends_and_read_on_if_it_does_not(follow, write):
    path = write(opening(), "live.jsonl")
    once, streaming = follow(command=f"cat {path}"), follow(command=["tail", "-f", "-s", "0.05", str(path)])
    for poll in (once, streaming):
        assert (await poll())[-1].jobs == {}
    append(path, line(1, jobs=[pending("1")]))
    await asyncio.sleep(0.3)
    for poll in (once, streaming):
        assert list((await poll())[-1].jobs) == ["1"]
    assert "failed: broke" in (await follow(command=[sys.executable, "-c", "raise SystemExit('broke')"])())[0].error


def test_a_live_feed_gives_the_notices_of_its_backtest(write, launch, webhook):
    first, rest = overcommit_story().split("\n", 1)
    path = write(first + "\n", "live.jsonl")
    receiver = f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"'
    config = write(feed_toml(path=str(path), poll="100ms", silent_after="1m") + receiver)
    launch("run", "--config", config, "--listen", "127.0.0.1:0", "--log-level", "debug").wait_for("polled")
    append(path, rest)
    wait_until(lambda: webhook.told("resolved"), "the resolve")
    assert webhook.notices == list(
        map(json.loads, schedwatch("backtest", path, "--json", "--config", config).stdout.splitlines())
    )


def push(watcher, body, token="s3cret", cluster="beta", **headers):
    url = f"{watcher.wait_for('listening')['url']}/feed/{cluster}"
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, body.encode(), {"Authorization": f"Bearer {token}", **headers})
        ) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as reply:
        return reply.code, json.load(reply)


def test_pushes_are_authenticated_count_once_and_survive_a_kill(write, launch):
    config = write(feed_toml(token="s3cret", poll="200ms", silent_after="1m"))
    watcher = launch("run", "--config", config, "--listen", "127.0.0.1:0")

    def held():
        (answer,) = json.loads(schedwatch("status", "--json", "--config", config).stdout)["clusters"]
        return answer["snapshot"] and answer["snapshot"]["resources"]["cpu"]["allocated"]

    assert [push(watcher, opening(), **wrong)[0] for wrong in ({"token": "guess"}, {"cluster": "other"})] == [401, 401]
    assert push(watcher, "", **{"Content-Length": str(2**30)})[0] == 413
    start = line(1, jobs=[pending("1") | running("1")])
    status, answer = push(watcher, opening() + "oops\n" + start)
    assert (status, answer["accepted"], answer["refused"][0]["line"]) == (202, 2, 2)
    assert push(watcher, start)[0] == 202
    wait_until(lambda: held() == 4, "the first job")
    watcher.kill()
    watcher.start()
    assert push(watcher, line(2, jobs=[pending("2", 6) | running("2", 6)]))[0] == 202
    wait_until(lambda: held() == 10, "both jobs")


def test_the_published_schema_takes_good_lines_and_refuses_bad_ones():
    validator = jsonschema.Draft202012Validator(json.loads(schedwatch("schema", "feed").stdout))
    assert all(validator.is_valid(json.loads(text)) for text in overcommit_story().splitlines())
    assert not any(
        validator.is_valid(json.loads(text))
        for text in ("{}", line(1, jobs=[{"state": "running"}]), line(1, nodes=[worker(state="fine")]))
    )
