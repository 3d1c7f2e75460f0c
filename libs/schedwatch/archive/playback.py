"""A stretch of the history, as one recording of its clusters."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import takewhile

from schedwatch.archive.history import ClusterHistory, damage_in
from schedwatch.archive.polls import Place
from schedwatch.feed import Checkpoint
from schedwatch.replay import RecordedLine, Rules, Target

_TICK = timedelta(microseconds=1)
_MILLISECOND = timedelta(milliseconds=1)


class Playback:
    """Its lines are numbered from 1, in the order of their times."""

    def __init__(
        self,
        clusters: list[ClusterHistory],
        since: datetime,
        until: datetime,
        rules_of: Callable[[str], Rules],
        complain: Callable[[str], None],
    ) -> None:
        self._clusters = [each for each in clusters if each.polls.entries]
        self._until, self._rules_of, self._complain = until, rules_of, complain
        self._firsts = {each.name: each.polls.first_from(since) for each in self._clusters}
        self.kept_since = min((each.polls.entries[0].start for each in self._clusters), default=None)
        times = (each.polls.time_after(self._firsts[each.name].back()) for each in self._clusters)
        # The time of its first line, if it has any.
        self.begins = min((at for at in times if at and at <= until), default=None)
        self._since = max(since, self.kept_since or since)
        self.damaged, self.share_read = False, 0.0
        if not self.begins:
            # No line will be read, and damage may be why.
            for each in self._clusters:
                if (segment := each.polls.segment(self._firsts[each.name].segment)).damaged:
                    self._note_damage(damage_in(segment.entry))

    def __str__(self) -> str:
        return "the history"

    def lines_afresh(self) -> Iterator[RecordedLine]:
        """To be judged with nothing known of the time before."""
        return self._merged([(each, self._firsts[each.name], None) for each in self._clusters])

    def lines(self) -> Iterator[RecordedLine]:
        return self._lines_by(self._since) or self.lines_afresh()

    def lines_before(self, target: Target) -> Iterator[RecordedLine] | None:
        return self._lines_by(min(max(target.at or self._time_of(target.number), self._since), self._until))

    def _note_damage(self, problem: str) -> None:
        self.damaged = True
        self._complain(problem)

    def _time_of(self, number: int) -> datetime:
        """Just before that line's."""

        def lines_by(milliseconds: int) -> int:
            at = self._since + milliseconds * _MILLISECOND
            return self._count({each.name: each.polls.first_from(at) for each in self._clusters})

        span = range((self._until - self._since) // _MILLISECOND)
        return self._since + (bisect_left(span, number, key=lines_by) - 1) * _MILLISECOND

    def _count(self, places: dict[str, Place]) -> int:
        """Of the lines before these."""
        series = {each.name: each.polls for each in self._clusters}
        return sum(
            series[name].number(place) - series[name].number(self._firsts[name]) for name, place in places.items()
        )

    def _lines_by(self, at: datetime) -> Iterator[RecordedLine] | None:
        """Each cluster begins one poll before its last by then, with the incidents that it really had."""
        starts = []
        for each in self._clusters:
            last = each.polls.locate(at)
            place = last and each.polls.before(last)
            judged, _ = each.judged_by(each.polls.time(place) - _TICK) if place else (None, False)
            if judged and judged.rules != self._rules_of(each.name).digest:
                return None
            if not judged and place and each.polls.before(place):
                return None
            starts.append((each, place or Place(0, 0), Checkpoint(judged.rules, judged.record) if judged else None))
        return self._merged(starts)

    def _merged(self, starts: list[tuple[ClusterHistory, Place, Checkpoint | None]]) -> Iterator[RecordedLine]:
        # Until every cluster has joined, the lines of some are missing.
        joined_at = max((each.polls.time(place) for each, place, checkpoint in starts if checkpoint), default=None)
        lines = heapq.merge(*(self._of_cluster(*start) for start in starts), key=lambda line: line.observation.at)
        first = self._count({each.name: place for each, place, _ in starts}) + 1
        for number, line in enumerate(takewhile(lambda line: line.observation.at <= self._until, lines), first):
            at = line.observation.at
            self.share_read = (at - self._since) / (self._until - self._since + _TICK)
            yield replace(line, number=number, lead_in=at < self._since or bool(joined_at and at <= joined_at))

    def _of_cluster(
        self, cluster: ClusterHistory, place: Place, checkpoint: Checkpoint | None
    ) -> Iterator[RecordedLine]:
        good = cluster.polls.last_good(place) if checkpoint else None
        for observation in cluster.polls.from_place(place, self._note_damage):
            yield RecordedLine(0, observation, checkpoint=checkpoint, good=good)
            checkpoint = good = None
