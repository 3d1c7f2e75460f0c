"""Reads and writes stored records."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

import msgspec
import structlog

from schedwatch.model.codec import NewerVersionError, UnreadableError, from_json
from schedwatch.model.errors import OutageError
from schedwatch.store.protocol import DEFAULT_LIFETIME, Change, Store

log = structlog.get_logger()
T = TypeVar("T")
# What keys held when they were read. A write that expects this is a compare-and-set.
AsRead = dict[str, bytes | None]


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


async def fetch_all(store: Store, keys: Sequence[str], kind: type[T]) -> list[T | None]:
    return [load(key, stored, kind) for key, stored in zip(keys, await store.get(*keys), strict=True)]


async def fetch_for_update(store: Store, key: str, kind: type[T]) -> tuple[T | None, AsRead]:
    (stored,) = await store.get(key)
    return load(key, stored, kind), {key: stored}


async def save(store: Store, records: Mapping[str, object], expect: AsRead, keep: timedelta = DEFAULT_LIFETIME) -> bool:
    """Writes records as JSON, and bytes as they are, unless what is in `expect` has changed."""
    put = {key: each if isinstance(each, bytes) else msgspec.json.encode(each) for key, each in records.items()}
    return await store.commit(Change(expect=expect, put=put, lifetimes=dict.fromkeys(put, keep)))
