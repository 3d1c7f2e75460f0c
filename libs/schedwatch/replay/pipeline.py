"""Ingest's memory, the snapshot and detect, joined by plain calls."""

from collections.abc import Callable
from dataclasses import dataclass

from schedwatch.alerting.judge import ClusterRecord, Judgement, SettingsByScenario, judge
from schedwatch.analysis.carry import carry
from schedwatch.analysis.reduce import reduce
from schedwatch.model.observation import Observation
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.snapshot import Snapshot


@dataclass(frozen=True)
class Rules:
    """How one cluster is judged."""

    snapshot: SnapshotSettings
    tunings: SettingsByScenario


@dataclass(frozen=True)
class Step:
    observation: Observation
    snapshot: Snapshot
    judgement: Judgement


class Pipeline:
    def __init__(self, rules_of: Callable[[str], Rules]) -> None:
        self.rules_of = rules_of
        self.last_good: dict[str, Observation] = {}
        self.records: dict[str, ClusterRecord] = {}

    def remember(self, observation: Observation) -> Observation:
        cluster = observation.cluster
        observation = carry(self.last_good.get(cluster), observation, self.rules_of(cluster).snapshot.exit_window)
        if not observation.error:
            self.last_good[cluster] = observation
        return observation

    def step(self, observation: Observation) -> Step:
        observation, rules = self.remember(observation), self.rules_of(observation.cluster)
        snapshot = reduce(observation, rules.snapshot)
        record = self.records.setdefault(observation.cluster, ClusterRecord())
        return Step(observation, snapshot, judge(record, snapshot, rules.tunings))
