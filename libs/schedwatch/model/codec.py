"""Events as bytes, on the bus and in the store."""

from typing import TypeVar

import msgspec
import zstandard

from schedwatch.model.errors import SchedwatchError
from schedwatch.model.observation import Observation

T = TypeVar("T")

VERSION = 1
_MAX_UNPACKED_BYTES = 2 * 2**30
_observations = msgspec.msgpack.Decoder(Observation)


class UnreadableError(SchedwatchError):
    """These bytes will never decode."""


class NewerVersionError(UnreadableError):
    """A later release wrote these bytes."""


class _Versioned(msgspec.Struct):
    version: int = VERSION


def _require_known(version: int) -> None:
    if version > VERSION:
        raise NewerVersionError(f"it has format version {version}, and this release reads {VERSION}; upgrade")


def pack_observation(observation: Observation) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(observation), 1)


def unpack_observation(data: bytes) -> Observation:
    try:
        if not 0 <= zstandard.frame_content_size(data) <= _MAX_UNPACKED_BYTES:
            raise ValueError("it unpacks to more than 2 GiB, or does not state its size")
        observation = _observations.decode(zstandard.decompress(data))
    except (ValueError, RecursionError, zstandard.ZstdError) as error:
        raise UnreadableError(f"not an observation: {error}") from None
    _require_known(observation.version)
    return observation


def from_json(data: bytes, kind: type[T]) -> T:
    try:
        _require_known(msgspec.json.decode(data, type=_Versioned).version)
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"not a {kind.__name__}: {error}") from None
