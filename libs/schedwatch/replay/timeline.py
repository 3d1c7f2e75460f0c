"""A recording that can be entered at any line.

The pipeline runs over each line once, when it is first reached, and what it found goes to a temporary
database. So going back is one lookup, and memory does not grow with the file. An observation is
rebuilt only when it is asked for, from the nearest checkpoint.
"""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import cast

import msgspec
import zstandard
from msgspec import Struct

from schedwatch.alerting import ClusterRecord, Decision, Incident
from schedwatch.analysis import with_job_history
from schedwatch.feed import parse_line
from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.replay.changes import ClusterEvent, changes
from schedwatch.replay.pipeline import Pipeline, PipelineResult
from schedwatch.replay.recording import RecordedLine

_CHECKPOINT_EVERY = 64


class LineResult(Struct, frozen=True):
    """What one line of a recording led to: events, notices and the reasons for them."""

    number: int
    at: datetime
    cluster: str
    error: str | None
    events: list[ClusterEvent]
    notices: list[Notice]
    decisions: list[Decision]
    # The scenarios that notified here, or began to wait for a timer.
    active_scenarios: list[str]
    incidents: list[Incident]

    @property
    def eventful(self) -> bool:
        return bool(self.events or self.notices)


_results = msgspec.msgpack.Decoder(LineResult)


class Timeline:
    """Steps forwards and backwards through a recording, for the debugger."""

    def __init__(self, lines: Iterator[RecordedLine], pipeline: Pipeline) -> None:
        self._lines, self._pipeline = lines, pipeline
        self.rules_of = pipeline.rules_of
        self._last: dict[str, PipelineResult] = {}
        self._last_good: dict[str, PipelineResult] = {}
        self._line_counts: Counter[str] = Counter()
        # With no name, SQLite makes a private file and removes it.
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE lines (number INTEGER PRIMARY KEY, at REAL, cluster TEXT, result BLOB, line BLOB);"
            "CREATE INDEX lines_by_time ON lines (at);"
            "CREATE TABLE checkpoints (cluster TEXT, number INTEGER, state BLOB, PRIMARY KEY (cluster, number));"
        )

    def after(self, number: int) -> LineResult | None:
        return self._stored("number > ? ORDER BY number", number) or self._advance()

    def before(self, number: int, steps: int = 1) -> LineResult | None:
        return self._stored("number < ? ORDER BY number DESC LIMIT 1 OFFSET ?", number, steps - 1)

    def latest_read(self, *, number: int | None = None, at: datetime | None = None) -> LineResult | None:
        """Of the lines read so far, the last one that is no later than this."""
        if at:
            return self._stored("at <= ? ORDER BY at DESC, number DESC", at.timestamp())
        return self._stored("number <= ? ORDER BY number DESC", number)

    def _stored(self, condition: str, *values: object) -> LineResult | None:
        row = self._db.execute(f"SELECT result FROM lines WHERE {condition}", values).fetchone()
        return _results.decode(zstandard.decompress(row[0])) if row else None

    def _advance(self) -> LineResult | None:
        if (recorded := next(self._lines, None)) is None:
            return None
        step = self._pipeline.step(recorded.observation)
        cluster, judgement = step.observation.cluster, step.judgement
        last = self._last.get(cluster)
        earlier = last.judgement.decisions if last else []
        waiting = [found for found in judgement.decisions if found.reason in ("below_threshold", "cooling_down")]
        result = LineResult(
            number=recorded.number,
            at=step.observation.at,
            cluster=cluster,
            error=step.observation.error,
            events=changes(last, self._last_good.get(cluster), step, full=recorded.line.full),
            notices=judgement.notices,
            decisions=judgement.decisions,
            active_scenarios=[notice.scenario for notice in judgement.notices]
            + [each.scenario for each in waiting if each not in earlier],
            incidents=self._pipeline.records.get(cluster, ClusterRecord()).incidents,
        )
        self._last[cluster] = step
        if not result.error:
            self._last_good[cluster] = step
        packed = zstandard.compress(msgspec.msgpack.encode(result), 1)
        row = (result.number, result.at.timestamp(), cluster, packed, zstandard.compress(recorded.text, 1))
        self._db.execute("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", row)
        if self._line_counts[cluster] % _CHECKPOINT_EVERY == 0:
            state = zstandard.compress(pickle.dumps((recorded.state, self._pipeline.last_good.get(cluster))), 1)
            self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (cluster, result.number, state))
        self._line_counts[cluster] += 1
        # Decoded again, because the pipeline goes on to change its incidents in place.
        return _results.decode(zstandard.decompress(packed))

    def observation(self, result: LineResult) -> Observation | None:
        """The last good observation of this line's cluster."""
        query = "SELECT number, state FROM checkpoints WHERE cluster = ? AND number <= ? ORDER BY number DESC"
        number, packed = self._db.execute(query, (result.cluster, result.number)).fetchone()
        state, good = pickle.loads(zstandard.decompress(packed))
        window = self.rules_of(result.cluster).snapshot.exit_window
        query = "SELECT line FROM lines WHERE number > ? AND number <= ? AND cluster = ? ORDER BY number"
        for (line,) in self._db.execute(query, (number, result.number, result.cluster)):
            observation = with_job_history(good, state.apply(parse_line(zstandard.decompress(line))), window)
            good = good if observation.error else observation
        return cast(Observation | None, good)
