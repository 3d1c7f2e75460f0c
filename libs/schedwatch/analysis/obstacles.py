"""Checks the scheduler's word against the nodes, and names what is in a job's way."""

from enum import Enum

from schedwatch.analysis.placement.fit import Fit
from schedwatch.model.observation import Job, Policy, Queue
from schedwatch.model.reasons import Cause, ReasonCode

# A lone node out of hundreds is not why a queue is full.
BLAMED_SHARE = 0.1

# The nodes cannot show these, so the scheduler is believed.
BELIEVED: dict[ReasonCode | None, Cause] = {
    "bad_resreq": "bad_request",
    "match_fail": "bad_request",
    "limit_global": "quota",
    "limit_host": "quota",
    "limit_user": "quota",
    "license": "license",
    "time_window": "time_window",
    "reservation": "reserved",
    "system_hold": "system_hold",
    "admission": "admission",
    "setup": "setup",
    "held": "chosen",
    "dependency": "chosen",
    "deferred": "chosen",
    "throttled": "chosen",
}
CLOSED_CODES = ("queue_closed", "queue_draining")
REFUSED_CODES = ("bad_resreq", "match_fail")
_MAY_BE_NODES = ("match_fail", "admission")


class Obstacle(Enum):
    """With its cause. Of a job's several queues, the one whose obstacle comes first here decides."""

    NONE = 0, "not_started"
    # There is room, and then one of these.
    PASSED_OVER = 1, "backfill"
    PLANNED_LATER = 2, "backfill"
    UNREAD_RULE = 3, "cannot_tell"
    KEPT = 4, "backfill"
    BEHIND = 5, "backfill"
    # There may be room.
    UNCLEAR_REQUEST = 6, "cannot_tell"
    UNKNOWN_NODES = 7, "cannot_tell"
    # The nodes are busy, but the scheduler, which has not yet given a reason, may put it beside or in place of others.
    MAY_DISPLACE = 8, "cannot_tell"
    POWERED_OFF = 9, "powered_off"
    SCALE_UP = 10, "scale_up"
    UNHEALTHY = 11, "nodes_unhealthy"
    OWNED = 12, "full"
    FRAGMENTED = 13, "fragmented"
    FULL = 14, "full"
    RESERVED = 15, "reserved"
    OWN_RESERVATION = 16, "reserved"
    MAINTENANCE = 17, "maintenance"
    # A limit, a hold or the like, which has a cause of its own.
    RULE = 18, "cannot_tell"
    NOTHING_TO_JUDGE = 19, "cannot_tell"
    QUEUE_CLOSED = 20, "queue_closed"
    NO_NODES = 21, "no_nodes"
    OVER_QUEUE_LIMIT = 22, "never_fits"
    TOO_LARGE = 23, "never_fits"

    def __init__(self, order: int, cause: Cause) -> None:
        self.order, self.cause = order, cause


CROWDED = (Obstacle.FULL, Obstacle.FRAGMENTED)
# A scheduler may keep nodes idle for a job that waits for one of these.
BLOCKED = (*CROWDED, Obstacle.MAY_DISPLACE, Obstacle.OWNED, Obstacle.RESERVED, Obstacle.UNHEALTHY)


def code_of(job: Job) -> ReasonCode | None:
    return job.reason.code if job.reason else None


def find_obstacle(job: Job, fit: Fit, *, nodes_complete: bool) -> Obstacle:
    """Of the job it must read only what all the jobs of a batch have in common.

    What is free now is asked last, and only where it matters: the other answers last from poll to poll.
    """
    return (
        _in_its_queue(job, fit, nodes_complete=nodes_complete)
        or _in_unhealthy_nodes(job, fit)
        or _in_its_reason(job, fit)
        or _in_free_room(job, fit)
    )


def _in_its_queue(job: Job, fit: Fit, *, nodes_complete: bool) -> Obstacle | None:
    """Its queue could not start it even if nothing ran."""
    candidates, code = fit.candidates, code_of(job)
    too_large = candidates.has_nodes and not fit.fits("ever") and not fit.fits("open")
    if too_large and not _may_get_nodes(job, fit):
        return Obstacle.TOO_LARGE
    # An administrator can exempt one job, so the limit is blamed only if the scheduler may mean it, or all else fails.
    if (code in REFUSED_CODES and is_over_limit(job, candidates.queue)) or (
        job.other_queues and _surely_over(job, fit)
    ):
        return Obstacle.OVER_QUEUE_LIMIT
    if (job.reason and job.reason.maintenance) or candidates.all_in_maintenance:
        return Obstacle.MAINTENANCE
    if code != "bad_resreq" and _is_closed(job, candidates.queue):
        return Obstacle.QUEUE_CLOSED
    if _may_get_nodes(job, fit) and (too_large or not candidates.has_nodes):
        return Obstacle.RULE if code in BELIEVED and code != "match_fail" else Obstacle.SCALE_UP
    return Obstacle.NO_NODES if code != "bad_resreq" and nodes_complete and not candidates.has_nodes else None


def _in_unhealthy_nodes(job: Job, fit: Fit) -> Obstacle | None:
    """The healthy nodes could never hold it, and its reason does not rule that out as the cause."""
    code, columns = code_of(job), fit.candidates.columns
    # A reader that finds a request too large for the nodes does not know what they once had.
    lost = code == "bad_resreq" and job.reason and job.reason.inferred and columns.short_of & fit.size.keys()
    could_be_nodes = (code in _MAY_BE_NODES or code not in BELIEVED or lost) and not _awaits_reservation(job, fit)
    return Obstacle.UNHEALTHY if could_be_nodes and fit.fits("healthy") is False and not fit.fits("open") else None


def _in_its_reason(job: Job, fit: Fit) -> Obstacle | None:
    """The scheduler names something that the nodes cannot show."""
    code, needs = code_of(job), job.needs
    if (_awaits_reservation(job, fit) and code not in BELIEVED) or (needs.reservation and code == "reservation"):
        return Obstacle.OWN_RESERVATION
    if code == "priority" and fit.candidates.queue.strict_order:
        return Obstacle.BEHIND
    # Quotas that add up to the whole cluster are used up whenever it is full. More quota would then not help.
    if code == "limit_global" and needs.flavors and not _may_get_nodes(job, fit) and not fit.fits("open"):
        return obstacle if (obstacle := _why_no_room(fit)) in CROWDED else Obstacle.RULE
    return Obstacle.RULE if code in BELIEVED and not (code == "match_fail" and needs.between_jobs) else None


def _in_free_room(job: Job, fit: Fit) -> Obstacle:
    if not fit.size or not fit.candidates.has_nodes:
        return Obstacle.NOTHING_TO_JUDGE
    if not fit.fits("open"):
        return _why_no_room(fit)
    return Obstacle.OVER_QUEUE_LIMIT if _surely_over(job, fit) else Obstacle.NONE


def _may_get_nodes(job: Job, fit: Fit) -> bool:
    return bool(fit.candidates.queue.grown_by) and not job.needs.required_nodes


def _awaits_reservation(job: Job, fit: Fit) -> bool:
    return bool(job.needs.reservation) and not fit.candidates.own_reservation


def _surely_over(job: Job, fit: Fit) -> bool:
    return is_over_limit(job, fit.candidates.queue) and not may_be_exempt(job, fit.candidates.columns.policy)


def _why_no_room(fit: Fit) -> Obstacle:
    if fit.fits("with_asleep"):
        return Obstacle.POWERED_OFF
    if fit.share_of_suitable("maintenance") >= BLAMED_SHARE and fit.fits("with_maintenance"):
        return Obstacle.MAINTENANCE
    if fit.fits("with_reserved") or fit.fits("unreserved") is False:
        return Obstacle.RESERVED
    if fit.share_of_suitable("unhealthy") >= BLAMED_SHARE and fit.fits("with_unhealthy"):
        return Obstacle.UNHEALTHY
    if fit.fits("with_unknown"):
        return Obstacle.UNKNOWN_NODES
    if fit.fits("with_owned"):
        return Obstacle.OWNED
    return Obstacle.FRAGMENTED if fit.is_free_in_total() else Obstacle.FULL


def _is_closed(job: Job, queue: Queue) -> bool:
    if job.needs.closed_queue:
        return True
    said_closed = code_of(job) in CLOSED_CODES
    if queue.state == "unknown":
        return said_closed and not job.other_queues
    # A draining queue may still start what it already holds.
    return queue.state == "closed" or (queue.state == "draining" and said_closed)


def is_over_limit(job: Job, queue: Queue) -> bool:
    needs, seconds = job.needs, job.needs.min_seconds or job.time_limit_seconds or 0
    # A most that is the number of its ranks may be the scheduler's own.
    nodes = needs.max_nodes if needs.max_nodes and needs.max_nodes != needs.ranks else needs.nodes
    return (
        (queue.max_nodes is not None and nodes > queue.max_nodes)
        or (queue.max_seconds is not None and seconds > queue.max_seconds)
        or needs.nodes < queue.min_nodes
    )


def may_be_exempt(job: Job, policy: Policy) -> bool:
    """From its queue's limits, by its QOS."""
    return bool(job.qos) and (policy.exempt_qos is None or job.qos in policy.exempt_qos)
