"""The value types of the configuration, and the settings that more than one service reads."""

import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from msgspec import Struct

from schedwatch.model.errors import ConfigError
from schedwatch.model.reasons import EXPECTED_CODES, ReasonCode

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) *(ms|s|m|h|d) *")
_LONGEST_DURATION = timedelta(days=36500)


class Duration(timedelta):
    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not text.strip() or _DURATION_PART.sub("", text.strip()):
            raise ValueError(f'{text!r} is not a duration; write one like "30s", "10m", "1h30m" or "7d"')
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
        if seconds > _LONGEST_DURATION.total_seconds():
            raise ValueError(f"{text!r} is longer than 100 years")
        return cls(seconds=seconds)


def parse_instant(text: str) -> datetime:
    """An ISO 8601 time, in UTC unless it says otherwise."""
    at = datetime.fromisoformat(text.removesuffix("UTC").strip())
    return at if at.tzinfo else at.replace(tzinfo=UTC)


class Secret:
    """A value that is never printed. It is read anew at each use, because tokens rotate."""

    def __init__(self, key: str, *, value: str = "", env: str = "", file: Path | None = None) -> None:
        self.key, self._value, self._env, self._file = key, value, env, file

    def __repr__(self) -> str:
        return f"Secret({self.key})"

    @property
    def origin(self) -> str:
        return f"${self._env}" if self._env else str(self._file or self.key)

    def reveal(self) -> str:
        try:
            value = self._file.read_text("utf-8-sig") if self._file else os.getenv(self._env, self._value)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not text"
            raise ConfigError(f"{self.key}: cannot read {self._file}: {cause}") from None
        if not value.strip():
            raise ConfigError(f"{self.key}: {self.origin} is empty or not set")
        return value.strip()


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the configuration file."""


class SnapshotSettings(Struct, frozen=True, kw_only=True):
    """The part of a cluster's scenario settings that shapes its snapshot."""

    stall_after: timedelta = timedelta(hours=1)
    stall_after_by_queue: dict[str, timedelta] = {}
    expected_waits: frozenset[ReasonCode] = EXPECTED_CODES
    top: int = 10
    exit_window: timedelta = timedelta(minutes=10)
    expected_reasons: tuple[re.Pattern[str], ...] = ()
    known_after: timedelta = timedelta(days=7)

    def stall_threshold(self, queue: str) -> timedelta:
        return self.stall_after_by_queue.get(queue, self.stall_after)


def settling_time(stall_after: timedelta) -> timedelta:
    """How long a scheduler gets to react to freed room before a job that fits is its fault."""
    return min(stall_after, timedelta(minutes=5))
