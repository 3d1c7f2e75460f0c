"""Usage: make_stored_data SCHEDWATCH FOLDER

Has a release of schedwatch store one of everything, in SQLite and in Redis, and record it. The upgrade tests open the result.
"""

import base64
import gzip
import json
import os
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import redis

from tests.support import processes, slack
from tests.support.http import Server, Webhook
from tests.support.processes import Daemon, schedwatch, wait_until
from tests.support.servers import start_nats, start_redis

SETTINGS = """
listen = "127.0.0.1:0"
[detect]
resolve_after = "1s"
cooldown = "0s"
worker_health.after = "0s"
overcommit.after = "0s"
[[cluster]]
name = "alpha"
scheduler = "feed"
path = "alpha.jsonl"
poll = "200ms"
silent_after = "20s"
[[cluster]]
name = "pushed"
scheduler = "feed"
token = "push-token"
poll = "200ms"
silent_after = "1h"
"""


def receivers(ops, down, picky, bot, alerts):
    hooks = {"ops": ops, "down": down, "picky": picky}
    return (
        "".join(
            f'[[receiver]]\nname = "{name}"\ntype = "webhook"\nurl = "{each.url}"\n' for name, each in hooks.items()
        )
        + f'[[receiver]]\nname = "alerts"\ntype = "alertmanager"\nurl = "{alerts.url}"\n'
        + f'[[receiver]]\nname = "bot"\ntype = "slack"\ntoken = "xoxb-hunter2"\nchannel = "#ops"\napi_url = "{bot.url}"\n'
        + 'pace = "100ms"\ngather = "0s"\n'
    )


def cluster_line(down=0, waiting=False, held_cpu=0):
    now = datetime.now(UTC)
    nodes = [
        {"name": f"n{index}", "state": "down" if index <= down else "up", "capacity": {"cpu": 8}, "queues": ["batch"]}
        for index in range(1, 11)
    ]
    job = {"queue": "batch", "user": "user1", "submitted_at": (now - timedelta(hours=2)).isoformat()}
    jobs = [job | {"id": "1", "state": "pending", "pending_reason": {"main_reason_name": "license"}}] * waiting
    if held_cpu:
        jobs.append(job | {"id": "2", "state": "running", "placement": {"n10": {"cpu": held_cpu}}})
    line = {"at": now.isoformat(), "full": True, "nodes": nodes, "queues": [{"name": "batch"}], "jobs": jobs}
    return json.dumps(line) + "\n"


class FeedFile:
    """Appends `cluster_line(**self.state)` to a file, five times a second."""

    def __init__(self, path, **state):
        self._path, self.state, self._stopped = path, state, threading.Event()
        self._append()
        threading.Thread(target=self._run, daemon=True).start()

    def _append(self):
        with self._path.open("a") as file:
            file.write(cluster_line(**self.state))

    def _run(self):
        while not self._stopped.wait(0.2):
            self._append()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()


def push(watcher, line):
    url = watcher.wait_for("listening")["url"] + "/feed/pushed"
    urllib.request.urlopen(urllib.request.Request(url, line.encode(), {"Authorization": "Bearer push-token"})).close()


def stage(folder, site):
    """Leaves an open incident, a silenced one and a resolved one. Returns the notices that `ops` took."""
    with ExitStack() as stack:
        ops, down, picky = (stack.enter_context(Webhook()) for _ in range(3))
        bot, alerts = stack.enter_context(slack.SlackApi(second=0.1)), stack.enter_context(Server(lambda _: (200, b"")))
        feed = stack.enter_context(FeedFile(folder / "alpha.jsonl"))
        down.trouble, picky.trouble = (503, b""), (400, b"")
        config = folder / "schedwatch.toml"
        config.write_text(site + SETTINGS + receivers(ops, down, picky, bot, alerts))
        schedwatch("silence", "add", "--scenario", "pend_stall", "--for", "36500d", "-m", "licences", "-c", config)
        watcher = Daemon(folder, "run", "-c", config)
        stack.callback(watcher.stop)
        stack.callback(Daemon(folder, "record", folder / "recording.zst", "--cluster", "alpha", "-c", config).stop)
        push(watcher, cluster_line())
        time.sleep(2)
        for count, state in enumerate(
            ({"held_cpu": 9}, {}, {"down": 3, "waiting": True}, {"down": 4, "waiting": True})
        ):
            feed.state = state
            wait_until(lambda: len(ops.notices) > count, lambda: watcher.log)
        time.sleep(2)
        return ops.notices


def dump(client):
    def text(value):
        return base64.b64encode(value).decode()

    return {
        key.decode(): [text(item) for item in client.lrange(key, 0, -1)]
        if client.type(key) == b"list"
        else text(client.get(key))
        for key in sorted(client.keys())
    }


def main(program, output):
    processes.SCHEDWATCH, output = program, Path(output)
    embedded, networked = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
    told = {"sqlite": stage(embedded, "")}
    (output / "schedwatch.sqlite3.gz").write_bytes(gzip.compress((embedded / "state/schedwatch.sqlite3").read_bytes()))
    (output / "recording.zst").write_bytes((embedded / "recording.zst").read_bytes())
    backtest = schedwatch("backtest", embedded / "recording.zst", "--json", "-c", embedded / "schedwatch.toml")
    told["recording"] = list(map(json.loads, backtest.stdout.splitlines()))
    bus, store = start_nats(networked), start_redis(networked)
    try:
        told["redis"] = stage(networked, f'nats_url = "{bus.url}"\nredis_url = "{store.url}"\n')
        (output / "redis.json.gz").write_bytes(gzip.compress(json.dumps(dump(redis.from_url(store.url))).encode()))
    finally:
        bus.close()
        store.close()
    (output / "notices.json").write_text(json.dumps(told, indent=1) + os.linesep)


if __name__ == "__main__":
    main(*sys.argv[1:])
