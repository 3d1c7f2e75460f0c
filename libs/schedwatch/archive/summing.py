"""Adds up a file of notes.

A poll stands until the next one. If that one came too late, or the poll saw nothing, the time between is blind.
"""

from collections.abc import Iterable
from datetime import datetime

from schedwatch.archive.notes import Note, filled
from schedwatch.archive.summary import IncidentSummary, Outage, Summary, add_to, add_waits
from schedwatch.model.hostlist import expand
from schedwatch.model.judged import Judged
from schedwatch.model.notice import Notice
from schedwatch.model.observation import OUT_OF_SERVICE
from schedwatch.model.tally import Tally, UnhealthyNodes
from schedwatch.model.times import EARLIEST, LATEST


def sum_up(
    notes: Iterable[Note], since: datetime = EARLIEST, until: datetime = LATEST, *, is_last: bool = False
) -> Summary | None:
    """Of what lies between these times, if anything does. No later poll has followed the `is_last` file's."""
    adder = _Adder(since, until)
    for note in notes:
        adder.add(note)
    return adder.finish(is_last)


class _Adder:
    def __init__(self, since: datetime, until: datetime) -> None:
        self._since, self._until = since, until
        self._summary = Summary(since=LATEST, until=EARLIEST)
        self._last: Judged | None = None
        self._tally = Tally()
        # By node, its outage. The seconds for which the present unhealthy nodes have yet to be counted.
        self._open: dict[str, Outage] = {}
        self._uncounted = 0.0

    def add(self, note: Note) -> None:
        summary = self._summary
        if judged := note.judged or note.carried:
            self._add_poll(judged, is_carried=not note.judged)
        elif (turnover := note.turnover) and self._includes(turnover.at):
            add_waits(summary.waits, turnover.waits)
        elif (notice := note.notice) and self._includes(notice.at):
            summary.incidents.setdefault(notice.incident, IncidentSummary()).add(_of_notice(notice))
        elif (event := note.delivery) and self._includes(event.at):
            sent = {event.receiver_name or event.receiver: {event.delivery.ordinal}}
            summary.incidents.setdefault(event.incident, IncidentSummary()).add(IncidentSummary(sent=sent))

    def finish(self, is_last: bool) -> Summary | None:
        if is_last:
            self._pass_time(self._until)
        self._count_unhealthy()
        summary = self._summary
        for outage in self._open.values():
            outage.since, outage.until = max(outage.since, summary.since), summary.until
        summary.outages = sorted((*summary.outages, *self._open.values()), key=lambda each: each.since)
        return summary if summary.since <= summary.until else None

    def _includes(self, at: datetime) -> bool:
        if included := self._since <= at <= self._until:
            self._summary.since, self._summary.until = min(self._summary.since, at), max(self._summary.until, at)
        return included

    def _add_poll(self, judged: Judged, *, is_carried: bool) -> None:
        self._pass_time(judged.at)
        if judged.at > self._until:
            self._last = None
            return
        is_new = not is_carried and self._includes(judged.at)
        if judged.tally.unhealthy is not None:
            self._count_unhealthy()
            self._change_outages(judged.tally.unhealthy, judged.at, is_new=is_new)
        self._last, self._tally = judged, filled(judged.tally, self._tally)

    def _pass_time(self, to: datetime) -> None:
        last, tally, summary = self._last, self._tally, self._summary
        if not last or last.extent == "none" or (to - last.at).total_seconds() > tally.fresh_seconds:
            return
        start, end = max(last.at, self._since), min(to, self._until)
        if (seconds := (end - start).total_seconds()) > 0:
            summary.since, summary.until = min(summary.since, start), max(summary.until, end)
            summary.seen_seconds += seconds
            summary.partly_seen_seconds += seconds * (last.extent == "partial")
            self._uncounted += seconds
            if tally.waiting and (counted := sum(tally.waiting.values())):
                add_to(summary.waiting, tally.waiting, seconds * tally.waiting_tasks / counted)
            add_to(summary.idle, tally.idle, seconds)

    def _count_unhealthy(self) -> None:
        seconds, self._uncounted = self._uncounted, 0
        for group in self._tally.unhealthy or () if seconds else ():
            names, reason = expand(group.nodes), group.reason or f"({group.state})"
            if group.lost_gpus:
                add_to(self._summary.lost_gpus, {reason: group.lost_gpus * len(names)}, seconds)
            if group.state in OUT_OF_SERVICE:
                add_to(self._summary.lost_nodes, {reason: len(names)}, seconds)
                for name in names:
                    self._open[name].seconds_out += seconds

    def _change_outages(self, groups: Iterable[UnhealthyNodes], at: datetime, *, is_new: bool) -> None:
        earlier, self._open = self._open, {}
        began = is_new and self._tally.unhealthy is not None
        for group in groups:
            for name in expand(group.nodes):
                outage = earlier.pop(name, None) or Outage(
                    node=name, since=at, until=at, began=began, state=group.state
                )
                outage.lost_jobs = max(outage.lost_jobs, group.lost_jobs)
                if group.reason not in outage.reasons:
                    outage.add_reasons([group.reason])
                self._open[name] = outage
        for outage in earlier.values() if is_new else ():
            outage.since, outage.until, outage.ended = max(outage.since, self._summary.since), at, True
            self._summary.outages.append(outage)


def _of_notice(notice: Notice) -> IncidentSummary:
    return IncidentSummary(
        scenario=notice.scenario,
        scope=notice.scope,
        severity=notice.severity,
        summary=notice.summary,
        opened_at=notice.opened_at,
        resolved_at=notice.at if notice.kind == "resolved" else None,
        notices={notice.ordinal},
    )
