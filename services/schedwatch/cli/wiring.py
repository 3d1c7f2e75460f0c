"""Chooses the bus and the store. Their clients are imported only if they are used."""

import asyncio
import signal
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from schedwatch.bus import Bus
from schedwatch.bus.local import LocalBus
from schedwatch.cli.config import Config
from schedwatch.model.errors import ConfigError
from schedwatch.store import Store

if TYPE_CHECKING:
    from schedwatch.bus.jetstream import JetStreamBus

T = TypeVar("T")


def state_file(config: Config) -> Path:
    return config.state_dir / f"{config.site.namespace}.sqlite3"


def open_store(config: Config) -> Store:
    if config.site.redis_url:
        from schedwatch.store.redis import RedisStore

        return RedisStore(config.site.redis_url.reveal(), config.site.namespace)
    from schedwatch.store.sqlite import SqliteStore

    return SqliteStore(state_file(config))


@asynccontextmanager
async def using_store(config: Config) -> AsyncIterator[Store]:
    store = open_store(config)
    try:
        yield store
    finally:
        await store.close()


def scratch_store() -> Store:
    """For a command that must leave the watcher's state alone."""
    from schedwatch.store.sqlite import SqliteStore

    return SqliteStore(Path(":memory:"))


def open_bus(config: Config) -> Bus:
    return open_jetstream(config, "") if config.site.nats_url else LocalBus()


def open_jetstream(config: Config, needed_by: str) -> "JetStreamBus":
    if not config.site.nats_url:
        raise ConfigError(f"{needed_by} needs nats_url and redis_url in the configuration")
    from schedwatch.bus.jetstream import JetStreamBus
    from schedwatch.bus.layout import Layout

    servers = [server.strip() for server in config.site.nats_url.reveal().split(",")]
    return JetStreamBus(servers, Layout(config.site.namespace))


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    # On Python 3.11 asyncio.run takes the repr of its result, and ours can be a whole cluster.
    results = []

    async def keep() -> None:
        results.append(await work)

    asyncio.run(keep())
    return results[0]


def run_until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel the work, and its clean-up runs."""

    async def supervise() -> None:
        task = asyncio.create_task(work)
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervise())
