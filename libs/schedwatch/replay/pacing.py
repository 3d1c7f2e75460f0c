"""How far into a recording each look lies."""

from datetime import datetime, timedelta

from schedwatch.model.observation import Observation


class Playhead:
    """Each cluster may have a clock of its own, and a clock that was set back counts as a new one."""

    def __init__(self) -> None:
        self._played = timedelta()
        self._starts: dict[tuple[str, int], datetime] = {}

    def move_to(self, look: Observation) -> timedelta:
        start = self._starts.setdefault((look.cluster, look.clock_steps), look.at - self._played)
        self._played = max(self._played, look.at - start)
        return self._played
