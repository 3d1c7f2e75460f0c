"""Bounds the times that schedulers report."""

from datetime import UTC, datetime

# Schedulers write "not set" as 0, as 1970 in some zone, or as the year 1.
_FIRST_YEAR, _LAST_YEAR = 1971, 2999


def bounded(at: datetime | None) -> datetime | None:
    """In UTC, where all arithmetic on it is safe. None for a time that can only mean "not set" or "never"."""
    return at.astimezone(UTC) if at and _FIRST_YEAR <= at.year <= _LAST_YEAR else None
