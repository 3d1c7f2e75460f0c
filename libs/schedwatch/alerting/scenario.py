"""What a scenario is: its settings, what it remembers between polls, and what it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from schedwatch.analysis import Visibility
from schedwatch.model.settings import Duration, Settings
from schedwatch.model.severity import Severity
from schedwatch.model.snapshot import Snapshot


class ScenarioSettings(Settings, frozen=True, kw_only=True):
    """The keys that every `[detect.NAME]` table has."""

    enabled: bool = True
    after: Duration = Duration()
    notify_on: Literal["news", "any_change"] = "news"
    cooldown: Duration = Duration(minutes=30)
    resolve_after: Duration = Duration(minutes=10)
    remind_after: Duration = Duration(hours=24)


SettingsT = TypeVar("SettingsT", bound=ScenarioSettings)
MemoryT = TypeVar("MemoryT")


@dataclass(frozen=True)
class ScopedSettings(Generic[SettingsT]):
    """A scenario's settings for one cluster, and for those of its queues that differ."""

    cluster: SettingsT
    queues: dict[str, SettingsT]

    def of(self, scope: str) -> SettingsT:
        return self.queues.get(scope, self.cluster)


class Suspect(Struct, frozen=True, kw_only=True):
    """A situation that would explain another, if it had all these nodes and this cause."""

    scenario: str
    scope: str = ""
    nodes: str = ""
    cause: str = ""
    # What will remain to be done once that is mended, as a sentence.
    then: str = ""


class Explainer(Struct, frozen=True, array_like=True):
    """The incident that explains another."""

    incident: str
    scenario: str
    scope: str


class Effect(Struct, frozen=True, array_like=True):
    mark: str
    news: str


class Situation(Struct, frozen=True, kw_only=True):
    """The trouble that a scenario finds in one scope at one poll."""

    scenario: str
    scope: str
    severity: Severity
    count: int
    summary: str
    details: tuple[str, ...] = ()
    evidence: dict[str, Any] = {}
    hash: str
    # When it began, if that is known to be before the incident opens.
    since: datetime | None = None
    # A cause is news once per incident.
    causes: tuple[str, ...] = ()
    # Folded host lists: the nodes that have not recovered, and those that failed at this very poll.
    nodes: str = ""
    newly_failed: str = ""
    # Words for what is new at this poll, should that have to be told later.
    news: tuple[str, ...] = ()
    # How to tell of a cause that is news.
    cause_words: dict[str, str] = {}
    # By scenario and scope, what it explains. An effect is news whenever its mark changes.
    effects: dict[str, Effect] = {}
    suspect: Suspect | None = None
    explained_by: Explainer | None = None


class Findings(Struct):
    """What a scenario finds at one poll: each scope is present, absent or unknown."""

    present: list[Situation] = []
    # Scopes that show the symptom, but not yet for long enough.
    below_threshold: set[str] = set()
    # Scopes that cannot be judged, and whether every other scope is known to be fine.
    unknown: set[str] = set()
    rest_absent: bool = True


@dataclass(frozen=True)
class ScenarioInput(Generic[SettingsT]):
    """What a scenario is given at each poll."""

    snapshot: Snapshot
    visibility: Visibility
    settings: ScopedSettings[SettingsT]
    # The time of the last poll that could see the cluster.
    previous_at: datetime | None = None
    # The nodes of an incident that was rebuilt from its last notice. The memory may lack them.
    announced_nodes: str = ""
    # The nodes that an operator has silenced.
    silenced_nodes: frozenset[str] = frozenset()
    # What other situations suspect, and will not wait for any longer: scopes with their causes, and nodes.
    suspected: frozenset[tuple[str, str]] = frozenset()
    suspected_nodes: frozenset[str] = frozenset()
    # `check` polls only once, so it takes every timer as run out.
    timers_met: bool = False

    @property
    def at(self) -> datetime:
        return self.snapshot.at

    def threshold(self, scope: str = "", cause: str = "") -> timedelta:
        met = self.timers_met or (scope, cause) in self.suspected
        return timedelta() if met else self.settings.of(scope).after

    def lasted(self, since: datetime, span: timedelta) -> bool:
        return self.timers_met or self.at - since >= span


@dataclass(frozen=True, kw_only=True)
class Scenario(Generic[SettingsT]):
    """A kind of incident."""

    name: str
    settings: type[SettingsT]
    # What a resolve says, and what its count counts.
    all_clear: str
    unit: str = ""
    # What a resolve says of the whole cluster, if the scenario's other scopes are queues.
    cluster_clear: str = ""
    per_queue: bool = False
    # Whether its notices list nodes, so that a silence of nodes can hold them.
    names_nodes: bool = False


@dataclass(frozen=True, kw_only=True)
class ClusterScenario(Scenario[SettingsT], Generic[SettingsT, MemoryT]):
    """A scenario that is found in a cluster's snapshots."""

    # A struct with defaults, which `find` updates in place.
    memory: type[MemoryT]
    find: Callable[[ScenarioInput[SettingsT], MemoryT], Findings]
    # Whether finding nothing proves nothing while jobs are hidden, or records have become unreadable.
    needs_jobs: bool = True
    # Whether another scenario may name it as a suspect.
    explains: bool = False
