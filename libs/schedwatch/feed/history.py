"""Turns the accounting records of jobs into a feed, as if the cluster had been polled every minute."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, count, takewhile

import msgspec

from schedwatch.feed.format import Line, Patch, write_reason
from schedwatch.model.observation import ENDED, Job

_POLL = 60
# Time for the last incidents to resolve.
_TAIL = 3600


def _idle_offsets() -> Iterator[int]:
    """Timers need observations to run on, but few of them run long after the last event."""
    return chain(range(_POLL, 5400, _POLL), range(5400, 90_000, 600), count(90_000, 21_600))


def _stages(job: Job) -> Iterator[tuple[datetime, Patch | None]]:
    """Each change of the job, and when. None takes it out of sight."""
    whole: Patch = msgspec.to_builtins(job)
    reason = whole.pop("reason", None) and write_reason(job.reason)
    started = {key: value for key, value in whole.items() if key not in ("ended_at", "exit_code", "signal", "failure")}
    left_queue = job.started_at or job.ended_at
    if job.submitted_at and (left_queue is None or job.submitted_at < left_queue):
        waiting = {key: value for key, value in started.items() if key not in ("started_at", "placement")}
        yield job.submitted_at, waiting | {"state": "pending", "pending_reason": reason}
    if job.started_at and (job.ended_at is None or job.started_at < job.ended_at):
        yield job.started_at, started | {"state": "running"} if job.placement else None
    if job.ended_at and job.state in ENDED:
        yield job.ended_at, whole


def _next_poll(at: datetime) -> int:
    return -int(-at.timestamp() // _POLL) * _POLL


def history_lines(jobs: Iterable[tuple[str, Job]]) -> Iterator[bytes]:
    """Each job comes with its cluster, which may be empty."""
    polls: dict[str, dict[int, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for cluster, job in jobs:
        for poll_at in {_next_poll(at) for at in (job.submitted_at, job.started_at, job.ended_at) if at}:
            polls[cluster][poll_at].append(job)
    # By time across clusters, as a recording of a fleet would be.
    for _, line in heapq.merge(*(_cluster_lines(cluster, found) for cluster, found in polls.items())):
        yield line


def _cluster_lines(cluster: str, polls: dict[int, list[Job]]) -> Iterator[tuple[int, bytes]]:
    numbers = count()

    def encoded(poll_at: int, changes: dict[str, Patch | None]) -> tuple[int, bytes]:
        removed = [job_id for job_id, patch in changes.items() if patch is None]
        line = Line(
            at=datetime.fromtimestamp(poll_at, UTC),
            cluster=cluster,
            full=next(numbers) == 0,
            jobs=[patch for patch in changes.values() if patch],
            removed={"jobs": removed} if removed else {},
        )
        return poll_at, msgspec.json.encode(line) + b"\n"

    times = sorted(polls)
    for poll_at, following in zip(times, [*times[1:], times[-1] + _TAIL], strict=True):
        jobs = polls[poll_at]
        stages = [(at, job.id, patch) for job in jobs for at, patch in _stages(job) if _next_poll(at) == poll_at]
        changes: dict[str, Patch | None] = {}
        for _, job_id, patch in sorted(stages, key=lambda stage: stage[:2]):
            # A job that ends and is requeued within one poll needs two lines, or its exit would be lost.
            if (earlier := changes.get(job_id)) and earlier["state"] in ENDED:
                yield encoded(poll_at, changes)
                changes = {}
            changes[job_id] = patch
        yield encoded(poll_at, changes)
        for offset in takewhile((following - poll_at).__gt__, _idle_offsets()):
            yield encoded(poll_at + offset, {})
