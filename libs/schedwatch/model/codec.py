"""Reads events and records that carry a format version."""

from typing import TypeVar

import msgspec

from schedwatch.model.errors import SchedwatchError

T = TypeVar("T")

VERSION = 1


class UnreadableError(SchedwatchError):
    """These bytes will never decode."""


class NewerVersionError(UnreadableError):
    """A later release wrote these bytes."""


class _Versioned(msgspec.Struct):
    version: int = VERSION


def require_known(version: int) -> None:
    if version > VERSION:
        raise NewerVersionError(f"it has format version {version}, and this release reads {VERSION}; upgrade")


def from_json(data: bytes, kind: type[T]) -> T:
    try:
        require_known(msgspec.json.decode(data, type=_Versioned).version)
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"not a {kind.__name__}: {error}") from None
