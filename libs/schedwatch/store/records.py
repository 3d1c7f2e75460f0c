"""Reads a stored record."""

from collections.abc import Callable
from typing import TypeVar

import structlog

from schedwatch.model.codec import NewerVersionError, UnreadableError, from_json
from schedwatch.model.errors import OutageError
from schedwatch.store.protocol import Store

log = structlog.get_logger()
T = TypeVar("T")


def load_with(key: str, stored: bytes | None, decode: Callable[[bytes], T]) -> T | None:
    """A damaged record counts as none, or it would blind us for good. A newer one is left for a newer replica."""
    if stored is None:
        return None
    try:
        return decode(stored)
    except NewerVersionError as error:
        raise OutageError(f"the stored record {key} cannot be used: {error}") from None
    except UnreadableError as error:
        log.error("a stored record is damaged, and is replaced", key=key, error=str(error))
        return None


def load(key: str, stored: bytes | None, kind: type[T]) -> T | None:
    return load_with(key, stored, lambda data: from_json(data, kind))


async def fetch(store: Store, key: str, kind: type[T]) -> T | None:
    (stored,) = await store.get(key)
    return load(key, stored, kind)
