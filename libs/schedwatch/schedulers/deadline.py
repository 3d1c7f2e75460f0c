"""A poll's timeout, and how much of it is left."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

_ends_at = ContextVar("ends_at", default=math.inf)


@asynccontextmanager
async def poll_timeout(seconds: float) -> AsyncIterator[None]:
    """As asyncio.timeout, but what runs inside it can ask for `seconds_left`."""
    token = _ends_at.set(time.monotonic() + seconds)
    try:
        async with asyncio.timeout(seconds):
            yield
    finally:
        _ends_at.reset(token)


def seconds_left() -> float:
    return _ends_at.get() - time.monotonic()
