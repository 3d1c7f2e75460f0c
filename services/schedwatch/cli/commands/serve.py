"""`run` and `serve`: the same services, all in one process or one in each."""

import asyncio
import gc
import socket
from argparse import Namespace
from collections.abc import Callable, Collection, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import structlog
from aiohttp import web

from schedwatch.bus import OBSERVATIONS, Bus
from schedwatch.bus.local import LocalBus
from schedwatch.cli.constants import SERVICES
from schedwatch.config.loading import Config, load_config
from schedwatch.config.routes import config_warnings
from schedwatch.delivery.notifier import Notifier
from schedwatch.delivery.self_watch import Heartbeat, SelfWatch
from schedwatch.detection.detector import Detector
from schedwatch.detection.watchdog import Pace, Watchdog
from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.polling.poller import IngestService
from schedwatch.report.gauges import fleet_gauges
from schedwatch.runtime.connections import open_bus, using_store
from schedwatch.runtime.signals import run_until_stopped
from schedwatch.runtime.vitals import Vitals
from schedwatch.schedulers.feed.push import add_push_routes
from schedwatch.snapshot.service import SnapshotService
from schedwatch.state.claims import Claim, claim_namespace
from schedwatch.store import Store
from schedwatch.telemetry.endpoints import health_routes, listening
from schedwatch.telemetry.loops import retry
from schedwatch.web.mounting import address_of, announce, mount_dashboard, reader_of

log = structlog.get_logger()

Work = Callable[[], Coroutine[Any, Any, None]]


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


def _pipeline(config: Config, names: Collection[str], vitals: Vitals, bus: Bus, store: Store) -> list[Work]:
    clusters, work = config.select(), list[Work]()
    if "ingest" in names:
        work.append(IngestService(config.with_exit_windows(clusters), vitals.rosters["ingest"], bus, store).run)
    if "snapshot" in names:
        SnapshotService(bus, lambda name: config.rules_of(name).snapshot)
    if "detect" in names:
        detect = Detector(bus, store, lambda name: config.rules_of(name).tunings)
        paces = {cluster.name: Pace(cluster.poll, cluster.timeout, assumed=not config.clusters) for cluster in clusters}
        work.append(Watchdog(paces, bus, store, detect).run)
    return work


def _delivery(config: Config, vitals: Vitals, bus: Bus, store: Store, json: bool) -> list[Work]:
    receivers, site = config.receivers_or_terminal(json=json), config.site
    notify = Notifier(receivers, config.for_receivers, bus, store, vitals.rosters["notify"].is_newest)
    heartbeat = Heartbeat(site.heartbeat_url, site.heartbeat_every) if site.heartbeat_url else None
    watched = [cluster.name for cluster in config.select()]
    return [notify.run, SelfWatch(notify, watched, config.default_rules.tunings, heartbeat, bus, store).run]


def _routes(
    config: Config, names: Collection[str], vitals: Vitals, address: tuple[str, int] | None, bus: Bus, store: Store
) -> web.Application:
    reader = reader_of(config, [cluster.name for cluster in config.select()], store)
    app = health_routes(vitals.readiness, partial(fleet_gauges, reader) if "detect" in names else None)
    if "ingest" in names:
        add_push_routes(app, config.clusters, store)
    if "web" in names:
        if isinstance(bus, LocalBus):
            bus.subscribe(OBSERVATIONS, "web", reader.offer)
        mount_dashboard(app, config, reader, address, alone=len(names) == 1)
    return app


def _claim(config: Config, service: str) -> Claim:
    # Only notify needs the receivers' secrets.
    receivers = [f"{each.name} {each.destination() if service == 'notify' else ''}" for each in config.receivers]
    clusters = sorted(cluster.name for cluster in config.select())
    place = f"{socket.gethostname()}:{config.path and config.path.absolute().parent}"
    return Claim(config.path.name if config.path else "no file", clusters, sorted(receivers), place)


async def _watch(config: Config, names: Collection[str], arguments: Namespace) -> None:
    address = address_of(arguments.listen or config.site.listen)
    for problem in config_warnings(config):
        log.warning("check the configuration", problem=problem)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(using_store(config, watching=True))
        # The dashboard alone needs only the store.
        bus = LocalBus() if names == ["web"] else open_bus(config)
        stack.push_async_callback(bus.close)
        vitals = Vitals(names, {cluster.name: cluster.poll for cluster in config.select()}, bus, store)
        work = _pipeline(config, names, vitals, bus, store)
        delivery = _delivery(config, vitals, bus, store, arguments.json) if "notify" in names else []
        app = _routes(config, names, vitals, address, bus, store)
        await announce(app, await stack.enter_async_context(listening(app, address)))
        try:
            async with asyncio.TaskGroup() as group:
                connecting = group.create_task(bus.connect())
                for name in sorted({"detect", "notify"}.intersection(names)):
                    await retry("claim the namespace", partial(claim_namespace, store, name, _claim(config, name)))
                # These do not wait for NATS, so that they can say that it is away.
                for each in (vitals.run, *delivery):
                    group.create_task(each())
                await connecting
                await bus.start()
                await vitals.sign_on()
                log.info("started", services=" ".join(names), clusters=len(config.select()))
                # What was loaded at start-up lives for good, so the collector need not look at it again.
                gc.freeze()
                for each in work:
                    group.create_task(each())
        except* SchedwatchError as errors:
            raise errors.exceptions[0] from None
