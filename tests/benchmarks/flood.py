"""Usage: flood [QUEUES]

Times notify when that many queues of one cluster stall at once: to route them, to group them, and to reconcile them.
"""

import asyncio
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import structlog

from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.bus import NOTICES
from schedwatch.bus.local import LocalBus
from schedwatch.delivery.notifier import Notifier
from schedwatch.detection.detector import Detector
from schedwatch.state import keys
from schedwatch.store.sqlite import SqliteStore
from tests.support.world import World, configure

RECEIVERS = "".join(
    f'[[receiver]]\nname = "{kind}"\ntype = "{kind}"\nurl = "http://127.0.0.1:9/{kind}"\nmin_severity = "info"\n{more}\n'
    for kind, more in (("webhook", ""), ("slack", ""), ("pagerduty", 'routing_key = "k"'))
)


async def timed(what, work):
    started = time.process_time()
    await work
    print(f"{what}: {time.process_time() - started:.1f} s", flush=True)


async def main(queues, folder):
    world, config = World(0), configure(RECEIVERS)
    for index in range(queues):
        world.add_node(f"n{index}", (f"q{index}",), cpu=4)
        world.submit({"cpu": 64}, queue=f"q{index}", waited=120)
    store, bus, notices = SqliteStore(folder / "store"), LocalBus(folder / "store"), []
    rules, notify = world.pipeline.rules_of("alpha"), Notifier(config.receivers, config.for_receivers, bus, store)

    async def keep(notice):
        notices.append(notice)

    async def route():
        for notice in notices:
            await notify.handle(notice)

    bus.subscribe(NOTICES, "notify", keep)
    await Detector(bus, store, lambda _: rules.scenarios).handle(build_snapshot(world.observation(), rules.snapshot))
    await timed(f"route {len(notices):,} notices to 3 receivers", route())
    await timed("group them for one", (await notify.page_keepers())["slack"].group(datetime.now(UTC)))
    print("messages:", await store.length(keys.outbox("slack")))
    await timed("check the store against the bus", notify.recover())
    await timed("reconcile, at the start", notify.reconcile())
    await timed("reconcile, each minute", notify.reconcile())


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000, Path(scratch)))
