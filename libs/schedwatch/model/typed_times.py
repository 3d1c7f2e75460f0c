"""Times as people type them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from schedwatch.model.settings import Duration
from schedwatch.model.words import clip, moment

Towards = Literal["past", "future"]

CLOCK = re.compile(
    r"(?<![\d:])(\d{1,2})(?::(\d\d)(?::(\d\d)(?:\.(\d{1,6})\d*)?)?|(?=\s?[ap]m))(?:\s?([ap]m))?(?![\d:])", re.IGNORECASE
)
_SPAN = re.compile(r"(?:in |(?:now ?)?\+)(?P<ahead>.+)|(?:now ?)?-(?P<back>.+)|(?P<ago>.+) ago", re.IGNORECASE)
_ZONE = re.compile(r"(?:(?<![a-z])(?P<utc>z|utc|gmt)|(?P<offset>[+-]\d\d:\d\d)| (?P<name>[a-z]+/\S+))$", re.IGNORECASE)
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_EXAMPLES = {"past": '"03:10", "yesterday 22:00", "2h ago"', "future": '"18:00", "tomorrow 8:00", "in 2h"'}


def read_time(text: str, now: datetime, zone: tzinfo | None, towards: Towards) -> datetime:
    """In UTC. Raises ValueError, with forms that work.

    A time of day is on the clock of `zone`, and None is this machine's. With no day, it is the last or the next
    such time. With a date it is in UTC, so that a script means the same wherever it runs. Either may name its zone.
    """
    typed = " ".join(text.split())
    for read in (_full, _relative, _on_the_clock):
        with suppress(ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
            return read(typed, now, zone, towards).astimezone(UTC)
    full = f"{now.astimezone(UTC):%Y-%m-%dT%H:%MZ}"
    raise ValueError(f'{clip(text, 40)!r} is not a time; write one like {_EXAMPLES[towards]} or "{full}"')


def _full(typed: str, *_: object) -> datetime:
    at = datetime.fromisoformat(typed.upper().removesuffix("UTC").strip())
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def _relative(typed: str, now: datetime, _: object, towards: Towards) -> datetime:
    if typed.lower() == "now":
        return now
    # As a duration, 03:10:25 would be three hours from now.
    if CLOCK.fullmatch(typed):
        raise ValueError
    if span := _SPAN.fullmatch(typed):
        typed, towards = span["ahead"] or span["back"] or span["ago"], "future" if span["ahead"] else "past"
    return now + Duration.parse(typed.lower()) * (1 if towards == "future" else -1)


def _on_the_clock(typed: str, now: datetime, zone: tzinfo | None, towards: Towards) -> datetime:
    named = _ZONE.search(typed)
    if named:
        typed = typed[: named.start()]
        zone = ZoneInfo(named["name"]) if named["name"] else time.fromisoformat(f"00{named['offset'] or 'Z'}").tzinfo
    # With a day, midnight could be either end of it.
    typed = "0:00" if typed.lower() == "midnight" else typed.lower().replace("noon", "12:00")
    clock = CLOCK.search(typed)
    day = " ".join(word for word in CLOCK.sub(" ", typed, 1).replace(",", " ").split() if word != "at")
    if not (clock or day):
        raise ValueError
    of_day, today = read_clock(clock) if clock else time(), now.astimezone(zone).date()
    if day[:1].isdigit():
        return datetime.combine(date.fromisoformat(day.removesuffix("t")), of_day, zone if named else UTC)
    if day in _DAYS:
        return datetime.combine(today + timedelta(_DAYS[day]), of_day, zone)
    step = 1 if towards == "future" else -1
    for candidate in (today + timedelta(step * days) for days in range(8)):
        weekday, at = _WEEKDAYS[candidate.weekday()], datetime.combine(candidate, of_day, zone).astimezone(UTC)
        if day in ("", weekday, weekday[:3]) and (at > now) == (towards == "future"):
            return at
    raise ValueError


def read_clock(found: re.Match[str]) -> time:
    """A match of CLOCK, such as 8:05, 20:05:30 or 8 pm."""
    hour, minute, second = (int(part or 0) for part in found.group(1, 2, 3))
    if half := found[5]:
        if hour > 12:
            raise ValueError(f"there is no hour {hour} {half}")
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    return time(hour, minute, second, int((found[4] or "").ljust(6, "0")))


def in_both_zones(at: datetime, zone: tzinfo | None) -> str:
    """On the reader's clock and in UTC, so that a time that was meant in the other one stands out."""
    with suppress(OverflowError):
        if (local := at.astimezone(zone)).utcoffset():
            return f"{local:%Y-%m-%d %H:%M:%S %Z} ({moment(at)})"
    return moment(at)
