"""Observations as bytes, on the bus and in the store.

Each is whole. It has a base, which is an earlier observation; what has changed at each poll since; and the fields that
move. A sender packs only the last poll's changes, and a receiver that has kept an earlier observation of the series
unpacks only those that it lacks.
"""

import os
import time
from collections import abc
from typing import Any, NamedTuple

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.changes import revised
from schedwatch.model.codec import UnreadableError, require_known
from schedwatch.model.observation import Moving, Observation
from schedwatch.model.packed_parts import (
    COLLECTIONS,
    Collection,
    after_steps,
    inflate,
    read_base,
    squeeze,
    write_base,
    write_step,
)

_VERSION = 2
# Past this share of changed records, a new base costs less than carrying the changes along.
_REBASE_SHARE = 0.2
_KEEP_SECONDS = 600
# A larger part is not searched.
_MOST_SEARCHED_BYTES = 2**30

_encode = msgspec.msgpack.Encoder().encode


class _Packed(Struct, kw_only=True, omit_defaults=True):
    version: int
    # One sender's observations of one cluster are a series, and are numbered. This is the number of the base.
    series: bytes = b""
    number: int = 0
    base: bytes = b""
    steps: list[bytes] = []
    moving: bytes = b""
    # In version 1 the base is a plain observation. So are these, with only the records that differ from it.
    changes: bytes = b""
    removed: dict[Collection, list[str]] = {}


class Packer:
    """For one cluster. It is cheap if it is given each of its observations, in order."""

    def __init__(self) -> None:
        self._packed = _Packed(version=_VERSION, series=os.urandom(12))
        self._last: Observation | None = None
        self._records_in_steps = 0

    def pack(self, observation: Observation) -> bytes:
        if observation.error:
            return _encode(_Packed(version=_VERSION, base=write_base(observation)))
        packed, last = self._packed, self._last
        most = _REBASE_SHARE * sum(len(getattr(observation, name)) for name in COLLECTIONS)
        step, records = write_step(last, observation) if last else (b"", 0)
        if last is None or records > most:
            self._rebase(observation, packed.number + len(packed.steps) + 1)
        else:
            if self._records_in_steps + records > most or sum(map(len, packed.steps)) > len(packed.base):
                # On the last observation, so that a receiver that has that one need not read the base.
                self._rebase(last, packed.number + len(packed.steps))
            packed.steps.append(step)
            self._records_in_steps += records
        self._last = observation
        packed.moving = squeeze(observation.moving)
        return _encode(packed)

    def _rebase(self, base: Observation, number: int) -> None:
        self._packed.base, self._packed.number, self._packed.steps = write_base(base), number, []
        self._records_in_steps = 0


class _Kept(NamedTuple):
    observation: Observation
    number: int
    used_at: float


class Unpacker:
    """Unpacks observations, and keeps each cluster's last, so that its unchanged records stay the same objects."""

    def __init__(self) -> None:
        # By series.
        self._kept: dict[bytes, _Kept] = {}

    def unpack(self, data: bytes) -> Observation:
        try:
            packed = msgspec.msgpack.decode(data, type=_Packed)
            require_known(packed.version, _VERSION)
            return self._unpack(packed) if packed.version == _VERSION else _from_version_1(packed)
        except (ValueError, RecursionError, zstandard.ZstdError) as error:
            raise UnreadableError(f"not an observation: {error}") from None

    def _unpack(self, packed: _Packed) -> Observation:
        kept, number, now = self._kept.get(packed.series), packed.number + len(packed.steps), time.monotonic()
        if not (kept and packed.number <= kept.number <= number):
            kept = _Kept(read_base(packed.base), packed.number, now)
            if not packed.series:
                return kept.observation
            self._kept = {
                series: other
                for series, other in self._kept.items()
                if other.observation.cluster != kept.observation.cluster and now - other.used_at < _KEEP_SECONDS
            }
        observation = after_steps(kept.observation, packed.steps[kept.number - packed.number :])
        observation = replace(observation, moving=inflate(packed.moving, Moving))
        self._kept[packed.series] = _Kept(observation, number, now)
        return observation


def _from_version_1(packed: _Packed) -> Observation:
    base = inflate(packed.base, Observation)
    if not packed.changes:
        return base
    changes = inflate(packed.changes, Observation)
    whole: dict[str, Any] = {
        name: revised(getattr(base, name), getattr(changes, name), packed.removed.get(name, ())) for name in COLLECTIONS
    }
    return replace(changes, **whole)


def pack_observation(observation: Observation) -> bytes:
    return Packer().pack(observation)


def unpack(data: bytes) -> Observation:
    return Unpacker().unpack(data)


def unpack_observation(data: bytes) -> Observation:
    """For other programs: each record has all its fields, also those that move."""
    return unpack(data).merged()


def may_mention(data: bytes, texts: abc.Collection[str]) -> bool:
    """False only if no text field of any of its records holds any of these. It is 20 times as quick as unpacking."""
    try:
        packed = msgspec.msgpack.decode(data, type=_Packed)
        parts = (*packed.steps, packed.base)
        if packed.version != _VERSION or any(
            zstandard.frame_content_size(each) > _MOST_SEARCHED_BYTES for each in parts
        ):
            return True
        return any(text.encode() in part for part in map(zstandard.decompress, parts) for text in texts)
    except (ValueError, zstandard.ZstdError):
        return True
