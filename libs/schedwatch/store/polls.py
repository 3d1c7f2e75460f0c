"""What ingest keeps of each cluster. The watchdog and the commands read it too."""

from datetime import datetime, timedelta

from msgspec import Struct

STAMPS = "poll:"
LEASES = "lease:poll:"


class Stamp(Struct, frozen=True, kw_only=True):
    """The last observation that was published."""

    version: int = 1
    # On the cluster's clock, which for a feed is the feed's own, and on this machine's.
    at: datetime
    written_at: datetime
    # Longer than the configured poll while the scheduler is slow.
    interval_seconds: float
    error: str | None = None
    # The watchdog made it, because ingest did not.
    by_watchdog: bool = False
    ever_polled: bool = True

    @property
    def interval(self) -> timedelta:
        return timedelta(seconds=self.interval_seconds)


def next_instant(after: Stamp | None, now: datetime, seen_at: datetime | None = None) -> datetime:
    """Strictly later than the last stamp. `seen_at` is the time of a good look; a failed one has none."""
    if after is None or (seen_at and seen_at > after.at):
        return seen_at or now
    elapsed = now - after.written_at
    # If a clock was set back, timers must not stand still: time runs a little slow until it has caught up.
    return after.at + max(elapsed * (0.9 if seen_at else 1), timedelta(microseconds=1))


def stamp_key(cluster: str) -> str:
    return STAMPS + cluster


def observation_key(cluster: str) -> str:
    """The last good observation."""
    return f"observation:{cluster}"


def lease_key(cluster: str) -> str:
    return LEASES + cluster
