"""When a question about jobs is worth a poll of its own, though an observation is at hand."""

import re
from collections.abc import Container, Sequence

from schedwatch.model.observation import Job, Observation
from schedwatch.query.cluster import Cluster
from schedwatch.query.job_ids import TypedId

# Mistyped ids must not poll a whole fleet.
MOST_POLLED = 3
_BY_FIGURES = ("limit_user", "limit_global", "license")


def lacks_details(job: Job, observation: Observation) -> bool:
    """Whether a poll about this job would read more of it, or newer figures than a watcher keeps."""
    if job.state != "pending":
        return False
    if job.reason and job.reason.code in _BY_FIGURES and (observation.limits or observation.licenses):
        return True
    factors, behind_others = observation.priority_factors, job.reason is not None and job.reason.code == "priority"
    return bool(job.needs.unread or (behind_others and factors and factors.keys().isdisjoint((job.id, job.array))))


def likeliest_for(missing: Sequence[TypedId], clusters: Sequence[Cluster], names: Container[str]) -> Sequence[Cluster]:
    """The few on which to look for jobs that none lists. A new job's number is a little above the highest listed."""
    possible = [cluster for cluster in clusters if any(each.may_be_on(cluster.name, names) for each in missing)]

    def distance(cluster: Cluster) -> tuple[bool, bool, int]:
        highest = max((_number(job.alias or job.id) for job in cluster.observation.jobs.values()), default=0)
        gaps = ((each.cluster != cluster.name, _number(each.id) - highest) for each in missing)
        return min((elsewhere, gap <= 0, abs(gap)) for elsewhere, gap in gaps)

    return sorted(possible, key=distance)[:MOST_POLLED] if possible[MOST_POLLED:] else possible


def _number(job_id: str) -> int:
    digits = re.match(r"[0-9]{1,18}", job_id)
    return int(digits[0]) if digits else 0
