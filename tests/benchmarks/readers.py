"""The CPU that each reader takes for a first poll, and for a later one of a cluster that churns."""

import asyncio
import gc
import os
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from schedwatch.schedulers.source import observe
from schedwatch.telemetry.logs import configure_logging
from tests.benchmarks import slurm_commands, wire
from tests.benchmarks.churn import Churn
from tests.support import kube
from tests.support.http import Replies
from tests.support.world import configure

SIZES = (100, 10_000, 100_000)


def stagings(folder, stack):
    """For each reader, its settings and how to show it a cluster."""
    http, api = stack.enter_context(Replies({})), stack.enter_context(kube.ApiServer())

    def show_kubernetes(cluster):
        api.objects = dict(zip(api.objects, wire.kubernetes(cluster), strict=True))

    return {
        "slurm, text": ('scheduler = "slurm"', lambda cluster: slurm_commands.write(cluster, folder)),
        "slurm, REST": (
            f'scheduler = "slurm"\nurl = "{http.url}"',
            lambda cluster: http.replies.update(wire.slurmrestd(cluster)),
        ),
        "yunikorn": (
            f'scheduler = "yunikorn"\nurl = "{http.url}"',
            lambda cluster: http.replies.update(wire.yunikorn(cluster)),
        ),
        "kubernetes": (f'scheduler = "kubernetes"\nurl = "{api.url}"', show_kubernetes),
        "feed, full lines": (
            f'scheduler = "feed"\npath = "{folder}/feed"\nsilent_after = "2h"',
            lambda cluster: (folder / "feed").write_text(wire.feed(cluster)),
        ),
    }


async def poll_costs(keys, show, jobs):
    (settings,) = configure(f'[[cluster]]\nname = "c"\ntimeout = "10m"\n{keys}').clusters
    source, cluster, costs = (
        settings.open(None),
        Churn("c", max(2, jobs // 10), jobs, datetime.now(UTC) - timedelta(hours=1)),
        [],
    )
    for _ in range(3):
        show(cluster)
        gc.collect()
        gc.freeze()
        # This thread's time leaves out the stand-in servers.
        started = time.thread_time()
        seen = (await observe(source, settings))[-1]
        costs.append(time.thread_time() - started)
        assert (seen.error, seen.refused, len(seen.jobs) >= jobs) == (None, 0, True), seen.error or seen.refusal
        cluster.advance(30)
    await source.close()
    gc.unfreeze()
    return costs[0], costs[-1]


def main():
    configure_logging("warning")
    gc.set_threshold(200_000)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        slurm_commands.install(Path(scratch))
        os.environ["PATH"] = f"{scratch}:{os.environ['PATH']}"
        print("ms of CPU, first / later poll:", *(f"{jobs:,} jobs" for jobs in SIZES), sep="\t")
        for name, staging in stagings(Path(scratch), stack).items():
            asyncio.run(poll_costs(*staging, 100))
            costs = [asyncio.run(poll_costs(*staging, jobs)) for jobs in SIZES]
            print(f"{name:29}", *(f"{first * 1000:.0f} / {second * 1000:.0f}" for first, second in costs), sep="\t")


if __name__ == "__main__":
    main()
