"""How a set of like jobs has fared on one node, and on the others."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from datetime import datetime
from math import exp, inf, lgamma
from statistics import median
from typing import NamedTuple

from schedwatch.model.observation import Job

# A job that is cut short, or still runs, has done well once it has lasted twice as long as the failures, and this more.
_MARGIN_SECONDS = 5
# Scripts are edited. Jobs that were submitted further apart than this may not be the same work.
_TOGETHER_SECONDS = 60
# Work fails elsewhere too, unless it fails at this many times that rate on the node.
_FAR_ABOVE = 4
# A rate is worked out as if this many more jobs had done well, so that one stray failure is no high rate.
_BENEFIT = 3


class Outcome(NamedTuple):
    """A job that has failed, or has done well. Times are in epoch seconds, and minus infinity if not known."""

    job: Job
    failed: bool
    started: float
    submitted: float


def _epoch(at: datetime | None) -> float:
    return at.timestamp() if at else -inf


def seconds_to_prove(jobs: Iterable[Job]) -> float:
    """How long a job must last to show that it does not fail as these did."""
    lives = [job.ended_at - job.started_at for job in jobs if job.state == "failed" and job.started_at and job.ended_at]
    return 2 * median([life.total_seconds() for life in lives] or [0]) + _MARGIN_SECONDS


def outcomes(jobs: Iterable[Job], now: datetime, proof: float) -> list[Outcome]:
    """In the order in which they started. Jobs that have lasted less than `proof` seconds may yet fail."""
    found = [
        Outcome(job, job.state == "failed", _epoch(job.started_at or job.ended_at), _epoch(job.submitted_at))
        for job in jobs
        if job.state in ("failed", "completed") or _epoch(job.ended_at or now) - _epoch(job.started_at) > proof
    ]
    return sorted(found, key=_start_order)


def _start_order(outcome: Outcome) -> tuple[float, bool, str]:
    return outcome.started, not outcome.failed, outcome.job.id


def _streak(here: list[Outcome]) -> list[Outcome]:
    """The latest jobs, back to when the node began to fail more than two in three. It may have been sound before."""
    score = best = length = 0
    for taken, outcome in enumerate(reversed(here), 1):
        score += 1 if outcome.failed else -2
        if score > best:
            best, length = score, taken
    return here[len(here) - length :]


def log_choose(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def chance_of(failed: int, ran: int, failed_elsewhere: int, ran_elsewhere: int) -> float:
    """That so many of the failures fall on one node, if nodes make no difference.

    It is an upper bound on Fisher's exact test, and equals it when every job on the node has failed.
    """
    ways = log_choose(ran, failed) + log_choose(failed + failed_elsewhere, failed)
    return exp(min(0, ways - log_choose(ran + ran_elsewhere, failed)))


class Comparison(NamedTuple):
    """A node's streak of failures, against the like jobs on other nodes."""

    streak: list[Outcome]
    ran_elsewhere: int
    rate_elsewhere: float
    chance: float

    @property
    def failures(self) -> list[Job]:
        return [outcome.job for outcome in self.streak if outcome.failed]

    @property
    def fails_elsewhere(self) -> bool:
        rate_here = len(self.failures) / len(self.streak) if self.streak else 1
        return self.rate_elsewhere * _FAR_ABOVE > rate_here


class Peers:
    """Jobs that should fare alike on any node. Comparing a node costs little more than that node's own jobs."""

    def __init__(self, found: Iterable[Outcome], nodes: Set[str], *, one_submission: bool = False) -> None:
        self.outcomes, self._one_submission = sorted(found, key=_start_order), one_submission
        self.on: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in self.outcomes:
            for node in outcome.job.placement:
                if node in nodes:
                    self.on[node].append(outcome)
        good = [outcome for outcome in self.outcomes if not outcome.failed]
        self._good_starts = [outcome.started for outcome in good]
        self._good_submits = sorted(outcome.submitted for outcome in good)
        self._suspects: Set[str] | None = None
        self._failed_starts: list[float] = []

    def compare(self, node: str, suspects: Set[str], since: float = -inf) -> Comparison:
        """Failures on `suspects` are not held against the work. `since` stands in for a streak's start."""
        here = self.on.get(node, [])
        streak, good_here = _streak(here), [outcome for outcome in here if not outcome.failed]
        since = streak[0].started if streak else since
        failed_starts = self._failed_off(suspects)
        failed_here = [] if node in suspects else [outcome.started for outcome in here if outcome.failed]
        failed, good = len(failed_starts) - len(failed_here), len(self._good_starts) - len(good_here)
        # Jobs that started before the trouble must not hide that it is everywhere.
        new_failed = _count_from(failed_starts, since) - _count_from(failed_here, since)
        new_good = _count_from(self._good_starts, since) - sum(outcome.started >= since for outcome in good_here)
        rate = max(failed / (failed + good + _BENEFIT), new_failed / (new_failed + new_good + _BENEFIT))
        failures = [outcome for outcome in streak if outcome.failed]
        alike = good if self._one_submission or not failures else self._submitted_with(failures, good_here)
        # The streak could have been made to begin after any of the jobs that did well.
        chance = chance_of(len(failures), len(streak), failed, failed + alike) * (1 + len(good_here))
        return Comparison(streak, failed + good, rate, chance)

    def _failed_off(self, suspects: Set[str]) -> list[float]:
        if suspects is not self._suspects:
            failed = (outcome for outcome in self.outcomes if outcome.failed)
            self._failed_starts = [each.started for each in failed if suspects.isdisjoint(each.job.placement)]
            self._suspects = suspects
        return self._failed_starts

    def _submitted_with(self, failures: Collection[Outcome], good_here: list[Outcome]) -> int:
        """How many did well elsewhere, of those that were submitted together with these."""
        first = min(outcome.submitted for outcome in failures) - _TOGETHER_SECONDS
        last = max(outcome.submitted for outcome in failures) + _TOGETHER_SECONDS
        anywhere = bisect_right(self._good_submits, last) - bisect_left(self._good_submits, first)
        return anywhere - sum(first <= outcome.submitted <= last for outcome in good_here)


def _count_from(times: list[float], since: float) -> int:
    return len(times) - bisect_left(times, since)
