"""What a service sees of the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Protocol

# Every key expires. State that is in use is written again long before this.
DEFAULT_LIFETIME = timedelta(days=90)


@dataclass(frozen=True, kw_only=True)
class Change:
    """Writes that `Store.commit` applies together or not at all."""

    # Applied only if these keys hold exactly these values. None: the key does not exist.
    expect: Mapping[str, bytes | None] = field(default_factory=dict)
    put: Mapping[str, bytes] = field(default_factory=dict)
    # How long a key that is put lives, if not for DEFAULT_LIFETIME.
    lifetimes: Mapping[str, timedelta] = field(default_factory=dict)
    delete: Sequence[str] = ()
    append: Sequence[tuple[str, bytes]] = ()
    # By value, so that a removal that is tried twice cannot take a second item.
    remove: Sequence[tuple[str, bytes]] = ()


class Store(Protocol):
    """Values that expire, and queues. Every call raises OutageError if the store is away."""

    async def get(self, *keys: str) -> list[bytes | None]: ...

    async def keys(self, prefix: str) -> list[str]:
        """The names of values, sorted. Queues are not listed."""

    async def head(self, queue: str, count: int) -> list[bytes]: ...

    async def length(self, queue: str) -> int: ...

    async def commit(self, change: Change) -> bool: ...

    async def aclose(self) -> None: ...
