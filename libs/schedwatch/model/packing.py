"""Observations as bytes, on the bus and in the store.

Each is whole, in two layers of msgpack + zstd: a base, which is an earlier one, and what has changed since.
Few records change between polls, so a sender packs the base once for several polls, and a receiver that
has seen it before need not unpack it again.
"""

import time
from typing import Any, Literal, get_args

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.changes import compare
from schedwatch.model.codec import VERSION, UnreadableError, require_known
from schedwatch.model.observation import Observation

Collection = Literal["nodes", "queues", "jobs", "reason_logs", "earlier_exits"]
COLLECTIONS: tuple[Collection, ...] = get_args(Collection)

# Past this share of changed records, a new base costs less than carrying the changes along.
_REBASE_SHARE = 0.2
_MAX_UNPACKED_BYTES = 2 * 2**30
# About 400 MB. Clusters beyond it are unpacked whole each time.
_MAX_KEPT_JOBS = 250_000
_KEEP_SECONDS = 600


class Layers(Struct, kw_only=True):
    version: int = VERSION
    base: bytes = b""
    # An observation whose collections hold only the records that differ from the base.
    changes: bytes = b""
    removed: dict[Collection, list[str]] = {}


def _size(observation: Observation) -> int:
    return sum(len(getattr(observation, name)) for name in COLLECTIONS)


def _squeeze(observation: Observation) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(observation), 1)


def _inflate(data: bytes) -> Observation:
    if not 0 <= zstandard.frame_content_size(data) <= _MAX_UNPACKED_BYTES:
        raise ValueError("it unpacks to more than 2 GiB, or does not state its size")
    return msgspec.msgpack.decode(zstandard.decompress(data), type=Observation)


class Packer:
    """For one cluster."""

    def __init__(self) -> None:
        self._base: tuple[Observation, bytes] | None = None

    def pack(self, observation: Observation) -> bytes:
        if observation.error:
            return msgspec.msgpack.encode(Layers(base=_squeeze(observation)))
        if self._base:
            base, packed = self._base
            changed: dict[str, Any] = {}
            removed: dict[Collection, list[str]] = {}
            for name in COLLECTIONS:
                changed[name], removed[name] = compare(getattr(base, name), getattr(observation, name))
            if sum(map(len, (*changed.values(), *removed.values()))) <= _REBASE_SHARE * _size(observation):
                changes = _squeeze(replace(observation, **changed))
                return msgspec.msgpack.encode(Layers(base=packed, changes=changes, removed=removed))
        self._base = observation, _squeeze(observation)
        return msgspec.msgpack.encode(Layers(base=self._base[1]))


class Unpacker:
    """Unpacks observations, and keeps recent bases so that each is decoded once."""

    def __init__(self) -> None:
        # By the hash of its bytes: a base, and when it was last used.
        self._bases: dict[int, tuple[Observation, float]] = {}

    def unpack(self, data: bytes) -> Observation:
        try:
            layers = msgspec.msgpack.decode(data, type=Layers)
            require_known(layers.version)
            base = self._base(layers.base)
            if not layers.changes:
                return base
            changes = _inflate(layers.changes)
        except (ValueError, RecursionError, zstandard.ZstdError) as error:
            raise UnreadableError(f"not an observation: {error}") from None
        whole: dict[str, Any] = {name: getattr(base, name) | getattr(changes, name) for name in COLLECTIONS}
        for name, keys in layers.removed.items():
            for key in keys:
                whole[name].pop(key, None)
        return replace(changes, **whole)

    def _base(self, packed: bytes) -> Observation:
        key, now = hash(packed), time.monotonic()
        if key in self._bases:
            base = self._bases[key][0]
        else:
            base = _inflate(packed)
            if base.error:
                return base
            self._bases = {
                other: (kept, used)
                for other, (kept, used) in self._bases.items()
                if kept.cluster != base.cluster and now - used < _KEEP_SECONDS
            }
            if len(base.jobs) + sum(len(kept.jobs) for kept, _ in self._bases.values()) > _MAX_KEPT_JOBS:
                return base
        self._bases[key] = base, now
        return base


def pack_observation(observation: Observation) -> bytes:
    return Packer().pack(observation)


def unpack(data: bytes) -> Observation:
    return Unpacker().unpack(data)


def unpack_observation(data: bytes) -> Observation:
    """For other programs: each record has all its fields, also those that move."""
    return unpack(data).merged()
