"""sacct's times, counts and exit codes, also as a spreadsheet rewrites them.

Each ValueError here goes on from "COLUMN is VALUE; ".
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from schedwatch.model.typed_times import CLOCK, read_clock

_NO_VALUE = ("", "unknown", "none", "n/a", "nan", "nat", "null")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*")
_EPOCH = re.compile(r"(\d{9,10})(?:[.,]0+)?")
_DAY_NUMBER = re.compile(r"\d{5}(?:[.,]\d+)?")
_DAY_ZERO = datetime.fromisoformat("1899-12-30")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_KEEP_TIMES = "give the column the format yyyy-mm-dd hh:mm:ss, or export again with SLURM_TIME_FORMAT unset"
_GROUPED = re.compile(r"\d{1,3}([,.' \xa0\u202f]\d{3})+")
_NUMBER = re.compile(r"(\d{1,12}(?:[.,]\d{1,15})?(?:E[+-]?\d{1,2})?)(K?)", re.IGNORECASE)


class DateOrder:
    """What a file's dates show of their order: 14/03 settles what 04/03 means."""

    def __init__(self) -> None:
        self.possible = set(_ORDERS)

    def learn(self, text: str) -> bool:
        """Returns whether the meaning of this time depends on the order."""
        if _ISO.fullmatch(text) or not (clock := CLOCK.search(text)):
            return False
        readings = _dates(text.replace(clock[0], " "))
        if depends := bool(readings) and "" not in readings:
            self.possible &= readings.keys()
        return depends

    def date(self, text: str) -> date:
        if not (readings := _dates(text)):
            raise ValueError(f"that is not a date with its year; {_KEEP_TIMES}")
        found = sorted({day for order, day in readings.items() if order in (self.possible or readings) or not order})
        if len(found) > 1:
            raise ValueError(
                f"that can be {found[0]} or {found[1]}, and the other dates do not settle it; {_KEEP_TIMES}"
            )
        return found[0]


@lru_cache(maxsize=4096)
def _dates(text: str) -> dict[str, date]:
    """By order, what the date can be. One that needs no order is under ""."""
    parts = " ".join(re.findall(r"\d+|[A-Za-z]{3,}", _WEEKDAY.sub("", text)))
    # Nobody writes the month first with dots.
    clear = _CLEAR_DATES + (_ORDERS["day first"] if "." in text else ())
    readings = {}
    for order, patterns in {"": clear, **_ORDERS}.items():
        for pattern in patterns:
            with suppress(ValueError):
                readings[order] = datetime.strptime(parts, pattern).date()  # noqa: DTZ007
        if "" in readings:
            break
    return readings


def read_time(text: str, order: DateOrder) -> datetime | None:
    """With no zone, unless the text has one."""
    if _ISO.fullmatch(text):
        return datetime.fromisoformat(text)
    if text.lower() in _NO_VALUE:
        return None
    if epoch := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(int(epoch[1]), UTC)
    if _DAY_NUMBER.fullmatch(text):
        return _DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if _NUMBER.fullmatch(text) or text.startswith("#"):
        raise ValueError(f"a spreadsheet has rounded or hidden the time; {_KEEP_TIMES}")
    if not (clock := CLOCK.search(text)):
        raise ValueError(f"it has no time of day; {_KEEP_TIMES}")
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace(" UTC", "Z"))
    return datetime.combine(order.date(text.replace(clock[0], " ")), read_clock(clock))


def read_count(text: str) -> int:
    """0 for none."""
    if text.isdecimal() and len(text) < 10:
        return int(text)
    if text.lower() in _NO_VALUE:
        return 0
    # Counts are whole, so 1.200 and 1,200 both mean 1200.
    if number := _NUMBER.fullmatch(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text):
        value = Decimal(number[1].replace(",", ".")) * (1024 if number[2] else 1)
        if value < 10**9 and (number[2] or value == int(value)):
            return round(value)
    raise ValueError("that is not a whole number")


def read_exit_status(text: str) -> tuple[int, int]:
    """The code and the signal. A spreadsheet takes 1:0 for one o'clock, and saves a time or a part of a day."""
    if plain := re.fullmatch(r"(\d{1,3}):(\d{1,3})", text or "0:0"):
        return int(plain[1]), int(plain[2])
    minutes = _minutes(text)
    # A job ends with a code or with a signal, so 2:05 was 0:125.
    return (0, minutes) if minutes % 60 else (minutes // 60, 0)


def _minutes(text: str) -> int:
    if span := re.fullmatch(r"(\d{1,3}):(\d\d):00", text):
        return int(span[1]) * 60 + int(span[2])
    if clock := CLOCK.fullmatch(text):
        shown = read_clock(clock)
        return shown.hour * 60 + shown.minute
    # Not 1 or 1.0, which can be the code 1, or the one day that 24:0 makes.
    if re.fullmatch(r"0([.,]0+)?|\d{1,2}[.,]0*[1-9]\d*", text):
        minutes = float(text.replace(",", ".")) * 1440
        if abs(minutes - round(minutes)) < 0.1:
            return round(minutes)
    raise ValueError("that is not CODE:SIGNAL; in a spreadsheet, open the column as text")
