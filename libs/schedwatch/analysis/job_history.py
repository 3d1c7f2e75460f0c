"""What outlives a poll: each pending job's reason log, exits that the scheduler has forgotten, and nodes' history."""

from datetime import timedelta

from msgspec.structs import replace

from schedwatch.analysis.node_history import node_history
from schedwatch.analysis.visibility import unless_emptied
from schedwatch.model.observation import ENDED, Job, Observation, ReasonEntry
from schedwatch.model.reasons import Reason

MAX_LOG_ENTRIES = 8

ReasonLog = tuple[ReasonEntry, ...]


def with_job_history(previous: Observation | None, current: Observation, exit_window: timedelta) -> Observation:
    """`previous` is the last good observation. A recorded observation already has its reason logs."""
    previous = previous or Observation(cluster=current.cluster, at=current.at)
    if current.error or (current := unless_emptied(previous, current)).error:
        return current
    exits = _earlier_exits(previous, current, exit_window)
    nodes = node_history(previous, current)
    if current.look:
        return replace(current, earlier_exits=exits, node_history=nodes | current.node_history)
    logs = _reason_logs(previous, current)
    return replace(current, look=previous.look + 1, reason_logs=logs, earlier_exits=exits, node_history=nodes)


def _reason_logs(previous: Observation, current: Observation) -> dict[str, ReasonLog]:
    earlier, logs = previous.reason_logs, {}
    for job in current.jobs.values():
        if job.state != "pending":
            continue
        key = job.log_key if job.array else job.id
        # A task that leaves its array's record takes the log along.
        log = current.reason_logs.get(key) or earlier.get(key) or earlier.get(job.array, ())
        for entry in log:
            if entry.since_poll is not None and entry.reason == job.reason:
                break
        else:
            if key not in current.reason_logs:
                log = _with_new_reason(log, job.reason, previous, current)
        logs[key] = log
    return logs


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


def _earlier_exits(previous: Observation, current: Observation, window: timedelta) -> dict[str, Job]:
    known = previous.earlier_exits | current.earlier_exits
    # A recording already lists the exits of requeued jobs, which spares a pass over all the others.
    gone = [previous.jobs[key] for key in previous.jobs.keys() - current.jobs.keys()] if current.look else None
    for job in previous.jobs.values() if gone is None else gone:
        if job.state in ENDED and job.ended_at and not _still_listed(job, current):
            known[job.exit_key] = job
    oldest = current.at - window
    return {
        key: job
        for key, job in known.items()
        if job.ended_at and job.ended_at > oldest and not _still_listed(job, current)
    }


def _still_listed(ended: Job, current: Observation) -> bool:
    listed = current.jobs.get(ended.id)
    if listed is None or listed.state not in ENDED:
        return False
    # A scheduler may correct an end time afterwards.
    return listed.ended_at == ended.ended_at or (ended.started_at is not None and listed.started_at == ended.started_at)
