"""Times how long symptoms have lasted, on a clock that may be set back."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace


class Balance(Struct, frozen=True, array_like=True):
    """The time for which a symptom was present, less the time for which it let up."""

    at: datetime
    present: bool = True
    seconds: float = 0


class Timers(Struct):
    """Symptoms by name. One that is there most of the time meets its threshold, even if it lets up now and then."""

    since: dict[str, datetime] = {}
    balances: dict[str, Balance] = {}

    def lasting(self, present: Collection[str], at: datetime, threshold: Callable[[str], timedelta]) -> list[str]:
        """Notes which symptoms are present now, and returns those of them that have met their threshold."""
        since, balances, met = {}, {}, []
        for name in sorted({*self.since, *present}):
            began, needed = self.since.get(name, at), threshold(name).total_seconds()
            last = self.balances.get(name) or Balance(began)
            elapsed = (at - last.at).total_seconds()
            seconds = round(min(max(last.seconds + (elapsed if last.present else -elapsed), 0), needed), 6)
            if name in present or seconds:
                since[name] = began if seconds or last.present else at
                balances[name] = Balance(at, name in present, seconds)
            if name in present and seconds >= needed:
                met.append(name)
        self.since, self.balances = since, balances
        return met

    def skip_gap(self, at: datetime, longest: timedelta) -> None:
        """Lets no more than this much count of the time since the last call."""
        self.balances = {name: replace(each, at=max(each.at, at - longest)) for name, each in self.balances.items()}


def not_after(value: Any, at: datetime) -> Any:
    """A copy in which no time is later than `at`, so that no timer stands still until a clock has caught up."""
    if isinstance(value, datetime):
        return min(value, at)
    if isinstance(value, Struct):
        # An incident's id is made from the time at which it opened.
        names = (name for name in value.__struct_fields__ if name != "opened_at")
        return replace(value, **{name: not_after(getattr(value, name), at) for name in names})
    if isinstance(value, dict):
        return {key: not_after(item, at) for key, item in value.items()}
    return [not_after(item, at) for item in value] if isinstance(value, list) else value
