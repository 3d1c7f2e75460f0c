"""Wires the dashboard into a process."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog
from aiohttp import web

from schedwatch.config.loading import Config
from schedwatch.model.errors import ConfigError
from schedwatch.query.query import Query
from schedwatch.telemetry.loops import retry
from schedwatch.web.access import Access
from schedwatch.web.link import share_link

log = structlog.get_logger()

_ON_LISTENING = web.AppKey[Callable[[str], None]]("on_listening")
_LONGEST_REST_SECONDS = 10


def access_of(config: Config, query: Query, address: tuple[str, int] | None) -> Access:
    site, host = config.site, address[0] if address else "127.0.0.1"
    return Access(host, site.web_token, site.web_behind_proxy, site.public_url, query.hides_jobs)


def mount_dashboard(
    app: web.Application, config: Config, query: Query, address: tuple[str, int] | None, *, alone: bool
) -> None:
    """`alone`: the process has no other service, so it has no use if the dashboard is closed."""
    from schedwatch.web.pages import add_dashboard

    access = access_of(config, query, address)
    if access.problem and alone:
        raise ConfigError(access.problem)
    if access.problem:
        log.warning("the dashboard is closed", why=access.problem)
    add_dashboard(app, query, access)
    if not access.made_token:
        return
    sharing: list[asyncio.Task[None]] = []

    async def stop_sharing(_: web.Application) -> None:
        for task in sharing:
            task.cancel()
        await asyncio.gather(*sharing, return_exceptions=True)

    app[_ON_LISTENING] = lambda url: sharing.append(asyncio.create_task(_share(access, url, config.state_dir)))
    app.on_cleanup.append(stop_sharing)


async def announce(app: web.Application, url: str) -> None:
    if _ON_LISTENING in app:
        app[_ON_LISTENING](url)


async def _share(access: Access, url: str, folder: Path) -> None:
    """From when the token is first needed, which perhaps only a poll can tell, until we stop."""
    rest = 0.1
    while not await retry("dashboard", access.hides_jobs):
        # A request that is turned away need not wait for the next round.
        with suppress(TimeoutError):
            async with asyncio.timeout(rest):
                await access.turned_away.wait()
                break
        rest = min(rest * 1.2, _LONGEST_REST_SECONDS)
    file = share_link(url, access.made_token, folder)
    try:
        await asyncio.Event().wait()
    finally:
        if file:
            file.unlink(missing_ok=True)
