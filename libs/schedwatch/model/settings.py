"""The value types of the configuration, and the settings that more than one service reads."""

import os
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Self
from unicodedata import normalize

from msgspec import Struct

from schedwatch.model.errors import ConfigError
from schedwatch.model.reasons import EXPECTED_CODES, ReasonCode
from schedwatch.model.scrubbing import HIDDEN, may_quote, quoted, remember

_UNIT_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([A-Za-z]+)(?:,?\s+and\s+|,?\s*)")
# As schedulers print a time limit. With one colon it could be hours or minutes.
_CLOCK_DURATION = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_LONGEST_DURATION = timedelta(days=36500)

# What a shell or a template engine would have filled in, or a manual leaves to its reader.
_TEMPLATE = re.compile(r"\$\{[^{}]{1,200}\}|\$\([^()]{1,200}\)|\{\{[^{}]{1,200}\}\}|<[A-Za-z][\w .-]{2,60}>")
# Not every `$` is one: passwords have them, and so do paths such as /$default.
_VARIABLE = re.compile(r"\$[A-Z][A-Z0-9_]{2,}(?![\w$])|(?<!\S)(?:\$[A-Za-z_]\w*|%[A-Z_]{3,}%)$|\$[a-z]+_[a-z_]+\b")


class Duration(timedelta):
    """A length of time, as people type it: 90s, 5m, 1h30m."""

    @classmethod
    def parse(cls, text: object) -> Self:
        shown, typed = quoted(text, "that"), normalize("NFKC", str(text)).strip()
        if re.fullmatch(r"\d{1,9}(\.\d{1,9})?", typed):
            if not float(typed):
                return cls()
            raise ValueError(f'{shown} is not a duration: it has no unit; write one like "30s", "10m" or "2h"')
        if clock := _CLOCK_DURATION.fullmatch(typed):
            typed = "{}d{}h{}m{}s".format(*clock.groups("0"))
        parts = _DURATION_PART.findall(typed[:100])
        if not parts or _DURATION_PART.sub("", typed[:100]) + typed[100:]:
            raise ValueError(f'{shown} is not a duration; write one like "30s", "10 min", "1h30m" or "2 days"')
        # A capital M means months to some.
        if any(unit == "M" or unit.lower() not in _UNIT_SECONDS for _, unit in parts):
            raise ValueError(f"{shown} is not a duration; its unit must be ms, s, min, h, d or w")
        seconds = sum(float(number) * _UNIT_SECONDS[unit.lower()] for number, unit in parts)
        if seconds > _LONGEST_DURATION.total_seconds():
            raise ValueError(f"{shown} is longer than 100 years")
        return cls(seconds=seconds)


class Secret:
    """A value that is never printed. It is read anew at each use, because tokens rotate."""

    def __init__(self, key: str, *, value: str = "", env: str = "", file: Path | None = None) -> None:
        self.key, self._value, self._env, self._file = key, value, env, file

    def __repr__(self) -> str:
        return f"Secret({self.key})"

    @property
    def origin(self) -> str:
        """A variable or file that does not exist may be the secret itself, typed into the wrong key."""
        if self._env:
            shown = self._env in os.environ or (self._env.isupper() and may_quote(self._env))
            return f"${self._env}" if shown else "the variable that it names"
        if not self._file:
            return self.key
        found = next((path for path in (self._file, *self._file.parents) if os.path.lexists(path)), Path())
        return str(self._file if may_quote(str(self._file.relative_to(found))) else found / HIDDEN)

    def reveal(self) -> str:
        try:
            value = (self._file.read_text("utf-8-sig") if self._file else os.getenv(self._env, self._value)).strip()
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not text"
            raise ConfigError(f"{self.key}: cannot read {self.origin}: {cause}") from None
        if not value:
            raise ConfigError(f"{self.key}: {self.origin} is empty or not set")
        if _TEMPLATE.fullmatch(value):
            raise ConfigError(f"{self.key}: {self.origin} holds a placeholder that nothing has filled in")
        remember(f"{self.key} {self._env} {self._file}", value)
        return value

    def preload(self) -> None:
        """Has it scrubbed from now on, even in a process that never uses it."""
        # A pipe can be read only once, and that is for whoever needs it.
        with suppress(ConfigError, OSError):
            if not self._file or self._file.is_file():
                self.reveal()


def placeholder_in(text: str) -> str | None:
    """The variable that a placeholder in the text stands for, or "VARIABLE" if it names none that can be shown."""
    if not (found := _TEMPLATE.search(text) or _VARIABLE.search(text)):
        return None
    name = found[0].strip("${}()<>% ")
    return name if name.isidentifier() and name.isupper() and may_quote(name) else "VARIABLE"


def variable_name(text: str, key: str, key_for_value: str) -> str:
    """Checks the value of a key that names an environment variable."""
    if re.fullmatch(r"[A-Za-z_]\w{0,63}", text) and not text.startswith("whsec_"):
        return text
    advice = "write it without $ or braces" if placeholder_in(text) else f"for a value, use {key_for_value}"
    raise ValueError(f"{key} must be the name of an environment variable; {advice}")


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
    completing_after: timedelta = timedelta(minutes=15)
    starting_after: timedelta = timedelta(minutes=30)

    def stall_threshold(self, queue: str) -> timedelta:
        return self.stall_after_by_queue.get(queue, self.stall_after)


def settling_time(stall_after: timedelta) -> timedelta:
    """How long a scheduler gets to react to freed room before a job that fits is its fault."""
    return min(stall_after, timedelta(minutes=5))
