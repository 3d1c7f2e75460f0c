"""For how long a job waited for which cause, worked out from the polls of that time.

To diagnose every poll of a long wait would take minutes. So polls are taken evenly at first, and then from between two
that differ, for as long as a budget lasts.
"""

from bisect import insort
from collections import Counter
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from schedwatch.analysis import Analysis, describe_cause
from schedwatch.archive import Polls
from schedwatch.model.job_finder import JobFinder
from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Cause
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.times import EARLIEST, LATEST
from schedwatch.model.words import Clock

# In records, of which each poll costs a few more than it has. That is about half a second.
_BUDGET, _COST_OF_A_POLL = 24_000, 150
# A longer time without a poll is a gap, even if nothing says how often polls came.
_LONGEST_POLL = timedelta(minutes=10)
_UNSEEN, _NEVER_WAITING = "The history has no good poll of that time.", "No poll showed it waiting."


class Stretch(Struct):
    """A part of a wait. Its cause is None if that was not seen."""

    since: datetime
    until: datetime
    cause: Cause | None
    why: str


class JobStory(Struct):
    """The wait of a job that has started or ended."""

    waited_seconds: int
    # Most first. What was not seen is left out.
    seconds_by_cause: dict[Cause, int]
    stretches: list[Stretch]
    # Not every poll was diagnosed, so a short stretch may be missing.
    estimated: bool
    # Set if the scheduler no longer lists it.
    last_listed_at: datetime | None


class _Span(NamedTuple):
    """The time for which one poll stood, or a gap. With no `why`, the poll did not show the job waiting."""

    since: datetime
    until: datetime
    cause: Cause | None = None
    why: str = ""


def story_of(polls: Polls, settings: SnapshotSettings, job: Job, last_listed_at: datetime | None) -> JobStory | None:
    begins, ends = job.submitted_at or job.eligible_at, job.started_at or job.ended_at or last_listed_at
    if not (begins and ends and begins < ends):
        return JobStory(0, {}, [], False, last_listed_at) if last_listed_at or (begins and ends) else None
    sampler = _Sampler(polls, settings, job, begins, ends)
    sampler.run()
    stretches, seconds = sampler.stretches(), Counter[Cause]()
    for each in stretches:
        if each.cause:
            seconds[each.cause] += round((each.until - each.since).total_seconds())
    waited, estimated = round((ends - begins).total_seconds()), bool(sampler.unknown())
    return JobStory(waited, dict(seconds.most_common()), stretches, estimated, last_listed_at)


class _Sampler:
    def __init__(self, polls: Polls, settings: SnapshotSettings, job: Job, begins: datetime, ends: datetime) -> None:
        self._polls, self._settings, self._job, self._begins, self._ends = polls, settings, job, begins, ends
        self._spans = [_Span(EARLIEST, begins), _Span(ends, LATEST)]
        self._budget, self._cost = _BUDGET, 0
        # When the scheduler changed its reason, which is the likeliest time for the cause to have changed.
        self._turns: set[datetime] = set()

    def run(self) -> None:
        self._look_at(self._begins)
        self._look_at(self._begins + (self._ends - self._begins) * 0.95)
        count = max(0, self._budget) // (2 * self._cost or _BUDGET)
        times = [self._begins + (self._ends - self._begins) * (place + 0.1) / count for place in range(count)]
        while self._budget >= self._cost and (unknown := self.unknown()):
            differing = [(one, other) for one, other in unknown if one.cause != other.cause and one.why and other.why]
            # In order, because to go back costs as much as to read the segment again.
            for at in times or [one.until + (other.since - one.until) / 2 for one, other in differing or unknown]:
                if self._budget >= self._cost:
                    self._look_at(at)
            times = []

    def unknown(self) -> list[tuple[_Span, _Span]]:
        return [(one, other) for one, other in pairwise(self._spans) if one.until < other.since]

    def stretches(self) -> list[Stretch]:
        if not (spans := [span for span in self._spans if span.why]):
            return [Stretch(self._begins, self._ends, None, _NEVER_WAITING)]
        edges = [self._begins, *(self._edge(*pair) for pair in pairwise(spans)), self._ends]
        stretches = []
        for cause, alike in groupby(range(len(spans)), lambda place: spans[place].cause):
            places = list(alike)
            stretches.append(Stretch(edges[places[0]], edges[places[-1] + 1], cause, spans[places[0]].why))
        return stretches

    def _edge(self, one: _Span, other: _Span) -> datetime:
        if one.cause is None or other.cause is None:
            return other.since if one.cause else one.until
        turns = (at for at in self._turns if one.until <= at <= other.since)
        return max(turns, default=one.until + (other.since - one.until) / 2)

    def _look_at(self, at: datetime) -> None:
        for one, other in self.unknown():
            if one.until <= at < other.since:
                span = self._span_at(at)
                span = span._replace(since=max(span.since, one.until), until=min(span.until, other.since))
                insort(self._spans, span, key=attrgetter("since"))

    def _span_at(self, at: datetime) -> _Span:
        polls = self._polls
        if not (place := polls.locate(at)):
            return _Span(EARLIEST, polls.entries[0].start if polls.entries else LATEST, None, _UNSEEN)
        since = polls.time(place) if place.line >= 0 else polls.entries[place.segment].start
        until = max(polls.time_after(place) or LATEST, at + timedelta(microseconds=1))
        if place.line < 0:
            return _Span(since, until, None, _UNSEEN)
        if since < self._begins:
            return _Span(since, until, None, _UNSEEN if min(until, self._ends) - self._begins > _LONGEST_POLL else "")
        observation = polls.observation(place)
        self._cost = len(observation.jobs) + len(observation.nodes) + _COST_OF_A_POLL
        self._budget -= self._cost
        if observation.error or (min(until, self._ends) - since).total_seconds() > observation.fresh_seconds:
            return _Span(since, until, None, _UNSEEN)
        if not (job := self._waiting_in(observation)):
            return _Span(since, until)
        self._turns.update(entry.first_at for entry in observation.reason_log(job) if entry.first_at)
        diagnosis = Analysis(observation, self._settings).diagnose(job)
        return _Span(since, until, diagnosis.cause, describe_cause(diagnosis, Clock(observation.at)))

    def _waiting_in(self, observation: Observation) -> Job | None:
        """A task may have been a part of its array's record."""
        finder = JobFinder(observation)
        found = finder.find(self._job.id) or finder.find(self._job.alias or self._job.array)
        return next((job for job in found if job.state == "pending"), None)
