"""The CPU that each reader takes for a first poll, and for later ones of a cluster that churns.

Usage: readers [PART OF A READER'S NAME] [JOBS...]
"""

import asyncio
import gc
import io
import os
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import mean

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from schedwatch.schedulers.feed.push import add_push_routes
from schedwatch.schedulers.source import observe
from schedwatch.state import StoredSource
from schedwatch.store import SqliteStore
from schedwatch.telemetry.logs import configure_logging
from tests.benchmarks import kueue_objects, lsf_commands, pbs_commands, slurm_commands, wire
from tests.benchmarks.churn import POLLS_PER_PRIORITY, Churn
from tests.support import kube
from tests.support.http import Replies
from tests.support.stand_ins import StandIns
from tests.support.world import configure

SIZES = (100, 10_000, 100_000)


@asynccontextmanager
async def polling(keys, state=None, clock=time.thread_time):
    """Gives the settings, and a poll with its cost. This thread's time leaves out the stand-in servers."""
    (settings,) = configure(f'[[cluster]]\nname = "c"\ntimeout = "10m"\n{keys}').clusters
    source = settings.open(state)

    async def poll(first=None):
        gc.collect()
        gc.freeze()
        started = clock()
        if first:
            await first()
        return (await observe(source, settings))[-1], clock() - started

    yield settings, poll
    await source.close()
    gc.unfreeze()


async def slurm_text(folder, clusters):
    async with polling('scheduler = "slurm"') as (_, poll):
        for cluster in clusters:
            slurm_commands.write(cluster, folder)
            yield await poll()


async def pbs(folder, clusters):
    commands = StandIns(folder / "pbs")
    async with polling(f'scheduler = "pbs"\ncommand_prefix = "env PATH={commands.path}"') as (_, poll):
        for cluster in clusters:
            pbs_commands.write(cluster, commands)
            yield await poll()


async def lsf(folder, clusters):
    async with polling(f'scheduler = "lsf"\ncommand_prefix = "env PATH={StandIns(folder / "lsf").path}"') as (_, poll):
        for cluster in clusters:
            lsf_commands.write(cluster, folder / "lsf")
            yield await poll()


async def over_http(scheduler, spell, _, clusters):
    with Replies({}) as server:
        async with polling(f'scheduler = "{scheduler}"\nurl = "{server.url}"') as (_, poll):
            for cluster in clusters:
                server.replies.update(spell(cluster))
                yield await poll()


async def kubernetes(_, clusters, *, may_watch=True, with_kueue=False):
    with kube.ApiServer() as server:
        server.fixed = kueue_objects.DISCOVERY if with_kueue else {}
        if not may_watch:
            server.answer_watch = lambda _: (403, b"")
        async with polling(f'scheduler = "kubernetes"\nurl = "{server.url}"') as (_, poll):
            for cluster in clusters:
                server.objects = (kueue_objects.objects if with_kueue else wire.kubernetes)(cluster)
                server.store()
                yield await poll()


def feed_lines(clusters, full):
    last = None
    for now in map(wire.feed, clusters):
        yield msgspec.json.encode(now if full or not last else wire.feed_changes(last, now)) + b"\n"
        last = now


async def feed_by(key, folder, clusters, *, full):
    path = folder / "feed"
    path.write_bytes(b"")
    keys = f'path = "{path}"' if key == "path" else f'command = "cat {path}"'
    async with polling(f'scheduler = "feed"\nsilent_after = "2h"\n{keys}', clock=time.process_time) as (_, poll):
        for line in feed_lines(clusters, full):
            with path.open("ab" if key == "path" else "wb") as file:
                file.write(line)
            yield await poll()


async def feed_pushed(folder, clusters, *, full):
    """With the request, and the inbox in SQLite."""
    os.environ["PUSH_TOKEN"] = "benchmark"
    keys = 'scheduler = "feed"\nsilent_after = "2h"\ntoken_env = "PUSH_TOKEN"'
    state, app = StoredSource(SqliteStore(folder / f"{time.monotonic_ns()}.db"), "c"), web.Application()
    async with polling(keys, state, time.process_time) as (settings, poll):
        add_push_routes(app, [settings], lambda _: state)
        async with TestClient(TestServer(app), headers={"Authorization": "Bearer benchmark"}) as client:
            for line in feed_lines(clusters, full):
                yield await poll(partial(client.post, "/feed/c", data=io.BytesIO(line), raise_for_status=True))
    await state.store.aclose()


READERS = {
    "slurm, text": slurm_text,
    "slurm, REST": partial(over_http, "slurm", wire.slurmrestd),
    "pbs": pbs,
    "lsf": lsf,
    "yunikorn": partial(over_http, "yunikorn", wire.yunikorn),
    "kubernetes, watching": kubernetes,
    "kueue": partial(kubernetes, with_kueue=True),
    "kubernetes, only listing": partial(kubernetes, may_watch=False),
    **{
        f"feed, {lines}, {way}": partial(read, full=lines == "full lines")
        for lines in ("full lines", "changes")
        for way, read in {
            "file": partial(feed_by, "path"),
            "command": partial(feed_by, "command"),
            "push": feed_pushed,
        }.items()
    },
}


def churning(jobs):
    """All priorities change in one of the later polls."""
    cluster = Churn("c", max(2, jobs // 10), jobs, datetime.now(UTC) - timedelta(hours=1))
    yield cluster
    for _ in range(POLLS_PER_PRIORITY):
        cluster.advance(30)
        yield cluster


async def poll_costs(polls, folder, jobs):
    costs = []
    async for seen, cost in polls(folder, churning(jobs)):
        # YuniKorn lists no job that has ended.
        assert (seen.error, seen.refused, len(seen.jobs) > 0.95 * jobs) == (None, 0, True), seen.error or seen.refusal
        costs.append(cost * 1000)
    first, *later = costs
    return f"{first:.0f} / {mean(later):.1f} / {max(later):.0f}"


def main(only="", *sizes):
    configure_logging("warning")
    gc.set_threshold(200_000)
    sizes = [*map(int, sizes)] or SIZES
    with tempfile.TemporaryDirectory() as scratch:
        slurm_commands.install(folder := Path(scratch))
        os.environ["PATH"] = f"{scratch}:{os.environ['PATH']}"
        print("ms of CPU: first / later, mean / most", *(f"{jobs:,} jobs" for jobs in sizes), sep="\t")
        for name, polls in READERS.items():
            if only in name:
                _, *costs = (asyncio.run(poll_costs(polls, folder, jobs)) for jobs in (100, *sizes))
                print(f"{name:37}", *costs, sep="\t", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
