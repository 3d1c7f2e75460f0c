"""What detect keeps of each cluster's recent past."""

from datetime import datetime, timedelta

from msgspec import Struct

from schedwatch.model.observation import UNHEALTHY
from schedwatch.model.snapshot import ClusterState

TREND_STEP, TREND_SPAN = timedelta(minutes=5), timedelta(days=1)
_CHARTED = ("cpu", "gpu", "memory")


def trend_slot(at: datetime) -> float:
    return at.timestamp() // TREND_STEP.total_seconds()


class TrendPoint(Struct, frozen=True, array_like=True):
    """A cluster's main figures at one time."""

    at: datetime
    unhealthy: int
    pending: int
    stalled: int
    # The share in use, by resource.
    used: dict[str, float]


class Trend(Struct):
    """A cluster's recent figures, for the dashboard's charts."""

    version: int = 1
    points: list[TrendPoint] = []

    def extended(self, at: datetime, state: ClusterState) -> "Trend":
        unhealthy = sum(count for name, count in state.nodes.by_state.items() if name in UNHEALTHY)
        main = {name: usage for name in _CHARTED if (usage := state.resources.get(name)) and usage.total}
        used = {name: round((usage.allocated + usage.foreign) / usage.total, 3) for name, usage in main.items()}
        point = TrendPoint(at, unhealthy, state.pending.tasks, state.pending.stalled, used)
        return Trend(points=[*(each for each in self.points if at - TREND_SPAN < each.at < at), point])
