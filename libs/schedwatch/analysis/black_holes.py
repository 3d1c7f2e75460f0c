"""Black holes: nodes where jobs fail that do well elsewhere.

A node is blamed if what happened there is too unlikely for a sound node. Jobs that share a script fail together, so
they count one by one only against that same script on other nodes. Otherwise they count as one broken script.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from functools import cached_property, lru_cache
from itertools import chain
from math import exp, log, prod
from typing import NamedTuple

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.outcomes import Outcome, Peers, log_choose, outcomes, seconds_to_prove
from schedwatch.model.observation import Job

_LEAST_FAILURES = 5
_NEARLY_ALL = 0.8
# The accepted chance of blaming any sound node. It is shared among the nodes in use, or among this many at least.
_RISK, _LEAST_NODES = 0.002, 10
# The least chances that are allowed for: that a job fails by itself, and that all of a user's jobs do.
_JOB_FAILS, _USER_FAILS = 0.1, 0.01

# A user, and either an array or a job's name with whether it chose its nodes.
Work = tuple[str, str, str, bool]


class BlackHoles(NamedTuple):
    """The nodes, the jobs that they failed, and what those were compared with."""

    nodes: frozenset[str]
    failed: list[Job]
    spared: list[Job]
    # The same work on other nodes or, if it has run on none, the same users' other jobs.
    elsewhere: list[Job]
    same_work: bool


class _Victim(NamedTuple):
    """A user whose jobs fail on a node, and not elsewhere."""

    streak: list[Outcome]
    failed: int
    rate_elsewhere: float
    # By a comparison with this user's own jobs.
    chance: float


@lru_cache(maxsize=4096)
def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _work(job: Job) -> Work:
    if job.array:
        return job.user, job.array, "", False
    return job.user, "", _unnumbered(job.name), bool(job.needs.required_nodes)


def _may_be_the_nodes_fault(job: Job) -> bool:
    # The scheduler has already said why the others failed.
    return bool(job.placement) and not job.failure


def find_black_holes(failed: list[Job], analysis: Analysis) -> BlackHoles | None:
    failed = list(filter(_may_be_the_nodes_fault, failed))
    counts = Counter([node for job in failed for node in job.placement])
    candidates = frozenset(node for node, count in counts.items() if count >= _LEAST_FAILURES)
    if not candidates:
        return None
    inquiry, size = _Inquiry(failed, candidates, analysis), len(analysis.observation.nodes)
    most = min(max(2, size // 4), size - 1) if size else 2
    # Two black holes would excuse each other, so at first no failure on any candidate is held against the work.
    found = inquiry.blame(candidates, suspects=candidates)
    if len(found) > most:
        found = inquiry.blame(found, suspects=frozenset())
    suspects = candidates
    while 0 < len(found) <= most and found.keys() != suspects:
        suspects = frozenset(found)
        found = inquiry.blame(suspects, suspects)
    return inquiry.report(found) if 0 < len(found) <= most else None


class _Inquiry:
    """The jobs of the users who have had failures on the candidate nodes, ready to be compared."""

    def __init__(self, failed: list[Job], candidates: frozenset[str], analysis: Analysis) -> None:
        self._candidates, self._now = candidates, analysis.observation.at
        self._jobs = [*analysis.job_index.exits, *analysis.job_index.placed]
        failed = [job for job in failed if not candidates.isdisjoint(job.placement)]
        self._proof = seconds_to_prove(failed)
        self._jobs_of: dict[str, list[Job]] = {job.user: [] for job in failed}
        for job in [job for job in self._jobs if job.user in self._jobs_of]:
            self._jobs_of[job.user].append(job)
        self._works: dict[Work, Peers] = {}
        self._works_on: dict[str, dict[str, list[Peers]]] = defaultdict(lambda: defaultdict(list))
        self._users: dict[str, Peers] = {}
        by_work: dict[Work, list[Job]] = {_work(job): [] for job in failed}
        for job in chain.from_iterable(self._jobs_of.values()):
            if (work := _work(job)) in by_work:
                by_work[work].append(job)
        for work, jobs in by_work.items():
            user, array, *_ = work
            found = self._outcomes(jobs, seconds_to_prove(jobs))
            self._works[work] = Peers(found, candidates, one_submission=bool(array))
            for node in self._works[work].on:
                self._works_on[node][user].append(self._works[work])

    def _outcomes(self, jobs: Iterable[Job], proof: float) -> list[Outcome]:
        return outcomes(filter(_may_be_the_nodes_fault, jobs), self._now, proof)

    def _work_of(self, user: str) -> Peers:
        """Among a user's jobs, each piece of work counts once, by its latest job."""
        if user not in self._users:
            found = self._outcomes(self._jobs_of[user], self._proof)
            self._users[user] = Peers({_work(outcome.job): outcome for outcome in found}.values(), self._candidates)
        return self._users[user]

    @cached_property
    def _all(self) -> Peers:
        return Peers(self._outcomes(self._jobs, self._proof), self._candidates)

    @cached_property
    def _everyone(self) -> Peers:
        """Among everyone's jobs, each user counts once."""
        return Peers({outcome.job.user: outcome for outcome in self._all.outcomes}.values(), self._candidates)

    @cached_property
    def _threshold(self) -> float:
        counts = Counter([node for job in self._jobs for node in job.placement])
        return _RISK / max(_LEAST_NODES, sum(count >= _LEAST_FAILURES for count in counts.values()))

    def _is_unlikely(self, chance: float) -> bool:
        return chance <= _RISK / _LEAST_NODES and chance <= self._threshold

    def blame(self, nodes: Iterable[str], suspects: Set[str]) -> dict[str, list[Outcome]]:
        """Those of the nodes that are at fault, each with its streak."""
        found = {}
        for node in nodes:
            victims = {user: victim for user in self._works_on[node] if (victim := self._victim(user, node, suspects))}
            if sum(victim.failed for victim in victims.values()) >= _LEAST_FAILURES and (
                self._is_unlikely(min(victim.chance for victim in victims.values()) * len(victims))
                or self._hits_several(victims, node, suspects)
            ):
                found[node] = [outcome for victim in victims.values() for outcome in victim.streak]
        return _without_bystanders(found)

    def _victim(self, user: str, node: str, suspects: Set[str]) -> _Victim | None:
        works = self._works_on[node][user]
        failing = [found for peers in works if (found := peers.compare(node, suspects)).streak]
        if not failing:
            return None
        overall = failing[0]
        if len(failing) > 1 or not overall.ran_elsewhere:
            overall = self._work_of(user).compare(node, suspects, min(found.streak[0].started for found in failing))
        # Work that has run nowhere else is judged by its owner's other work.
        kept = [found for found in failing if not (found if found.ran_elsewhere else overall).fails_elsewhere]
        if not kept:
            return None
        return _Victim(
            streak=[outcome for found in kept for outcome in found.streak],
            failed=sum(len(found.failures) for found in kept),
            rate_elsewhere=max((found if found.ran_elsewhere else overall).rate_elsewhere for found in kept),
            chance=min(overall.chance, len(works) * min(found.chance for found in kept)),
        )

    def _hits_several(self, victims: dict[str, _Victim], node: str, suspects: Set[str]) -> bool:
        """Users do not share scripts, so their chances multiply, unless something is failing everyone's jobs."""

        def by_users(usual: float) -> float:
            return prod(
                min(each.chance, max(_USER_FAILS, max(usual, each.rate_elsewhere) ** each.failed))
                for each in victims.values()
            )

        if len(victims) < 2 or not self._is_unlikely(by_users(_JOB_FAILS)):
            return False
        since = min(outcome.started for victim in victims.values() for outcome in victim.streak)
        everyone, failed = self._everyone.compare(node, suspects, since), sum(each.failed for each in victims.values())
        good = [outcome for outcome in self._all.on[node] if not outcome.failed]
        spared = sum(outcome.started >= since for outcome in good)
        if everyone.fails_elsewhere or failed < 2 * spared:
            return False
        usual = max(_JOB_FAILS, everyone.rate_elsewhere)
        # Any of the jobs could have been the unlucky ones, and a streak could have begun after any that did well.
        ways = log_choose(failed + spared, spared) + log(1 + len(good))
        by_jobs = ways + sum(each.failed * log(max(usual, each.rate_elsewhere)) for each in victims.values())
        return self._is_unlikely(max(by_users(usual), exp(min(0, by_jobs))))

    def report(self, found: dict[str, list[Outcome]]) -> BlackHoles:
        nodes = frozenset(found)
        there = {outcome.job.exit_key: outcome.job for streak in found.values() for outcome in streak}.values()
        failed = [job for job in there if job.state == "failed"]

        def elsewhere(groups: Iterable[list[Outcome]]) -> list[Job]:
            return [each.job for group in groups for each in group if nodes.isdisjoint(each.job.placement)]

        same = elsewhere(self._works[work].outcomes for work in set(map(_work, failed)))
        users = {job.user for job in failed}
        others = same or elsewhere(self._outcomes(self._jobs_of[user], self._proof) for user in users)
        return BlackHoles(nodes, failed, [job for job in there if job.state != "failed"], others, bool(same))


def _without_bystanders(found: dict[str, list[Outcome]]) -> dict[str, list[Outcome]]:
    """Sound nodes share in the failures of the wide jobs that a bad one kills. Those that share nearly all stay."""
    failures = {node: [id(each.job) for each in streak if each.failed] for node, streak in found.items()}
    # For each job, the most failures that any of its nodes has.
    worst = {job: len(jobs) for jobs in sorted(failures.values(), key=len) for job in jobs}
    return {
        node: found[node]
        for node, jobs in failures.items()
        if 2 * sum(len(jobs) >= _NEARLY_ALL * worst[job] for job in jobs) >= len(jobs)
    }
