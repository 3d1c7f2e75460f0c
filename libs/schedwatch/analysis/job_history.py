"""What outlives a poll: each pending job's reason log, exits that the scheduler has forgotten, and nodes' history."""

from collections.abc import Collection
from datetime import timedelta
from functools import cache
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.analysis.node_history import node_history
from schedwatch.analysis.visibility import unless_emptied
from schedwatch.model.changes import compare, revised
from schedwatch.model.observation import ENDED, Job, Observation, ReasonEntry
from schedwatch.model.reasons import Reason

MAX_LOG_ENTRIES = 8

ReasonLog = tuple[ReasonEntry, ...]


class _Touched(NamedTuple):
    """The jobs that have changed between two polls, as they were and as they are."""

    gone: Collection[Job]
    come: Collection[Job]


def with_job_history(previous: Observation | None, current: Observation, exit_window: timedelta) -> Observation:
    """`previous` is the last good observation. A recorded observation already has its reason logs."""
    previous = previous or Observation(cluster=current.cluster, at=current.at)
    if current.error or (current := unless_emptied(previous, current)).error:
        return current
    changed, removed = compare(previous.jobs, current.jobs)
    touched = _Touched([previous.jobs[key] for key in (*changed, *removed) if key in previous.jobs], changed.values())
    exits = _earlier_exits(previous, current, touched, exit_window)
    nodes = node_history(previous, current)
    if current.look:
        return replace(current, earlier_exits=exits, node_history=nodes | current.node_history)
    logs = _reason_logs(previous, current, touched)
    return replace(current, look=previous.look + 1, reason_logs=logs, earlier_exits=exits, node_history=nodes)


def _reason_logs(previous: Observation, current: Observation, touched: _Touched) -> dict[str, ReasonLog]:
    earlier, own, logs = previous.reason_logs, current.reason_logs, {}
    waiting = [job for job in touched.come if job.state == "pending"]
    left = {job.log_key for job in touched.gone if job.state == "pending"}
    # Only a pass shows whether another record of an array still has its log, or which logs a scheduler has changed.
    doubtful = left.intersection(job.array for job in touched.gone).difference(job.log_key for job in waiting)
    doubtful |= {*chain(*compare(earlier, own))} if own else set()
    if doubtful:
        waiting += [
            job
            for job in current.jobs.values()
            if (job.id in doubtful or job.array in doubtful) and job.state == "pending" and job.log_key in doubtful
        ]
    # Jobs that begin to wait for one reason share one log.
    first_log = cache(lambda reason: _with_new_reason((), reason, previous, current))
    for job in waiting:
        key = job.log_key if job.array else job.id
        # A task that leaves its array's record takes the log along.
        if not (log := own.get(key) or earlier.get(key) or earlier.get(job.array)):
            log = own[key] if key in own else first_log(job.reason)
        elif key not in own and not any(entry.since_poll is not None and entry.reason == job.reason for entry in log):
            log = _with_new_reason(log, job.reason, previous, current)
        logs[key] = log
    return revised(earlier, logs, left)


def _with_new_reason(log: ReasonLog, reason: Reason | None, previous: Observation, current: Observation) -> ReasonLog:
    poll_number = previous.look + 1
    entries = [entry.closed(previous) for entry in log]
    for position, entry in enumerate(entries):
        if entry.reason == reason:
            entries[position] = ReasonEntry(reason, entry.first_at, entry.count, poll_number)
            return tuple(entries)
    if len(entries) >= MAX_LOG_ENTRIES:
        entries.remove(min(entries, key=lambda entry: entry.last_at or current.at))
    return (*entries, ReasonEntry(reason, current.at, 0, poll_number))


def _earlier_exits(previous: Observation, current: Observation, touched: _Touched, window: timedelta) -> dict[str, Job]:
    earlier, oldest = previous.earlier_exits, current.at - window
    # A recording already lists the exits of requeued jobs.
    gone = [job for job in touched.gone if not (current.look and job.id in current.jobs)]
    new = current.earlier_exits | {job.exit_key: job for job in gone if job.state in ENDED}
    back = {job.id for job in touched.come if job.state in ENDED}
    doubtful = new | {key: job for key, job in earlier.items() if job.id in back or (job.ended_at or oldest) <= oldest}
    kept = {
        key: new.get(key, job)
        for key, job in doubtful.items()
        if job.ended_at and job.ended_at > oldest and not _still_listed(job, current)
    }
    return revised(earlier, kept, doubtful)


def _still_listed(ended: Job, current: Observation) -> bool:
    listed = current.jobs.get(ended.id)
    if listed is None or listed.state not in ENDED:
        return False
    # A scheduler may correct an end time afterwards.
    return listed.ended_at == ended.ended_at or (ended.started_at is not None and listed.started_at == ended.started_at)
