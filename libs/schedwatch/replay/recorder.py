from datetime import datetime

from schedwatch.feed import FeedWriter
from schedwatch.model.observation import Observation
from schedwatch.replay.anonymize import Anonymizer
from schedwatch.replay.output import FeedOutput


class Recorder:
    """Appends each new observation of one cluster, or of all, to a feed file."""

    def __init__(self, output: FeedOutput, cluster: str | None, *, anonymize: bool) -> None:
        self._output, self._cluster = output, cluster
        self._writer, self._anonymizer = FeedWriter(), Anonymizer() if anonymize else None
        # By cluster, the clock steps and the time of its last line.
        self.latest: dict[str, tuple[int, datetime]] = {}
        self.lines = 0

    def write(self, observation: Observation) -> None:
        cluster, position = observation.cluster, (observation.clock_steps, observation.at)
        # Detect ignores an observation that comes late or twice, and so must its recording.
        if self._cluster in (None, cluster) and (cluster not in self.latest or position > self.latest[cluster]):
            self.latest[cluster] = position
            if self._anonymizer:
                observation = self._anonymizer.apply(observation)
            self._output.write(self._writer.line(observation))
            self.lines += 1
