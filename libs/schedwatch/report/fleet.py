"""Each cluster as a watcher last saw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from schedwatch.alerting.judge import ClusterRecord
from schedwatch.analysis.visibility import Visibility
from schedwatch.model.severity import RANK, Severity
from schedwatch.model.snapshot import ClusterState, Snapshot
from schedwatch.report.incidents import incidents
from schedwatch.state.polls import LastPoll
from schedwatch.state.visibility import LastJudged, visibility_now


@dataclass
class ClusterBrief:
    cluster: str
    stamp: LastPoll | None
    judged: LastJudged | None
    record: ClusterRecord | None
    # The last one that could see the cluster.
    snapshot: Snapshot | None
    now: datetime

    @property
    def state(self) -> ClusterState | None:
        return self.snapshot.state if self.snapshot else None

    @property
    def error(self) -> str | None:
        return self.stamp.error if self.stamp else None

    @cached_property
    def visibility(self) -> Visibility:
        return visibility_now(self.stamp, self.judged, self.now)

    @property
    def age_seconds(self) -> float | None:
        return max(0, (self.now - self.snapshot.at).total_seconds()) if self.snapshot else None

    @property
    def stale(self) -> bool:
        """Whether its figures are not those of the present."""
        return self.visibility.extent == "none"

    @cached_property
    def incidents(self) -> list[dict[str, Any]]:
        if self.record is None or self.record.at is None:
            return []
        found: list[dict[str, Any]] = incidents(self.cluster, self.record.incidents, self.record.at, watched=True).data[
            "incidents"
        ]
        return found

    @property
    def severity(self) -> Severity | None:
        return self.incidents[0]["severity"] if self.incidents else None

    @property
    def longest_wait_seconds(self) -> int:
        return self.state.pending.longest_wait_seconds if self.state else 0

    def summary(self) -> dict[str, Any]:
        state = self.state
        return {
            "cluster": self.cluster,
            "at": self.snapshot and self.snapshot.at,
            "age_seconds": self.age_seconds,
            "stale": self.stale,
            "visibility": self.visibility,
            "error": self.error,
            "incidents": [
                {key: value for key, value in each.items() if key not in ("details", "evidence")}
                for each in self.incidents
            ],
            "nodes": state and state.nodes.by_state,
            "resources": state and state.resources,
            "pending": state and state.pending.tasks,
            "stalled": state and state.pending.stalled,
            "longest_wait_seconds": self.longest_wait_seconds,
        }


def worst_first(briefs: Sequence[ClusterBrief]) -> list[ClusterBrief]:
    def trouble(brief: ClusterBrief) -> tuple[float, int, str]:
        # What cannot be seen may be anything, so it ranks above a warning.
        rank = max(RANK[brief.severity] if brief.severity else -1, 1.5 if brief.visibility.cause else -1)
        return -rank, -len(brief.incidents), brief.cluster

    return sorted(briefs, key=trouble)
