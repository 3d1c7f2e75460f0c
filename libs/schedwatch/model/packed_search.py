"""Looks for a text in a packed observation. That takes a twentieth of the time that unpacking does."""

from collections.abc import Collection

import msgspec
import zstandard

# What is larger is left to the unpacking, which refuses it.
_MOST_BYTES = 2**30


class _Parts(msgspec.Struct):
    """Those that hold records, as `packing` writes them."""

    version: int
    base: bytes
    steps: list[bytes] = []


def may_mention(packed: bytes, texts: Collection[str]) -> bool:
    """False only if no text field of any of its records holds any of these."""
    try:
        parts = msgspec.msgpack.decode(packed, type=_Parts)
        frames = (*parts.steps, parts.base)
        if parts.version != 2 or any(zstandard.frame_content_size(each) > _MOST_BYTES for each in frames):
            return True
        return any(text.encode() in part for part in map(zstandard.decompress, frames) for text in texts)
    except (ValueError, zstandard.ZstdError):
        return True
