"""Questions about several clusters at once, with names as people type them."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.model.typed_names import expand_nodes, no_such, split_names, suggestion
from schedwatch.model.words import listing
from schedwatch.query.answer import merged
from schedwatch.query.cluster import Cluster
from schedwatch.query.job_ids import split_ids
from schedwatch.query.jobs import PendingList, PendingScope, WhyAnswer
from schedwatch.query.nodes import BucketList, NodeAnswer, NodeList
from schedwatch.query.queues import QueueAnswer, QueueList

AnswerT = TypeVar("AnswerT", bound=Struct, covariant=True)


class Answers(Struct, Generic[AnswerT], frozen=True):
    """Each cluster that has what was sought, with its answer; and each that is not seen, perhaps with none."""

    by_cluster: Sequence[tuple[Cluster, AnswerT | None]]
    # Some of the names that were typed are on no cluster.
    names_missing: bool = False

    @property
    def complete(self) -> bool:
        return not self.names_missing and not any(cluster.stale for cluster, _ in self.by_cluster)

    def as_json(self) -> dict[str, object]:
        return {"clusters": [merged(cluster.header(), answer) for cluster, answer in self.by_cluster]}


def typed_nodes(typed: Iterable[str], known: Container[str]) -> list[str]:
    try:
        return expand_nodes(typed, known)
    except ValueError as error:
        raise ConfigError(str(error)) from None


class Lookup:
    """Answers one question. If only some of its names are missing, it warns of those and answers the rest."""

    def __init__(self, clusters: list[Cluster], warn: Callable[[str], None]) -> None:
        self._clusters, self._warn, self._names_missing = clusters, warn, False
        self._seen = [cluster for cluster in clusters if cluster.analysis]
        self._where = f"on {listing([cluster.name for cluster in self._seen])}"

    def nodes(
        self, typed: list[str], typed_queues: list[str], *, buckets: bool = False
    ) -> Answers[NodeList | NodeAnswer | BucketList]:
        queues, known = self._queues(typed_queues), self._known(Cluster.node_names)
        self._require("node", names := typed_nodes(typed, known), known)
        wanted = set(names)
        if self._seen and names and wanted.isdisjoint(self._known(lambda cluster: cluster.node_names(queues))):
            raise SchedwatchError(f"no such node is in queue {listing(queues)} {self._where}")

        def ask(cluster: Cluster) -> NodeList | NodeAnswer | BucketList | None:
            if names and wanted.isdisjoint(cluster.node_names(queues)):
                return None
            if buckets:
                return cluster.buckets(queues, wanted)
            return cluster.node(names[0]) if len(names) == 1 else cluster.nodes(queues, wanted)

        return self._answers(ask, queues)

    def queues(self, typed: list[str]) -> Answers[QueueList | QueueAnswer]:
        names = self._queues(typed)
        return self._answers(lambda found: found.queue(names[0]) if len(names) == 1 else found.queues(names), names)

    def pending(self, typed_queues: list[str], typed_users: list[str], limit: int | None) -> Answers[PendingList]:
        queues = self._queues(typed_queues)
        known = self._known(lambda found: (job.user for job in found.observation.jobs.values())) if typed_users else ()
        users = split_names(typed_users, known)
        # A scheduler lists no users, so one who has no jobs is no error.
        for user in users if self._seen else ():
            if user not in known:
                self._warn(f"no job of user {user} is listed {self._where}{suggestion(user, known)}")
        # Clusters share one table, which may say that nothing waits only if that holds for them all.
        scope = PendingScope(queues, users, all(cluster.visibility.extent == "whole" for cluster in self._clusters))
        return self._answers(lambda cluster: cluster.pending(scope, limit), queues)

    def why(self, typed: list[str]) -> Answers[WhyAnswer]:
        ids = split_ids(typed, self._known(lambda cluster: cluster.observation.jobs))
        found = {cluster.name: {each: job for each in ids if (job := cluster.why(each))} for cluster in self._seen}
        self._require("job", ids, self._known(lambda cluster: found[cluster.name]), suggest=False)

        def ask(cluster: Cluster) -> WhyAnswer | None:
            jobs = list(found[cluster.name].values())
            return None if not jobs else WhyAnswer(jobs=jobs) if ids[1:] else WhyAnswer(job=jobs[0])

        return self._answers(ask)

    def _known(self, names_in: Callable[[Cluster], Iterable[str]]) -> set[str]:
        return {name for cluster in self._seen for name in names_in(cluster)}

    def _require(self, what: str, names: list[str], known: Collection[str], *, suggest: bool = True) -> None:
        if self._seen and (missing := [name for name in names if name not in known]):
            problem = no_such(what, missing, self._where, known if suggest else ())
            if missing == names:
                raise SchedwatchError(problem)
            self._warn(problem)
            self._names_missing = True

    def _queues(self, typed: list[str]) -> list[str]:
        known = self._known(Cluster.queue_names) if typed else set()
        self._require("queue", names := split_names(typed, known), known)
        return names

    def _answers(self, ask: Callable[[Cluster], AnswerT | None], queues: Collection[str] = ()) -> Answers[AnswerT]:
        """Asks each cluster that has any of these queues. `ask` gives None for one that lacks what is sought."""
        asked = [cluster for cluster in self._seen if not queues or set(queues).intersection(cluster.queue_names())]
        found = {cluster.name: ask(cluster) for cluster in asked}
        shown = [(each, found.get(each.name)) for each in self._clusters if found.get(each.name) or each.stale]
        return Answers(shown, self._names_missing)
