"""Which files of the history must go."""

from collections.abc import Container, Mapping
from datetime import datetime, timedelta

from schedwatch.archive.names import LONGEST_SEGMENT, SEGMENTS, Entry, in_series
from schedwatch.model.history_settings import HistorySettings

KEEP_SUMMARIES = timedelta(days=366)
# Summaries outlive the segments only while they take less than this share of `max_size`.
_SUMMARIES_SHARE = 0.25
# A little more goes than must, so that this is not worked out again at the next poll.
_TRIMMED_SHARE = 0.95


def expired(sizes: Mapping[Entry, int], in_use: Container[Entry], rules: HistorySettings, now: datetime) -> list[Entry]:
    """Oldest first."""
    ends, days, longest_kept = {}, [], max(KEEP_SUMMARIES, rules.keep)
    for (_, kind), entries in in_series(sizes).items():
        if kind in SEGMENTS:
            for entry, following in zip(entries, [*entries[1:], None], strict=True):
                longest = entry.start + LONGEST_SEGMENT
                ends[entry] = min(following.start, longest) if following else longest
        elif kind != "jobs":
            days += [entry for entry in entries if kind == "day" or now - entry.start > longest_kept]
    total, found = sum(sizes.values()), []
    excess = total - _TRIMMED_SHARE * rules.max_size if total > rules.max_size else 0
    days_excess = sum(sizes[entry] for entry in days) - _SUMMARIES_SHARE * rules.max_size
    for entry in sorted(days, key=lambda entry: entry.start):
        if now - entry.start > longest_kept or min(excess, days_excess) > 0:
            found.append(entry)
            excess, days_excess = excess - sizes[entry], days_excess - sizes[entry]
    for entry in sorted(ends, key=ends.__getitem__):
        if entry not in in_use and (now - ends[entry] > rules.keep or excess > 0):
            found.append(entry)
            excess -= sizes[entry]
    return found


def overgrown(sizes: Mapping[Entry, int], rules: HistorySettings) -> list[Entry]:
    """The files of parts and of jobs, if they crowd out the segments, as when `max_size` holds far less than a day."""
    found = [entry for entry in sizes if entry.kind in ("parts", "jobs")]
    is_full = sum(sizes.values()) > rules.max_size
    return found if is_full and sum(map(sizes.__getitem__, found)) > _SUMMARIES_SHARE * rules.max_size else []


def finished_days(entries: Mapping[Entry, int], now: datetime) -> list[Entry]:
    """The files of parts whose day is over, and has no notes left."""
    with_notes = {entry.of_its_day("parts") for entry in entries if entry.kind == "notes"}
    parts = (entry for entry in entries if entry.kind == "parts" and entry not in with_notes)
    return [entry for entry in parts if now - entry.start > timedelta(days=1) + LONGEST_SEGMENT]
