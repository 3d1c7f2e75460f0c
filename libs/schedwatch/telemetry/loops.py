"""Keeps a service's background work going."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

import structlog

from schedwatch.model.errors import OutageError

log = structlog.get_logger()

T = TypeVar("T")

_RETRY_SECONDS = 1


async def retry(what: str, call: Callable[[], Awaitable[T]]) -> T:
    """Waits out an outage of the bus or the store."""
    last_failure = ""
    while True:
        try:
            return await call()
        except OutageError as error:
            if str(error) != last_failure:
                log.warning("waiting out an outage", task=what, error=str(error))
            last_failure = str(error)
        await asyncio.sleep(_RETRY_SECONDS)


async def forever(what: str, step: Callable[[], Awaitable[float]]) -> NoReturn:
    """Repeats a step, which returns the seconds to rest. A failure is logged once, and retried without end."""
    last_failure = ""
    while True:
        try:
            rest, last_failure = await retry(what, step), ""
        except Exception as error:
            if repr(error) != last_failure:
                log.exception("unexpected failure", task=what)
            rest, last_failure = _RETRY_SECONDS, repr(error)
        await asyncio.sleep(rest)
