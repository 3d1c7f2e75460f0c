"""Checks the scheduler's word against the cluster's state, and names why a job waits."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import msgspec

from schedwatch.analysis import explain
from schedwatch.analysis.fit import Fit
from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.node_index import NodeIndex, NodeSet
from schedwatch.analysis.pools import Pools
from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Cause, ReasonCode
from schedwatch.model.settings import SnapshotSettings

# A lone node out of hundreds is not why a queue is full.
BLAMED_SHARE = 0.1

# Nothing in the model can check these, so the scheduler is believed.
_BELIEVED: dict[ReasonCode | None, Cause] = {
    "bad_resreq": "bad_request",
    "match_fail": "bad_request",
    "limit_global": "quota",
    "limit_host": "quota",
    "limit_user": "quota",
    "license": "license",
    "time_window": "time_window",
    "reservation": "reserved",
    "held": "chosen",
    "dependency": "chosen",
    "deferred": "chosen",
    "throttled": "chosen",
}
_CLOSED_CODES = ("queue_closed", "queue_draining")
_REFUSED_CODES = ("bad_resreq", "match_fail")
# These all say no more than "not yet", so they are diagnosed alike.
_WAITS_FOR_RESOURCES = (None, "no_resource", "priority")
_NEVER = datetime.max.replace(tzinfo=UTC)
_shape_key = msgspec.msgpack.Encoder().encode


@dataclass(slots=True)
class Diagnosis:
    """Why a job waits, and the nodes that are to blame."""

    cause: Cause
    # Most diagnoses are only counted, so the words are made on demand.
    words: Callable[[], str]
    proven: bool = False
    blamed: NodeSet = 0

    def why(self, job: Job) -> str:
        """Where the cluster shows no cause, the scheduler's word is all that there is."""
        return f"{self.words()} {explain.scheduler_says(job)}" if self.cause == "cannot_tell" else self.words()


def _rank(job: Job) -> tuple[int, datetime]:
    return -job.priority, job.submitted_at or _NEVER


def _code(job: Job) -> ReasonCode | None:
    return job.reason.code if job.reason else None


class Diagnoser:
    """Diagnoses each distinct request shape once."""

    def __init__(
        self, observation: Observation, settings: SnapshotSettings, pools: Pools, job_index: JobIndex, sees_all: bool
    ) -> None:
        self._observation, self._settings, self._pools, self._job_index = observation, settings, pools, job_index
        self._sees_all = sees_all
        self._shapes: dict[bytes, tuple[Fit, Diagnosis | None]] = {}
        self._startable: dict[tuple[Fit, NodeSet, bool], Diagnosis] = {}

    @cached_property
    def node_index(self) -> NodeIndex:
        return NodeIndex(self._pools)

    def diagnose(self, job: Job) -> Diagnosis:
        fit, diagnosis = self._shape(job)
        if diagnosis:
            return diagnosis
        # It fits now. Whether that is a fault depends on its place in the line.
        kept = 0
        for rank, other in self._blockers:
            if rank <= _rank(job) or other.job.queue != job.queue:
                kept |= other.suitable
        has_plan = job.planned_at is not None and job.planned_at > self._observation.at
        key = (fit, kept, has_plan)
        if key not in self._startable:
            self._startable[key] = self._why_not_started(fit, kept, has_plan)
        return self._startable[key]

    def not_considered(self, job: Job) -> list[str]:
        observation, fit = self._observation, self._shape(job)[0]
        return [
            *([job.needs.unmodelled] if job.needs.unmodelled else []),
            *(f"{name}, which no node reports" for name in sorted(job.request.keys() - fit.request.keys())),
            *(["reservations"] if observation.reservations is None else []),
            *([] if self._sees_all else ["jobs that cannot be seen"]),
            *observation.unseen_rules,
        ]

    def _shape(self, job: Job) -> tuple[Fit, Diagnosis | None]:
        code = job.reason.code if job.reason else None
        # Time limits vary widely, and matter only against a reservation or a queue's limit.
        limit = job.time_limit_seconds if self._observation.reservations or code in _REFUSED_CODES else 0
        said = None if code in _WAITS_FOR_RESOURCES else job.reason
        key = _shape_key((job.queue, job.other_queues, job.request, job.needs, said, limit))
        if key not in self._shapes:
            serving = [queue for queue in job.queues if not self._is_closed(queue, job)]
            fit = Fit(job, serving or list(job.queues), self.node_index, self._observation)
            self._shapes[key] = fit, self._obstacle(fit, closed=not serving)
        return self._shapes[key]

    def _is_closed(self, name: str, job: Job) -> bool:
        queue = self._observation.queues.get(name)
        said_closed = _code(job) in _CLOSED_CODES
        if queue is None or queue.state == "unknown":
            return said_closed and not job.other_queues
        # A draining queue may still start what it already holds.
        return queue.state == "closed" or (queue.state == "draining" and said_closed)

    def _obstacle(self, fit: Fit, *, closed: bool) -> Diagnosis | None:
        """None if nothing that can be seen is in the way."""
        job, node_index, code = fit.job, self.node_index, _code(fit.job)
        if _BELIEVED.get(code) == "chosen":
            return Diagnosis("chosen", lambda: explain.scheduler_says(job))
        if never := self._never_fits(fit):
            return never
        in_maintenance = fit.in_queue and not fit.in_queue & ~(node_index.maintenance | node_index.unhealthy)
        if (job.reason and job.reason.maintenance) or (in_maintenance and fit.in_queue & node_index.maintenance):
            return Diagnosis("maintenance", explain.behind_maintenance)
        if closed and code != "bad_resreq":
            return Diagnosis("queue_closed", lambda: explain.queue_closed(job))
        if not fit.in_queue and self._observation.nodes_complete and code != "bad_resreq":
            return Diagnosis("no_nodes", explain.no_nodes)
        out = fit.suitable & node_index.unhealthy
        could_be_nodes = (code == "match_fail" or code not in _BELIEVED) and not job.needs.reservation
        if could_be_nodes and out and fit.enough(fit.suitable) and not fit.enough(fit.suitable & ~out):
            return self._blame(fit, out)
        if code in _BELIEVED:
            return Diagnosis(_BELIEVED[code], lambda: explain.scheduler_says(job))
        if job.needs.reservation:
            return Diagnosis("reserved", lambda: explain.own_reservation(job))
        if not fit.request or not fit.enough(fit.suitable):
            return Diagnosis("cannot_tell", lambda: explain.cannot_place(fit))
        return None if fit.enough(fit.usable) else self._why_not_enough_free(fit)

    def _never_fits(self, fit: Fit) -> Diagnosis | None:
        job = fit.job
        if not fit.in_queue:
            return None
        if not fit.enough(fit.candidates):
            return Diagnosis("never_fits", lambda: explain.too_few_nodes(fit))
        refused = _code(job) in _REFUSED_CODES
        if shortage := fit.shortage(strict=refused):
            return Diagnosis("never_fits", lambda: explain.too_large(shortage))
        queue = self._observation.queues.get(job.queue)
        # A QOS can lift a queue's limits, so they count only if the scheduler has refused the job.
        if refused and queue and (passed := explain.over_queue_limit(job, queue)):
            return Diagnosis("never_fits", lambda: passed)
        return None

    def _why_not_enough_free(self, fit: Fit) -> Diagnosis:
        node_index, usable = self.node_index, fit.usable
        out = fit.suitable & node_index.unhealthy
        free = fit.with_enough_free & node_index.up
        for_maintenance = fit.suitable & (node_index.maintenance | fit.booked_for_maintenance) & ~out
        unreserved = free & ~(node_index.reserved | fit.booked | for_maintenance)
        if fit.enough(unreserved):
            return Diagnosis("backfill", lambda: explain.kept_for_another(fit, unreserved & node_index.planned))
        if _is_material(for_maintenance, fit) and fit.enough(unreserved | for_maintenance):
            return Diagnosis("maintenance", explain.behind_maintenance)
        if fit.enough(free):
            return Diagnosis("reserved", lambda: explain.reserved(fit, free & ~usable))
        if _is_material(out, fit) and fit.enough(free | out):
            return self._blame(fit, out)
        asleep = fit.suitable & ~(node_index.up | node_index.unhealthy | node_index.maintenance)
        if asleep and fit.enough(free | asleep):
            return Diagnosis("cannot_tell", lambda: explain.not_running(fit, asleep))
        open_nodes = fit.suitable & node_index.up & ~node_index.reserved
        if fit.free_in_total(open_nodes):
            return Diagnosis("fragmented", lambda: explain.fragmented(fit, open_nodes))
        return Diagnosis("full", lambda: explain.full(fit, open_nodes))

    def _blame(self, fit: Fit, out: NodeSet) -> Diagnosis:
        blamed = out & fit.required or out
        return Diagnosis("nodes_unhealthy", lambda: explain.nodes_out(fit, blamed), blamed=blamed)

    @cached_property
    def _blockers(self) -> list[tuple[tuple[int, datetime], Fit]]:
        """Jobs that wait for room, for which a scheduler may keep nodes idle; the first of each kind."""
        first: dict[tuple[str, NodeSet], tuple[tuple[int, datetime], Fit]] = {}
        for job in self._job_index.pending:
            if _code(job) in _BELIEVED:
                continue
            fit, diagnosis = self._shape(job)
            if diagnosis and diagnosis.cause in ("full", "fragmented", "backfill", "reserved", "nodes_unhealthy"):
                key = (job.queue, fit.suitable)
                # A job that needs a failed node cannot be planned, and keeps nothing.
                if fit.enough(fit.suitable & ~self.node_index.unhealthy) and (
                    key not in first or _rank(job) < first[key][0]
                ):
                    first[key] = _rank(job), fit
        return list(first.values())

    @cached_property
    def _queues_found_full(self) -> set[str]:
        return {queue for job in self._job_index.pending if _code(job) == "no_resource" for queue in job.queues}

    def _why_not_started(self, fit: Fit, kept: NodeSet, has_plan: bool) -> Diagnosis:
        job, usable = fit.job, fit.usable
        if not fit.enough(usable & ~kept):
            return Diagnosis("backfill", lambda: explain.kept_for_another(fit, usable & kept))
        if has_plan:
            return Diagnosis("backfill", explain.planned)
        usable &= ~kept
        unexplained = _code(job) not in (*_WAITS_FOR_RESOURCES, *_CLOSED_CODES)
        if unexplained or not self._sees_all or job.needs.unmodelled or len(fit.request) < len(job.request):
            return Diagnosis("cannot_tell", lambda: explain.fits_in_doubt(fit, usable, self.not_considered(job)))
        # If the scheduler has looked for room and found none, a rule that we cannot see may be why.
        disputed = self._observation.unseen_rules and not self._queues_found_full.isdisjoint(job.queues)
        states = (self._observation.queues.get(name) for name in job.queues)
        proven = (
            self._observation.reservations is not None
            and not disputed
            and not self._observation.unwatched
            and _code(job) not in _CLOSED_CODES
            and any(queue and queue.state == "open" for queue in states)
            and fit.enough(usable & self.node_index.idle)
        )
        unchecked = [] if proven else self.not_considered(job)
        return Diagnosis("not_started", lambda: explain.not_started(fit, usable, unchecked), proven=proven)


def _is_material(missing: NodeSet, fit: Fit) -> bool:
    return missing.bit_count() >= BLAMED_SHARE * fit.suitable.bit_count()
