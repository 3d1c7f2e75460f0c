"""Keeps a service's background work going."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from schedwatch.model.errors import OutageError

log = structlog.get_logger()

_RETRY_SECONDS = 1


async def forever(what: str, step: Callable[[], Awaitable[float]]) -> NoReturn:
    """Repeats a step, which returns the seconds to rest. A failure is logged once, and retried without end."""
    last_failure = ""
    while True:
        try:
            rest, last_failure = await step(), ""
        except Exception as error:
            if repr(error) != last_failure:
                if isinstance(error, OutageError):
                    log.warning("waiting out an outage", task=what, error=str(error))
                else:
                    log.exception("unexpected failure", task=what)
            rest, last_failure = _RETRY_SECONDS, repr(error)
        await asyncio.sleep(rest)
