"""A cache for what is needed again at each poll."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Recent(Generic[K, T]):
    """It keeps what was used at this poll or at the last."""

    def __init__(self) -> None:
        self._now: dict[K, T] = {}
        self._before: dict[K, T] = {}

    def get(self, key: K) -> T | None:
        if (value := self._now.get(key)) is None and (value := self._before.pop(key, None)) is not None:
            self._now[key] = value
        return value

    def keep(self, key: K, value: T) -> T:
        self._now[key] = value
        return value

    def advance(self) -> None:
        """To the next poll."""
        self._before, self._now = self._now, {}
