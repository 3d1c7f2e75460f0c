"""The controller's figures about itself, from sdiag or slurmrestd."""

import re

import msgspec

from schedwatch.model.records import Amount
from schedwatch.schedulers.records import Refusals, checked
from schedwatch.schedulers.slurm.wire import Number, Wire, value_of

_DIAGNOSTICS = {
    "now": r"^sdiag output at .*\((\d+)\)",
    "last_backfill": r"^\tLast cycle when: .*\((\d+)\)",
    "jobs_pending": r"^Jobs pending: +(\d+)",
    "jobs_running": r"^Jobs running: +(\d+)",
    "server_threads": r"^Server thread count: +(\d+)",
    "agent_queue": r"^Agent queue size: +(\d+)",
    "accounting_queue": r"^DBD Agent queue size: +(\d+)",
    "cycle_last_microseconds": r"^Main schedule.*\n\s*Last cycle: +(\d+)",
    "cycle_mean_microseconds": r"^Main schedule.*(?:\n\t.*)*?\n\tMean cycle: +(\d+)",
    "backfill_last_microseconds": r"^Backfilling stats.*(?:\n\t.*)*?\n\tLast cycle: +(\d+)",
    "backfill_mean_microseconds": r"^Backfilling stats.*(?:\n\t.*)*?\n\tMean cycle: +(\d+)",
}


class Statistics(Wire):
    now: Number = msgspec.field(name="req_time", default=None)
    last_backfill: Number = msgspec.field(name="bf_when_last_cycle", default=None)
    jobs_pending: int | None = None
    jobs_running: int | None = None
    server_threads: int | None = msgspec.field(name="server_thread_count", default=None)
    agent_queue: int | None = msgspec.field(name="agent_queue_size", default=None)
    accounting_queue: int | None = msgspec.field(name="dbd_agent_queue_size", default=None)
    cycle_last_microseconds: int | None = msgspec.field(name="schedule_cycle_last", default=None)
    cycle_mean_microseconds: int | None = msgspec.field(name="schedule_cycle_mean", default=None)
    backfill_last_microseconds: int | None = msgspec.field(name="bf_cycle_last", default=None)
    backfill_mean_microseconds: int | None = msgspec.field(name="bf_cycle_mean", default=None)


def parse_diagnostics(text: str, refusals: Refusals) -> dict[str, Amount]:
    matches = {name: re.search(pattern, text, re.MULTILINE) for name, pattern in _DIAGNOSTICS.items()}
    return _figures({name: int(match[1]) for name, match in matches.items() if match})


def read_statistics(statistics: Statistics) -> dict[str, Amount]:
    given = msgspec.structs.asdict(statistics)
    return _figures({name: value for name, each in given.items() if (value := value_of(each)) is not None})


def _figures(given: dict[str, int]) -> dict[str, Amount]:
    now, last_backfill = given.pop("now", 0), given.pop("last_backfill", 0)
    if now and last_backfill:
        given["backfill_age_seconds"] = max(0, now - last_backfill)
    return {name: checked(value, name) for name, value in given.items()}
