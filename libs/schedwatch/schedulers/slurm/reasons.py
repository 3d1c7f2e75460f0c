"""Slurm's reasons for a wait, as reason codes."""

import re
from functools import lru_cache

from schedwatch.model.hostlist import validate
from schedwatch.model.reasons import EXPECTED_CODES, Reason, ReasonCode

# The first match wins. Some reasons are sentences, which squeue prints in place of the short name.
_RULES: tuple[tuple[str, ReasonCode], ...] = (
    (r"Priority|SchedDefer|FedJobLock", "priority"),
    (r"Resources|BurstBufferResources|PowerNotAvail|MpiPortsBusy|NvidiaImexChannels", "no_resource"),
    # Its nodes are being made ready, or cleaned after its last run.
    (r"Prolog|Cleaning|BurstBufferStageIn", "host_unavail"),
    (r"BeginTime", "deferred"),
    (r"Dependency", "dependency"),
    (r"JobArrayTaskLimit", "throttled"),
    (r"JobHeld(Admin|User)|.*requeued in .* state", "held"),
    (r"JobHoldMaxRequeue|.*requeued held|BurstBufferOperation", "system_hold"),
    (r"Licenses", "license"),
    (r"PartitionDown|PartitionInactive", "queue_closed"),
    (r"ReqNodeNotAvail, Reserved for maintenance|Reservation|PowerReserved", "reservation"),
    (r"ReqNodeNotAvail.*|Nodes required for job are .*|NodeDown|FrontEndDown|Block\w+", "host_unavail"),
    (r"(Bad)?Constraints", "match_fail"),
    (r"Partition(NodeLimit|TimeLimit|Config)|Invalid(Account|QOS)|(QOS|Account)NotAllowed", "bad_resreq"),
    (r"DependencyNeverSatisfied|DeadLine|MaxMemPerLimit|uid \d+ not in group .*", "bad_resreq"),
    (r"Job's (QOS|account) not permitted .*", "bad_resreq"),
    (r"Reservation(Deleted|Invalid| .*)", "bad_resreq"),
    # A limit on one job, or on one job's share of a node, is passed by the request alone.
    (r"QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?", "bad_resreq"),
    (r"\w+PerUser(Limit)?|AssocMax(Jobs|SubmitJob)Limit", "limit_user"),
    (r"(QOS|Assoc)Grp\w+|Max\w+PerAccount|(QOS|Association)(Job|Resource|Time)Limit", "limit_global"),
    (r"QOSUsageThreshold|AccountingPolicy|MaxPoweredUpNodes|Job is at or exceeds .*", "limit_global"),
    # The rest, such as NonZeroExitCode, say how a job ended and not why it waits.
)
_PATTERNS = [(re.compile(pattern), code) for pattern, code in _RULES]


def _code(text: str) -> ReasonCode | None:
    return next((code for pattern, code in _PATTERNS if pattern.fullmatch(text)), None)


def _joined_code(text: str) -> ReasonCode | None:
    """squeue folds an array's waiting tasks into one row, with all their reasons. A wait that nobody chose counts."""
    codes = [_code(part) for part in text.split(",") if part != "None"]
    return None if None in codes else min(codes, key=EXPECTED_CODES.__contains__, default=None)


@lru_cache(maxsize=1024)
def parse_reason(name: str, description: str = "", *, has_account: bool = True) -> Reason | None:
    raw = description or name
    if raw in ("", "None"):
        return None
    # Without accounting, 24.05 says this of jobs that simply wait their turn.
    if raw == "InvalidAccount" and not has_account:
        return Reason("unknown", raw)
    code = _code(raw) or _code(name) or _joined_code(raw) or "unknown"
    nodes = raw.partition("UnavailableNodes:")[2]
    try:
        validate(nodes)
    except ValueError:
        # A long list is cut short.
        nodes = ""
    return Reason(code, raw, maintenance=raw.endswith("Reserved for maintenance"), nodes=nodes)
