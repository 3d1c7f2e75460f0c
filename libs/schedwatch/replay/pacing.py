"""How far into a recording each observation lies."""

from datetime import datetime, timedelta

from schedwatch.model.observation import Observation


class ReplayClock:
    """The time played so far. Each cluster may have its own clock, and one that was set back counts as new."""

    def __init__(self) -> None:
        self._played = timedelta()
        self._starts: dict[tuple[str, int], datetime] = {}

    def advance_to(self, observation: Observation) -> timedelta:
        start = self._starts.setdefault((observation.cluster, observation.clock_steps), observation.at - self._played)
        self._played = max(self._played, observation.at - start)
        return self._played
