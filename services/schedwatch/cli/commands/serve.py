"""`run` and `serve`: the same services, all in one process or one in each."""

import asyncio
import gc
from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from typing import Protocol

import structlog

from schedwatch.bus import Bus
from schedwatch.cli.config import Config, load_config, split_address
from schedwatch.cli.main import SERVICES
from schedwatch.cli.wiring import open_bus, open_store, run_until_stopped
from schedwatch.detect.service import DetectService
from schedwatch.detect.watchdog import Pace, Watchdog
from schedwatch.ingest.schedulers.feed.push import add_push_routes
from schedwatch.ingest.service import IngestService
from schedwatch.model.errors import ConfigError
from schedwatch.notify.service import NotifyService
from schedwatch.snapshot.service import SnapshotService
from schedwatch.store import Store
from schedwatch.telemetry.endpoints import health_routes, listening

log = structlog.get_logger()


class Service(Protocol):
    async def run(self) -> None: ...


def run(arguments: Namespace) -> int:
    run_until_stopped(_watch(load_config(arguments.config), SERVICES, arguments))
    return 0


def serve(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    if not config.site.nats_url:
        raise ConfigError("serve needs nats_url and redis_url in the configuration; without servers, use run")
    structlog.contextvars.bind_contextvars(service=arguments.service)
    run_until_stopped(_watch(config, [arguments.service], arguments))
    return 0


def _builders(config: Config, bus: Bus, store: Store, json: bool) -> dict[str, Callable[[], Service]]:
    clusters = config.select()

    paces = {cluster.name: Pace(cluster.poll, cluster.timeout, assumed=not config.clusters) for cluster in clusters}

    return {
        "ingest": lambda: IngestService(config.with_exit_windows(clusters), bus, store),
        "snapshot": lambda: SnapshotService(bus, lambda name: config.rules_of(name).snapshot),
        "detect": lambda: Watchdog(
            paces, bus, store, DetectService(bus, store, lambda name: config.rules_of(name).tunings)
        ),
        "notify": lambda: NotifyService(config.receivers_or_terminal(json=json), config.for_receivers, bus, store),
    }


async def _watch(config: Config, names: Collection[str], arguments: Namespace) -> None:
    listen = arguments.listen or config.site.listen
    try:
        address = split_address(listen) if listen else None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    async with AsyncExitStack() as stack:
        stack.callback(log.debug, "stopped")
        store = open_store(config)
        stack.push_async_callback(store.close)
        bus = open_bus(config)
        stack.push_async_callback(bus.close)
        builders = _builders(config, bus, store, arguments.json)
        services = [builders[name]() for name in names]
        app = health_routes()
        if "ingest" in names:
            add_push_routes(app, config.clusters, store)
        url = await stack.enter_async_context(listening(app, address))
        log.info("listening", url=url)
        await bus.start()
        log.info("started", services=" ".join(names), clusters=len(config.select()))
        # What was loaded at start-up lives for good, so the collector need not look at it again.
        gc.freeze()
        async with asyncio.TaskGroup() as group:
            for service in services:
                group.create_task(service.run())
            await asyncio.Event().wait()
