"""Questions about several clusters at once, with names as people type them."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Generic, TypeVar

from msgspec import UNSET, Struct

from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.model.observation import Job
from schedwatch.model.typed_names import expand_nodes, no_such, split_names, suggestion
from schedwatch.model.words import clip, listing
from schedwatch.query.answer import merged
from schedwatch.query.cluster import Cluster, listed_ids
from schedwatch.query.job_ids import TypedId, split_ids
from schedwatch.query.jobs import NotWaiting, PendingList, PendingScope, Waiting, WhyAnswer
from schedwatch.query.nodes import BucketList, NodeAnswer, NodeList
from schedwatch.query.own_jobs import OwnJobs, few_of, waiting_jobs_of
from schedwatch.query.past import Past
from schedwatch.query.queues import QueueAnswer, QueueList
from schedwatch.query.second_poll import MOST_POLLED

AnswerT = TypeVar("AnswerT", bound=Struct, covariant=True)

# Each takes up to half a second, and a script may ask about thousands of jobs.
_MOST_STORIES = 10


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

    def __init__(
        self, clusters: list[Cluster], warn: Callable[[str], None], past: Past | None = None, *, summaries: bool = False
    ) -> None:
        """`summaries`: the question needs only snapshots."""
        self._clusters, self._warn, self._past, self._names_missing = clusters, warn, past, False
        self._stories = 0
        self._seen = [cluster for cluster in clusters if cluster.observed or (summaries and cluster.has_figures)]
        self._where = f"on {listing([cluster.name for cluster in clusters if cluster.has_figures])}"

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
            return self._node(cluster, names[0]) if len(names) == 1 else cluster.nodes(queues, wanted)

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
        ids = split_ids(typed, listed_ids(self._seen, typed))
        if not ids:
            raise ConfigError(f"{clip(' '.join(typed))} names no job")
        names = {cluster.name for cluster in self._clusters}
        for other in sorted({each.cluster for each in ids} - names - {""}) if self._seen else ():
            self._warn(f"no cluster is named {clip(other)} here, so its jobs are sought {self._where}")
        found = self._listings(ids, names)
        if self._seen and (missing := [each for each in ids if not any(each in its for its in found.values())]):
            self._report_missing(self._no_such_jobs(missing), is_all=missing == ids)

        def ask(cluster: Cluster) -> WhyAnswer | None:
            # Several ids can name one record.
            listed = ((then, its) for each, then in found[cluster.name].items() for its in then.find_jobs(each.id))
            distinct = {tuple(job.id for job in its): (then, its) for then, its in listed}
            if not (jobs := [self._job(then, its, is_gone=then is not cluster) for then, its in distinct.values()]):
                return None
            # A script that asks about one id finds `job`, even if that id stands for several.
            return WhyAnswer(job=UNSET if ids[1:] else jobs[0], jobs=jobs if ids[1:] or jobs[1:] else UNSET)

        return self._answers(ask)

    def own_jobs(self, user: str, *, every: bool) -> Answers[OwnJobs]:
        """Why a user's jobs wait: every one, or only a few."""

        def ask(cluster: Cluster) -> OwnJobs:
            waiting = waiting_jobs_of(cluster.observation, user)
            return OwnJobs([*map(cluster.explain_job, waiting if every else few_of(waiting))], len(waiting))

        return self._answers(ask)

    def _node(self, cluster: Cluster, name: str) -> NodeAnswer:
        answer, outages = cluster.node(name), self._past.outages(cluster, name) if self._past else None
        return answer if outages is None else NodeAnswer(answer.node, outages)

    def _listings(self, ids: list[TypedId], names: set[str]) -> dict[str, dict[TypedId, Cluster]]:
        """By cluster and id: the cluster as it lists the job, now or else in the past."""
        places = {each: [cluster for cluster in self._seen if each.may_be_on(cluster.name, names)] for each in ids}
        listings = {each: [cluster for cluster in places[each] if cluster.find_jobs(each.id)] for each in ids}
        if self._past and (unlisted := [each for each in ids if places[each] and not listings[each]]):
            for each in unlisted[:_MOST_STORIES]:
                earlier = (self._past.last_listing(cluster, each.id) for cluster in places[each])
                listings[each] = list(filter(None, earlier))
            if unlisted[_MOST_STORIES:] and any(map(listings.get, unlisted)):
                self._warn(f"the history is searched only for the first {_MOST_STORIES} jobs that are not listed")
        found: dict[str, dict[TypedId, Cluster]] = {cluster.name: {} for cluster in self._seen}
        for each, clusters in listings.items():
            for cluster in clusters:
                found[cluster.name][each] = cluster
        return found

    def _job(self, cluster: Cluster, records: list[Job], *, is_gone: bool) -> Waiting | NotWaiting:
        answer = cluster.explain_job(records, is_gone=is_gone)
        if self._past and isinstance(answer, NotWaiting) and (is_gone or self._stories < _MOST_STORIES):
            answer.story = self._past.story(cluster, answer.detail, is_gone=is_gone) or UNSET
            self._stories += 1
        return answer

    def _no_such_jobs(self, missing: list[TypedId]) -> str:
        names = {cluster.name for cluster in self._clusters}
        sought = [cluster for cluster in self._seen if any(each.may_be_on(cluster.name, names) for each in missing)]
        where = f"on {listing([cluster.name for cluster in sought])}" if sought else "that can be seen"
        problem = no_such("job", [each.id for each in missing], where, ())
        if any(cluster.is_past for cluster in sought):
            return f"{problem} at that time"
        if not any(cluster.last_poll and cluster.polled_for is None for cluster in sought):
            return problem
        advice = "; if it is newer, give its --cluster" if sought[MOST_POLLED:] else ""
        return f"{problem}, as of the watcher's last poll{advice}"

    def _known(self, names_in: Callable[[Cluster], Iterable[str]]) -> set[str]:
        return {name for cluster in self._seen for name in names_in(cluster)}

    def _require(self, what: str, names: list[str], known: Collection[str]) -> None:
        if self._seen and (missing := [name for name in names if name not in known]):
            self._report_missing(no_such(what, missing, self._where, known), is_all=missing == names)

    def _report_missing(self, problem: str, *, is_all: bool) -> None:
        if is_all:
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
