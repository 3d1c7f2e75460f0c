"""A seeded run of faults against two replicas of each service, three NATS servers and Redis."""

import asyncio
import json
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime

import nats

from schedwatch.bus.layout import Layout
from tests.support import kube
from tests.support.http import Server, Webhook
from tests.support.processes import Daemon, free_port, schedwatch, wait_until
from tests.support.servers import start_nats, start_redis

SERVICES = ("ingest", "snapshot", "detect", "notify")
LAYOUT = Layout("chaos")
DETECT = '[detect]\nresolve_after = "4s"\ncooldown = "3s"\nworker_health.after = "1s"\n'
# Longer than a lease and than an acknowledgement's deadline.
LONG_PAUSE = 7


class Fleet(Server):
    """Kubernetes clusters whose nodes fail and recover on a seeded timetable."""

    def __init__(self, clusters, seed):
        self.started, self.calm_from, self._outages = time.time(), float("inf"), {}
        for cluster in clusters:
            rng, at = random.Random(f"{seed} {cluster}"), 0
            self._outages[cluster] = []
            while at < 7200:
                start = at + rng.uniform(5, 40)
                at = start + rng.uniform(6, 30)
                self._outages[cluster].append((start, at, rng.choice(("n1", "n1 n2", "n3 n4 n5", "everything"))))
        super().__init__()

    def trouble(self, cluster, at):
        spans = self._outages[cluster] if at < self.calm_from else ()
        return next((what for start, end, what in spans if start <= at - self.started < end), "")

    def answer(self, request):
        self.requests.clear()
        trouble = self.trouble(request.path.split("/")[1], time.time())
        if trouble == "everything":
            return 500, b""
        names = [f"n{index}" for index in range(1, 9)] if "/nodes" in request.path else []
        return 200, {"items": [kube.node(name, str(name not in trouble.split())) for name in names]}


def start_nats_cluster(folder):
    ports = [free_port() for _ in range(3)]
    routes = ",".join(f"nats://127.0.0.1:{port}" for port in ports)
    options = [
        ("--name", f"n{index}", "--cluster_name", "c", "--cluster", f"nats://127.0.0.1:{port}", "--routes", routes)
        for index, port in enumerate(ports)
    ]
    return [start_nats(folder / f"nats{index}", *each) for index, each in enumerate(options)]


@dataclass
class Outcome:
    faults: Counter
    expected: int
    lost: list
    unexpected: list
    repeated: int
    false_resolves: list
    conflicting: list


class Chaos:
    def __init__(self, folder, clusters, seed):
        self._folder, self._rng, self._stack = folder, random.Random(seed), ExitStack()
        self._timers, self._busy = [], set()
        names = [f"c{index:02}" for index in range(clusters)]
        self.nats, self.redis = start_nats_cluster(folder), start_redis(folder)
        for server in (*self.nats, self.redis):
            self._stack.callback(server.close)
        self.fleet, self.webhook = self._stack.enter_context(Fleet(names, seed)), self._stack.enter_context(Webhook())
        self.config = folder / "chaos.toml"
        self.config.write_text(
            f'namespace = "chaos"\nnats_url = {json.dumps([server.url for server in self.nats])}\nnats_replicas = 3\n'
            f'redis_url = "{self.redis.url}"\nlisten = "127.0.0.1:0"\n{DETECT}'
            f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{self.webhook.url}"\n'
            + "".join(
                f'[[cluster]]\nname = "{name}"\nscheduler = "kubernetes"\nurl = "{self.fleet.url}/{name}"\npoll = "2s"\ntimeout = "3s"\n'
                for name in names
            )
        )
        self.daemons = [Daemon(folder, "serve", name, "--config", self.config) for name in SERVICES * 2]
        for daemon in self.daemons:
            self._stack.callback(daemon.kill)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._finish_faults()
        self._stack.close()

    def _for_a_while(self, victim, harm, mend, seconds):
        """Faults overlap, but no victim suffers two at once."""
        if victim in self._busy:
            return False
        self._busy.add(victim)
        harm()
        self._timers.append(threading.Timer(seconds, lambda: (mend(), self._busy.remove(victim))))
        self._timers[-1].start()
        return True

    def _finish_faults(self):
        for timer in self._timers:
            timer.join()

    def _on_nats(self, act):
        async def quietly(_):
            pass

        async def connected():
            client = await nats.connect([server.url for server in self.nats], allow_reconnect=False, error_cb=quietly)
            try:
                return await act(client.jetstream(timeout=2))
            finally:
                await client.close()

        with suppress(nats.errors.Error, OSError):
            return asyncio.run(asyncio.wait_for(connected(), 5))

    def _inflict(self, kind):
        rng, daemon = self._rng, self._rng.choice(self.daemons)
        match kind:
            case "kill":
                return self._for_a_while(daemon, daemon.kill, daemon.start, rng.uniform(0, 3))
            case "pause":
                stop, resume = (
                    lambda number=number: daemon.process.send_signal(number)
                    for number in (signal.SIGSTOP, signal.SIGCONT)
                )
                return self._for_a_while(daemon, stop, resume, rng.choice((1, LONG_PAUSE)))
            case "redis":
                return self._for_a_while("redis", self.redis.kill, self.redis.start, rng.uniform(0, 2))
            case "nats" | "nats leader":
                stream = LAYOUT.stream(rng.choice(("observations", "snapshots", "notices")))
                info = self._on_nats(lambda jetstream: jetstream.stream_info(stream))
                if not (info and info.cluster.leader and all(peer.current for peer in info.cluster.replicas)):
                    return False
                server = self.nats[int(info.cluster.leader[1])] if kind == "nats leader" else rng.choice(self.nats)
                return self._for_a_while("nats", server.kill, server.start, rng.uniform(1, 8))
            case "receiver":
                harm, mend = (
                    lambda answer=answer: setattr(self.webhook, "trouble", answer) for answer in ((503, b""), None)
                )
                return self._for_a_while("receiver", harm, mend, rng.uniform(1, 4))
        subject = LAYOUT.subject(rng.choice(("observations", "snapshots", "notices")), "c00")
        return bool(self._on_nats(lambda jetstream: jetstream.publish(subject, rng.randbytes(40))))

    def run(self, count):
        for daemon in self.daemons:
            daemon.wait_for("started")
        kinds = [
            "kill",
            "pause",
            "redis",
            "nats leader",
            "receiver",
            "malformed",
            "kill",
            "pause",
            "nats",
            "kill",
            "pause",
        ]
        faults = Counter()
        while faults.total() < count:
            kind = kinds[faults.total() % len(kinds)]
            wait_until(lambda: self._inflict(kind) or time.sleep(0.5), f"a chance for the fault {kind!r}", 90)
            faults[kind] += 1
            time.sleep(self._rng.uniform(0.3, 2))
        self._finish_faults()
        self.fleet.calm_from = time.time()

        def all_clear():
            status = json.loads(schedwatch("status", "--json", "--config", self.config).stdout)
            clusters, (receiver,) = status["clusters"], status["receivers"]
            fresh = all(
                each["watched"]
                and each["at"]
                and datetime.fromisoformat(each["at"]).timestamp() > self.fleet.calm_from + 8
                for each in clusters
            )
            return fresh and not any(each["incidents"] for each in clusters) and not receiver["queued"]

        wait_until(lambda: time.sleep(3) or all_clear(), "every incident to resolve", 240)
        time.sleep(LONG_PAUSE)
        wait_until(all_clear, "the last deliveries", 60)
        return self._judge(faults)

    def _judge(self, faults):
        recording = self._folder / "published.zst"
        assert schedwatch("record", recording, "--since", "1d", "--no-follow", "--config", self.config).returncode == 0
        backtest = schedwatch("backtest", recording, "--json", "--config", self.config).stdout.splitlines()
        expected = {notice["id"]: notice for notice in map(json.loads, backtest)}
        delivered = {notice["id"] for notice in self.webhook.notices}
        return Outcome(
            faults=faults,
            expected=len(expected),
            lost=sorted(expected.keys() - delivered),
            unexpected=sorted(delivered - expected.keys()),
            repeated=len(self.webhook.notices) - len(delivered),
            false_resolves=[notice["id"] for notice in self.webhook.told("resolved") if self._was_still_wrong(notice)],
            conflicting=[
                notice["id"] for notice in self.webhook.notices if expected.get(notice["id"], notice) != notice
            ],
        )

    def _was_still_wrong(self, resolve):
        """By the fleet's timetable. A look is taken within the poll's timeout after its stated time."""
        at = datetime.fromisoformat(resolve["at"]).timestamp()
        troubles = [self.fleet.trouble(resolve["cluster"], at + offset / 4) for offset in range(13)]
        return (
            all(trouble == "everything" for trouble in troubles) if resolve["scenario"] == "no_data" else all(troubles)
        )
