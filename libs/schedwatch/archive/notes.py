"""What is kept beside the polls: how each was judged, what it showed of jobs, and the notices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from schedwatch.archive.frames import Frames
from schedwatch.model.changes import compare
from schedwatch.model.codec import require_known
from schedwatch.model.delivery import DeliveryEvent
from schedwatch.model.hostlist import expand, fold
from schedwatch.model.judged import Judged
from schedwatch.model.notice import Notice
from schedwatch.model.observation import Observation
from schedwatch.model.tally import Tally, UnhealthyNodes

# A scheduler's clock is not ours, and may show a start a little late.
_START_SLACK = timedelta(minutes=5)


class Turnover(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The jobs that have started, or are no longer listed, since the last good poll."""

    at: datetime
    # By queue and by seconds waited, how many started.
    waits: dict[str, dict[int, int]] = {}
    # When they were last listed, and for each its id, alias and array, with tabs between.
    listed_at: datetime
    left: list[str] = []


class Note(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It has one of its last five fields."""

    version: int = 1
    # The last `judged` of the segment before, so that this one can be summed up alone.
    carried: Judged | None = None
    judged: Judged | None = None
    turnover: Turnover | None = None
    notice: Notice | None = None
    delivery: DeliveryEvent | None = None


_decode = msgspec.json.Decoder(Note).decode


def read_notes(frames: Frames) -> Iterator[Note]:
    for line in frames:
        try:
            note = _decode(line)
        except ValueError:
            frames.damaged = True
        else:
            require_known(note.version)
            yield note


def turnover(before: Observation, now: Observation) -> Turnover | None:
    changed, removed = compare(before.jobs, now.jobs)
    waits: dict[str, Counter[int]] = defaultdict(Counter)
    for job in changed.values():
        old, since = before.jobs.get(job.id), job.waiting_since
        # A job that is cancelled while it waits may be given a start time too.
        if job.state != "pending" and job.placement and job.started_at and since:
            is_new = old.state == "pending" or old.restarts < job.restarts if old else True
            if is_new and job.started_at > before.at - _START_SLACK:
                waits[job.queue][max(0, round((job.started_at - since).total_seconds()))] += job.tasks
    left = ["\t".join((job.id, job.alias, job.array)) for job in map(before.jobs.__getitem__, removed)]
    return Turnover(at=now.at, waits=dict(waits), listed_at=before.at, left=left) if waits or left else None


def filled(tally: Tally, last: Tally) -> Tally:
    """With the figures that it left out because they still stand."""
    return replace(
        tally,
        unhealthy=last.unhealthy if tally.unhealthy is None else tally.unhealthy,
        waiting=last.waiting if tally.waiting is None else tally.waiting,
    )


def without_repeats(tally: Tally, last: Tally) -> Tally:
    return replace(
        tally,
        unhealthy=None if tally.unhealthy == last.unhealthy else tally.unhealthy,
        waiting=None if tally.waiting == last.waiting else tally.waiting,
    )


def with_open_outages(tally: Tally, last: Tally) -> Tally:
    """A failed node that is rebooting, or whose state is unknown, has not recovered. It stays, as `unknown`."""
    still = {*expand(tally.unjudged)}.intersection(_names(last.unhealthy)) if tally.unjudged and last.unhealthy else ()
    unhealthy = (*(tally.unhealthy or ()), UnhealthyNodes(nodes=fold(still), state="unknown")) if still else None
    return replace(tally, unhealthy=unhealthy or tally.unhealthy, unjudged="")


def _names(groups: Iterable[UnhealthyNodes]) -> Iterator[str]:
    return (name for group in groups for name in expand(group.nodes))
