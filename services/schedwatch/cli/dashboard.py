"""Wires the dashboard into a process."""

import structlog
from aiohttp import web

from schedwatch.cli.config import Config, split_address
from schedwatch.model.errors import ConfigError
from schedwatch.store import Store
from schedwatch.web.access import Access
from schedwatch.web.reader import Reader

log = structlog.get_logger()


def address_of(listen: str) -> tuple[str, int] | None:
    try:
        return split_address(listen) if listen else None
    except ValueError as error:
        raise ConfigError(str(error)) from None


def reader_of(config: Config, clusters: list[str], store: Store) -> Reader:
    receivers = [receiver.name for receiver in config.receivers_or_terminal()]
    return Reader(store, clusters, receivers, lambda name: config.rules_of(name).snapshot)


def access_of(config: Config, address: tuple[str, int] | None) -> Access:
    site = config.site
    return Access(address[0] if address else "127.0.0.1", site.web_token, site.web_behind_proxy, site.public_url)


def mount_dashboard(
    app: web.Application, config: Config, reader: Reader, address: tuple[str, int] | None, *, alone: bool
) -> None:
    """`alone`: the process has no other service, so it has no use if the dashboard is closed."""
    from schedwatch.web.pages import add_dashboard

    access = access_of(config, address)
    if access.problem and alone:
        raise ConfigError(access.problem)
    if access.problem:
        log.warning("the dashboard is closed", why=access.problem)
    add_dashboard(app, reader, access)


async def announce(app: web.Application, url: str) -> None:
    log.info("listening", url=url)
