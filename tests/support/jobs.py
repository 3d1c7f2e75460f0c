"""Jobs by hand, for what needs no nodes."""

from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Reason
from tests.support.world import START


def job(job_id, state="pending", reason=None, **fields):
    defaults = {"queue": "batch", "user": "ada", "array": job_id.partition("_")[0] if "_" in job_id else ""}
    return Job(id=job_id, state=state, reason=Reason(reason) if reason else None, **defaults | fields)


def observed(*jobs, **fields):
    return Observation(cluster="alpha", at=START, jobs={each.id: each for each in jobs}, **fields)
