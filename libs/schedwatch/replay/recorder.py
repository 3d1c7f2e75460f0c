from collections import Counter
from collections.abc import Callable
from datetime import datetime

import msgspec
import structlog

from schedwatch.alerting import ClusterRecord
from schedwatch.feed import Checkpoint, FeedWriter
from schedwatch.model.observation import Observation
from schedwatch.replay.anonymize import Anonymizer
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.pipeline import Pipeline, Rules
from schedwatch.replay.seeking import Segment, index_frame

log = structlog.get_logger()

_CHECKPOINT_EVERY = 16
# However small they are, more lines of one cluster than this take too long to go through.
_MOST_IN_A_SEGMENT = 1024


class Recorder:
    """Appends each new observation of one cluster, or of all, to a file. It judges them too, for the checkpoints."""

    def __init__(
        self,
        output: FeedOutput,
        cluster: str | None,
        rules_of: Callable[[str], Rules],
        *,
        anonymize: bool = False,
        until: datetime | None = None,
    ) -> None:
        self._output, self._cluster, self._until = output, cluster, until
        self._pipeline, self._has_index = Pipeline(rules_of), output.is_packed
        self._writer, self._anonymizer = FeedWriter(), Anonymizer() if anonymize else None
        self._segments: list[Segment] = []
        # By cluster, its lines in this segment; and whether the last line was the first of its cluster there.
        self._counts, self._was_first = Counter[str](), False
        # By cluster, the clock steps and the time of its last line.
        self.latest: dict[str, tuple[int, datetime]] = {}
        self.lines = 0

    def write(self, observation: Observation) -> None:
        cluster, position = observation.cluster, (observation.clock_steps, observation.at)
        if self._until and observation.at > self._until:
            return
        # Detect ignores an observation that comes late or twice, and so must its recording.
        if self._cluster in (None, cluster) and (cluster not in self.latest or position > self.latest[cluster]):
            self.latest[cluster] = position
            if self._anonymizer:
                observation = self._anonymizer.apply(observation)
            checkpoint = self._index(observation) if self._has_index else None
            self._output.write(self._writer.line(observation, checkpoint))
            self.lines += 1

    def finish(self) -> None:
        if self._has_index and self._segments[1:]:
            self._output.end_with(index_frame(self._segments))

    def _index(self, observation: Observation) -> Checkpoint | None:
        cluster, number = observation.cluster, self.lines + 1
        is_long = self._writer.should_start_over or self._counts[cluster] >= _MOST_IN_A_SEGMENT
        if not self._segments or (is_long and not observation.error):
            self._segments.append(Segment(self._output.new_frame(), number, number, observation.at))
            self._writer, self._counts = FeedWriter(), Counter()
        elif self._was_first:
            self._segments[-1].ready_number, self._segments[-1].ready_at = number, observation.at
        checkpoint, self._was_first = None, not self._counts[cluster]
        if self._counts[cluster] % _CHECKPOINT_EVERY == 0:
            record = msgspec.json.encode(self._pipeline.records.get(cluster) or ClusterRecord())
            checkpoint = Checkpoint(self._pipeline.rules_of(cluster).digest, msgspec.Raw(record))
        self._counts[cluster] += 1
        try:
            self._pipeline.step(observation)
        except Exception:
            # This is the very recording that a report of the bug needs.
            log.exception("an observation cannot be judged, so the recording gets no index", cluster=cluster)
            self._has_index = False
        return checkpoint
