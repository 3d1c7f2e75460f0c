"""Clusters of 200 nodes and 1,000 jobs, through the five services. Usage: soak [MINUTES] [CLUSTERS] [POLL_SECONDS]

Exits are remembered for 20 polls, so a shorter poll shows in minutes what takes hours at the default pace.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import nats
import redis

from tests.benchmarks.contenders import Ours
from tests.benchmarks.measure import cpu_seconds, memory_mib
from tests.benchmarks.side_by_side import generate

# Generating a thousand clusters anew for each poll would take more CPU than watching them.
DISTINCT = 50


class Alias:
    def __init__(self, name):
        self.name = name


class Soak(Ours):
    def show(self, clusters):
        super().show([cluster for cluster in clusters if not isinstance(cluster, Alias)])


async def streams(url):
    """Their size in MiB, and how many messages await a service."""
    async with await nats.connect(url) as client:
        jetstream = client.jetstream()
        found = await jetstream.streams_info()
        consumers = [each for stream in found for each in await jetstream.consumers_info(stream.config.name)]
        return sum(stream.state.bytes for stream in found) / 2**20, sum(each.num_pending for each in consumers)


def main(minutes=20, count=1000, poll=30):
    clusters = generate(min(DISTINCT, count), 200, 1000)
    aliases = [Alias(f"c{index:04}") for index in range(DISTINCT, count)]
    with tempfile.TemporaryDirectory() as scratch:
        for index, alias in enumerate(aliases):
            Path(scratch, alias.name).symlink_to(clusters[index % DISTINCT].name)
        with Soak(
            Path(scratch), clusters + aliases, poll, services=True, detect=f'exit_burst.window = "{20 * poll}s"'
        ) as ours:
            print(
                "minute  polls  cores  backlog  MiB: NATS  Redis  ingest  snapshot  detect  notify  in Redis  in streams"
            )
            polls, cpu, started = 0, cpu_seconds(ours.pids), time.monotonic()
            for cycle in range(1, minutes * 60 // poll + 1):
                for cluster in clusters:
                    cluster.advance(poll)
                ours.show(clusters)
                time.sleep(max(0, started + cycle * poll - time.monotonic()))
                if cycle * poll % 60 == 0:
                    before, (polls, cpu) = (polls, cpu), (ours.polls(), cpu_seconds(ours.pids))
                    size, backlog = asyncio.run(streams(ours.nats.url))
                    stored = redis.Redis.from_url(ours.redis.url).info("memory")["used_memory"] / 2**20
                    figures = [*(memory_mib([pid]) for pid in ours.pids), stored, size]
                    head = f"{cycle * poll // 60:6} {polls - before[0]:6.0f} {(cpu - before[1]) / 60:6.2f} {backlog:8}     "
                    print(head, *(f"{figure:7.0f}" for figure in figures), flush=True)
            print("Notices:", json.dumps(sorted({scenario for _, scenario in ours.found()})), len(ours.hook.requests))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
