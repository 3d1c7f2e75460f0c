"""What ingest keeps of each cluster. The watchdog and the commands read it too."""

from datetime import datetime, timedelta

from msgspec import Struct

STAMPS = "poll:"
LEASES = "lease:poll:"


class Stamp(Struct, frozen=True, kw_only=True):
    """The last observation that was published."""

    version: int = 1
    at: datetime
    # Longer than the configured poll while the scheduler is slow.
    interval_seconds: float
    took_seconds: float = 0
    error: str | None = None
    # The watchdog made it, because ingest did not.
    by_watchdog: bool = False
    ever_polled: bool = True

    @property
    def interval(self) -> timedelta:
        return timedelta(seconds=self.interval_seconds)


def next_instant(after: Stamp | None, now: datetime) -> datetime:
    """Strictly later than the last stamp, whatever this machine's clock says."""
    return now if after is None else max(now, after.at + timedelta(microseconds=1))


def stamp_key(cluster: str) -> str:
    return STAMPS + cluster


def observation_key(cluster: str) -> str:
    """The last good observation."""
    return f"observation:{cluster}"


def lease_key(cluster: str) -> str:
    return LEASES + cluster
