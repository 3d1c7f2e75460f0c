"""Serves the dashboard and its API from the store. It publishes nothing, and needs no NATS."""

import asyncio

import structlog
from aiohttp import web

from schedwatch.bus import OBSERVATIONS, LocalBus
from schedwatch.model.errors import ConfigError
from schedwatch.query import Query
from schedwatch.runtime.process import Process
from schedwatch.web.access import Access
from schedwatch.web.link import share_link

log = structlog.get_logger()


def start(process: Process) -> None:
    # Imported here, so that a process without the dashboard need not load Jinja.
    from schedwatch.web.pages import add_dashboard

    query = Query(process.config, process.store)
    if isinstance(process.bus, LocalBus):
        process.bus.subscribe(OBSERVATIONS, "web", query.offer)
    access = Access(process.config.site, process.address, query.hides_jobs)
    # With no other service, the process has no use if the dashboard is closed.
    if access.problem and len(process.services) == 1:
        raise ConfigError(access.problem)
    if access.problem:
        log.warning("the dashboard is closed", why=access.problem)
    add_dashboard(process.app, query, access)
    if access.made_token:
        _share_link_while_listening(process, access)


def _share_link_while_listening(process: Process, access: Access) -> None:
    sharing: list[asyncio.Task[None]] = []

    async def start_sharing(url: str) -> None:
        sharing.append(asyncio.create_task(share_link(access, url, process.config.state_dir)))

    async def stop_sharing(_: web.Application) -> None:
        for task in sharing:
            task.cancel()
        await asyncio.gather(*sharing, return_exceptions=True)

    process.on_listening.append(start_sharing)
    process.app.on_cleanup.append(stop_sharing)
