"""Tells a Grp limit on a user's own association from one on an account. Slurm gives one reason for both."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from msgspec.structs import replace

from schedwatch.model.charge import least_charge
from schedwatch.model.limits import NODES, Limit
from schedwatch.model.observation import Job
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.slurm.jobs import Waiting


def at_own_limit(waiting: Waiting, jobs: Collection[Job], limits: Collection[Limit]) -> list[Job]:
    """The jobs that wait for their user's own limit, with their reason corrected to say so.

    Where an account could have given the reason too, it is the user's only if the figures show that.
    """
    held = {(user, account, raw) for user, account, _, raw in waiting.held_back if raw.startswith("AssocGrp")}
    users = {
        limit.user for limit in limits if held for raw in limit.reasons if (limit.user, limit.account, raw) in held
    }
    if not users:
        return []
    by_owner: dict[tuple[str, str], list[Limit]] = defaultdict(list)
    for limit in limits:
        for account in (limit.accounts or ("",)) if limit.account else ():
            by_owner[limit.user, account].append(limit)
    placed: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.user in users and job.state in ("running", "suspended"):
            placed[job.user, job.account].append(job)

    @cache
    def suspects(raw: str, user: str, account: str, qos: str, queue: str) -> tuple[list[tuple[Limit, float]], bool]:
        """The user's limits that give this reason, with what is left of each, and whether an account's may too."""
        named = [
            limit
            for whose in ((user, account), ("", account), ("", ""))
            for limit in by_owner.get(whose, ())
            if (raw in limit.reasons or not limit.reasons) and limit.holds_for(qos, queue)
        ]
        own = [(limit, _left(limit, placed[user, account])) for limit in named if limit.user and limit.reasons]
        return own, any(not limit.user for limit in named)

    corrected = []
    for job in waiting.with_code("limit_global"):
        if job.reason and job.user in users:
            own, contested = suspects(job.reason.raw, job.user, job.account, job.qos, job.queue)
            if own and (not contested or any(_exceeds(job, limit, left) for limit, left in own)):
                corrected.append(replace(job, reason=Reason("limit_user", job.reason.raw)))
    return corrected


def _left(limit: Limit, placed: Iterable[Job]) -> float:
    allowed = limit.allowed or 0
    if limit.measure != "held":
        return allowed - (limit.used or {}).get("", 0)
    counted = [job for job in placed if limit.counts(job.qos, job.queue)]
    if limit.resource == NODES:
        return allowed - len({node for job in counted for node in job.placement})
    return allowed - sum(map(least_charge(limit.resource, False), counted))


def _exceeds(job: Job, limit: Limit, left: float) -> bool:
    if limit.measure == "spent":
        return left <= 0
    return least_charge(limit.resource, limit.measure != "held")(job) > max(left, 0)
