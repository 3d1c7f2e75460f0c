"""What can be known of a job that had started, and was put back in the queue."""

from datetime import timedelta

from schedwatch.model.observation import Job, Observation
from schedwatch.model.order import JobStatus, Requeue

# A scheduler's pause is about two minutes, and a site can lengthen it. A later start is one that somebody chose.
_LONGEST_PAUSE = timedelta(minutes=6)


def is_paused_after_requeue(job: Job) -> bool:
    """Whether its later start is the scheduler's own doing. A requeue counts as a new submission."""
    if not (job.restarts and job.reason and job.reason.code == "deferred" and job.eligible_at and job.submitted_at):
        return False
    return job.eligible_at - job.submitted_at <= _LONGEST_PAUSE


def requeue_of(job: Job, observation: Observation) -> Requeue | None:
    """None unless it waits to run again."""
    if job.state != "pending" or not (job.restarts or job.preempted_at):
        return None
    return Requeue(
        times=job.restarts or 1,
        at=job.preempted_at or job.submitted_at,
        last_run=JobStatus(state="preempted", user=job.user) if job.preempted_at else _last_run(job, observation),
        paused_until=job.eligible_at if is_paused_after_requeue(job) else None,
    )


def _last_run(job: Job, observation: Observation) -> JobStatus | None:
    """A watcher has it only if a poll fell between the end of that run and the requeue."""
    runs = (run for run in observation.earlier_exits.values() if run.id == job.id and run.restarts == job.restarts - 1)
    return next(map(JobStatus.of, runs), None)
