"""Why a job waits: what the scheduler says (a reason), and what the cluster shows (a cause)."""

from typing import Literal

from msgspec import Struct

from schedwatch.model.severity import Severity

ReasonCode = Literal[
    "bad_resreq",
    "no_resource",
    "match_fail",
    "limit_global",
    "limit_host",
    "queue_closed",
    "queue_draining",
    "time_window",
    "host_unavail",
    "priority",
    "license",
    "reservation",
    "admission",
    "setup",
    "limit_user",
    "held",
    "system_hold",
    "dependency",
    "deferred",
    "throttled",
    "unknown",
]

SENTENCES: dict[ReasonCode, str] = {
    "bad_resreq": "its request is invalid or can never be met",
    "no_resource": "there is not enough free capacity",
    "match_fail": "no node meets its selection condition",
    "limit_global": "a cluster, queue or group quota is used up",
    "limit_host": "a per-node quota is used up",
    "queue_closed": "its queue is closed",
    "queue_draining": "its queue is draining",
    "time_window": "its queue's dispatch window is shut",
    "host_unavail": "a node it needs is unavailable",
    "priority": "others are ahead of it",
    "license": "a licence is in use",
    "reservation": "of a reservation",
    "admission": "it has not been admitted",
    "setup": "it has a node, and has not started there",
    "limit_user": "its owner's own quota is used up",
    "held": "someone holds it",
    "system_hold": "it was put on hold after it failed to start",
    "dependency": "it depends on another job",
    "deferred": "it asked to start later",
    "throttled": "its array limits itself",
    "unknown": "of something that schedwatch does not know",
}

# Waits that someone chose. They are listed, and never stall by default.
EXPECTED_CODES: frozenset[ReasonCode] = frozenset({"limit_user", "held", "dependency", "deferred", "throttled"})


class Reason(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why a job waits: our code for it, and the scheduler's own words."""

    code: ReasonCode
    raw: str = ""
    inferred: bool = False
    maintenance: bool = False
    # What an inference rests on.
    detail: str = ""
    # The nodes that it calls unavailable, or on which the job failed to start.
    nodes: str = ""

    def describe(self) -> str:
        notes = [f'"{self.raw}"'] if self.raw and self.raw != self.code else []
        if self.inferred:
            notes.append(f"inferred: {self.detail}" if self.detail else "inferred")
        elif self.detail:
            notes.append(self.detail)
        sentence = "of maintenance" if self.maintenance else SENTENCES[self.code]
        return f"{sentence} ({', '.join(notes)})" if notes else sentence


Cause = Literal[
    "not_started",
    "nodes_unhealthy",
    "no_nodes",
    "queue_closed",
    "system_hold",
    "never_fits",
    "bad_request",
    "fragmented",
    "full",
    "backfill",
    "reserved",
    "quota",
    "license",
    "time_window",
    "powered_off",
    "scale_up",
    "admission",
    "setup",
    "cannot_tell",
    "maintenance",
    "requeued",
    "chosen",
]

# To follow a number of jobs.
CAUSE_WORDS: dict[Cause, str] = {
    "not_started": "with room, and not being started",
    "nodes_unhealthy": "waiting for unhealthy nodes",
    "no_nodes": "in a queue with no nodes",
    "queue_closed": "in a closed queue",
    "system_hold": "held after failing to start",
    "never_fits": "too large ever to start",
    "bad_request": "with a request that cannot be met",
    "fragmented": "waiting for room in one piece",
    "full": "waiting for room",
    "backfill": "behind other jobs",
    "reserved": "waiting for a reservation",
    "quota": "over a quota",
    "license": "waiting for a licence",
    "time_window": "waiting for a dispatch window",
    "powered_off": "waiting for nodes to be switched on",
    "scale_up": "waiting for nodes to be added",
    "admission": "waiting to be admitted",
    "setup": "placed on a node, and not starting",
    "cannot_tell": "waiting for an unknown cause",
    "maintenance": "waiting for maintenance",
    "requeued": "pausing after a requeue",
    "chosen": "waiting by choice",
}


def severity_of(cause: Cause, *, proven: bool = False) -> Severity:
    """A warning is something that an operator can fix."""
    if cause == "not_started":
        return "critical" if proven else "warning"
    return "warning" if cause in ("nodes_unhealthy", "no_nodes", "queue_closed", "system_hold") else "info"
