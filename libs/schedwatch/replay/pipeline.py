"""The logic of ingest, snapshot and detect, joined by plain calls."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from schedwatch.alerting import ClusterRecord, Judgement, SettingsByScenario, judge
from schedwatch.analysis import Snapshots, with_job_history
from schedwatch.feed import Checkpoint
from schedwatch.model.codec import from_json
from schedwatch.model.hashing import settings_digest
from schedwatch.model.observation import Observation
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import Snapshot


@dataclass(frozen=True)
class Rules:
    """How one cluster is judged."""

    snapshot: SnapshotSettings
    scenarios: SettingsByScenario

    @cached_property
    def digest(self) -> str:
        return settings_digest((self.snapshot, self.scenarios))


@dataclass(frozen=True)
class PipelineResult:
    """What each stage made of one observation."""

    observation: Observation
    snapshot: Snapshot
    judgement: Judgement


class Pipeline:
    """Turns observations into notices within one process, with no bus and no store."""

    def __init__(self, rules_of: Callable[[str], Rules], *, tally: bool = False) -> None:
        self.rules_of, self._tally = rules_of, tally
        self.last_good: dict[str, Observation] = {}
        self.records: dict[str, ClusterRecord] = {}
        self._snapshots: dict[str, Snapshots] = defaultdict(Snapshots)

    def resume(self, cluster: str, checkpoint: Checkpoint, good: Observation | None) -> None:
        """In the middle of a recording, whose observations have their history already."""
        self.records[cluster] = from_json(bytes(checkpoint.record), ClusterRecord)
        if good:
            self.last_good[cluster] = good

    def add_job_history(self, observation: Observation) -> Observation:
        cluster, window = observation.cluster, self.rules_of(observation.cluster).snapshot.exit_window
        observation = with_job_history(self.last_good.get(cluster), observation, window)
        if not observation.error:
            self.last_good[cluster] = observation
        return observation

    def step(self, observation: Observation) -> PipelineResult:
        observation, rules = self.add_job_history(observation), self.rules_of(observation.cluster)
        snapshot = self._snapshots[observation.cluster].of(observation, rules.snapshot, tally=self._tally)
        record = self.records.setdefault(observation.cluster, ClusterRecord())
        return PipelineResult(observation, snapshot, judge(record, snapshot, rules.scenarios))
