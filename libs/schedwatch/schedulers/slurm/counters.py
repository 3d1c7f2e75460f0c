"""The controller's running totals, from sdiag or slurmrestd. They mean something only beside those of another poll."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Raw

from schedwatch.schedulers.records import decode_reply
from schedwatch.schedulers.slurm.wire import Number, Wire, value_of
from schedwatch.schedulers.spool import Body

_RECONFIGURE, _SUBMIT = "REQUEST_RECONFIGURE", "REQUEST_SUBMIT_BATCH_JOB"
_TOTALS = {
    "since": r"^Data since .*\((\d{1,18})\)",
    "cycles": r"^Main schedule.*(?:\n\t.*)*?\n\tTotal cycles: +(\d{1,18})",
    "accepted": r"^Jobs submitted: +(\d{1,18})",
    "completed": r"^Jobs completed: +(\d{1,18})",
}
_REQUESTS = re.compile(r"^\t(\S+) *\( *\d+\) count:(\d{1,18})", re.MULTILINE)


class Counters(NamedTuple):
    """They start again from 0 at midnight UTC, and with the controller."""

    since: int | None = None
    cycles: int | None = None
    accepted: int | None = None
    completed: int | None = None
    by_request: Counter[str] = Counter()
    # A site may have thousands of users, so these are read only on demand.
    by_user: Callable[[], Counter[str]] = Counter

    @property
    def submissions(self) -> int:
        return self.by_request[_SUBMIT]

    @property
    def configuration_mark(self) -> object:
        """Changes at `scontrol reconfigure`, which since 23.11 restarts the controller."""
        return self.since, self.by_request[_RECONFIGURE]


def parse_counters(text: str) -> Counters:
    head, _, requests = text.partition("statistics by message type")
    by_type, _, by_user = requests.partition("statistics by user")
    matches = (re.search(pattern, head, re.MULTILINE) for pattern in _TOTALS.values())
    since, cycles, accepted, completed = (int(match[1]) if match else None for match in matches)
    return Counters(since, cycles, accepted, completed, _parse_requests(by_type), partial(_parse_requests, by_user))


def _parse_requests(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, count in _REQUESTS.findall(text):
        counts[name] += int(count)
    return counts


class _Requests(Wire):
    message_type: str = ""
    user: str = ""
    count: int = 0


class _Totals(Wire):
    req_time_start: Number = None
    schedule_cycle_total: int | None = None
    jobs_submitted: int | None = None
    jobs_completed: int | None = None
    rpcs_by_message_type: Raw = Raw(b"[]")
    rpcs_by_user: Raw = Raw(b"[]")


class _Reply(Wire):
    statistics: _Totals


_decode_reply, _decode_requests = msgspec.json.Decoder(_Reply).decode, msgspec.json.Decoder(list[_Requests]).decode


def read_counters(body: Body) -> Counters:
    try:
        totals = decode_reply(_decode_reply, body).statistics
    except (ValueError, RecursionError):
        return Counters()
    return Counters(
        since=value_of(totals.req_time_start),
        cycles=totals.schedule_cycle_total,
        accepted=totals.jobs_submitted,
        completed=totals.jobs_completed,
        by_request=_read_requests(bytes(totals.rpcs_by_message_type)),
        by_user=partial(_read_requests, bytes(totals.rpcs_by_user)),
    )


def _read_requests(listed: bytes) -> Counter[str]:
    counts: Counter[str] = Counter()
    with suppress(ValueError, RecursionError):
        for each in _decode_requests(listed):
            counts[each.message_type or each.user] += min(each.count, 2**32)
    return counts
