"""Reads events and records that carry a format version."""

from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import fields

from schedwatch.model.errors import SchedwatchError

T = TypeVar("T")

VERSION = 1


class UnreadableError(SchedwatchError):
    """These bytes will never decode."""


class NewerVersionError(UnreadableError):
    """A later release wrote these bytes."""


class _Versioned(msgspec.Struct):
    version: int = VERSION


def require_known(version: int, known: int = VERSION) -> None:
    if version > known:
        raise NewerVersionError(f"it has format version {version}, and this release reads {known}; upgrade")


@cache
def _version_of(kind: Any) -> int:
    """A record has the version that its type gives by default."""
    return next((field.default for field in fields(kind) if field.name == "version"), VERSION)


def from_json(data: bytes, kind: type[T]) -> T:
    try:
        require_known(msgspec.json.decode(data, type=_Versioned).version, _version_of(cast(Hashable, kind)))
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"not a {kind.__name__}: {error}") from None
