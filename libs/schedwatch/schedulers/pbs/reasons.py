"""Why PBS says that a job waits: its state, its holds and the scheduler's comment."""

import re
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model.observation import Dependency
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Resources
from schedwatch.model.words import clip
from schedwatch.schedulers.over_limit import unless_over_limit
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.site import Rules
from schedwatch.schedulers.pbs.text import Fields

# In a comment, what is requested, available and there in all.
FIGURES = " (R: "
# The first that is found decides. A shortage says little: it names whatever some node lacked, also one that is down.
_CODES: list[tuple[re.Pattern[str], ReasonCode]] = [
    (re.compile(r"^Queue not started"), "queue_closed"),
    (re.compile(r"^Number of concurrent running subjobs"), "throttled"),
    (re.compile(r"^Node has reached"), "limit_host"),
    (re.compile(r"^User has reached|per-user limit|limit reached for user |^would exceed user "), "limit_user"),
    (re.compile(r"^(Group|Project) has reached|limit (has been )?reached|^would exceed |zero shares"), "limit_global"),
    (re.compile(r"^Insufficient amount of queue resource"), "limit_global"),
    (re.compile(r"^Insufficient amount of server resource"), "license"),
    (re.compile(r"[Dd]edicated time|primetime|^Job will cross into"), "time_window"),
    (re.compile(r"with a confirmed reservation"), "reservation"),
    (re.compile(r"top job|strict sorted order|with backfill job|job_sort_formula threshold"), "priority"),
    (re.compile(r"^Specified \S+ does not exist"), "match_fail"),
    (re.compile(r"^(Insufficient amount|Not enough|No available|Nodes not available|Can't preempt)"), "no_resource"),
    (re.compile(r"ineligible state|an exclusive node|pack placement|[Tt]oo few free resources"), "no_resource"),
]
_SAID = re.compile(r"(Not Running|Can Never Run): (.*)", re.DOTALL)
_LACKING = re.compile(r"Insufficient amount of (?:server )?resource: (\S+)")
# These are left from before the job was last put in line.
_OUTDATED = ("Job run at ", "Job was sent for execution", "Job held by ", "job held, ", "Job Array Held")
_BEGUN, _HELD_BY = "Job Array Began", re.compile(r"Job held by (\S+) on ")
_ON_A_DEPENDENCY, _STAGING_FAILED = "22", "37"
_AWAITED = re.compile(r":([0-9]+(?:\[[0-9]*\])?\.[^:@\\]+)")
_LONGEST_COMMENT = 300


class Wait(NamedTuple):
    reason: Reason | None = None
    # The resource that the scheduler finds too little of, and what it may weigh that cannot be read.
    lacking: str = ""
    unmodelled: str = ""
    dependencies: tuple[Dependency, ...] = ()


def wait_of(fields: Fields, user: str, rules: Rules) -> Wait:
    state, comment = fields["job_state"], clip(text.unescaped(fields.get("comment", "")).strip(), _LONGEST_COMMENT)
    # What is available changes with every cycle, and would make each of a long queue's jobs new at each poll.
    comment = comment.partition(FIGURES)[0] if rules.common.is_large else comment
    if state == "H":
        return _held(fields, comment, user)
    if state == "W" and fields.get("substate") == _STAGING_FAILED:
        return Wait(Reason("unknown", comment, inferred=True, detail="its files could not be staged in"))
    if state == "W":
        return Wait(Reason("deferred"))
    if state == "T":
        return Wait(Reason("unknown", inferred=True, detail="it is being moved to another queue or server"))
    if rules.reason:
        return Wait(rules.reason)
    if most := text.whole(fields.get("max_run_subjobs", "")):
        running = re.search(r"Running:([0-9]{1,9})", fields.get("array_state_count", ""))
        if running and int(running[1]) >= most:
            return Wait(Reason("throttled", inferred=True, detail=f"max_run_subjobs is {most:,}"))
    if state == "B" and not _SAID.match(comment):
        return Wait(unmodelled="the scheduler's reason, which it does not give once an array has begun")
    return _by_comment(comment, rules)


def _held(fields: Fields, comment: str, user: str) -> Wait:
    holds, by = fields.get("Hold_Types", ""), _HELD_BY.match(comment)
    if "s" in holds and "too many failed attempts" in comment:
        return Wait(Reason("system_hold", comment))
    dependencies = _dependencies(fields.get("depend", "")) if "s" in holds else ()
    if not {"u", "o"} & {*holds}:
        if dependencies or fields.get("substate") == _ON_A_DEPENDENCY:
            return Wait(Reason("dependency"), dependencies=dependencies)
        if not by and {"s", "p"} & {*holds}:
            return Wait(Reason("system_hold", comment))
    # An operator is named nowhere else, so a recording could not be rid of the name.
    raw = comment if by and by[1].partition("@")[0] in (user, "root") else ""
    kind = "an operator" if "o" in holds else "a user" if "u" in holds else "a manager"
    return Wait(Reason("held", raw, detail="" if raw else f"{kind}'s hold"), dependencies=dependencies)


def _dependencies(depend: str) -> tuple[Dependency, ...]:
    """It also lists, as `before…`, the jobs that wait for this one."""
    return tuple(
        Dependency(job=job, condition=entry.partition(":")[0])
        for entry in depend.split(",")
        if entry.startswith("after")
        for job in _AWAITED.findall(entry)
    )


@lru_cache(maxsize=4096)
def _by_comment(comment: str, rules: Rules) -> Wait:
    if not comment or comment.startswith((*_OUTDATED, _BEGUN)):
        return Wait()
    if not (match := _SAID.match(comment)):
        return Wait(Reason("unknown", comment))
    said, common = match[2], rules.common
    code: ReasonCode = next((code for pattern, code in _CODES if pattern.search(said)), "unknown")
    lacking = found[1] if (found := _LACKING.match(said)) else ""
    entry, limit = common.limits.get(said, (None, None))
    detail = entry.describe() if entry and limit and limit.allowed is None else ""
    if match[1] == "Can Never Run":
        code = "match_fail" if code == "match_fail" or " != " in said else "bad_resreq"
    elif code == "license" and lacking in common.inventory.names:
        code = "limit_global"
    elif code == "priority" and "reservation" in said and common.may_have_reservations:
        # One text stands for a reservation and for a job that is ahead. The nodes tell which it is.
        code = "no_resource"
    return Wait(Reason(code, comment, detail=detail), lacking if "server resource" not in said else "")


def against_its_limit(reason: Reason, request: Resources, rules: Rules) -> Reason:
    _, limit = rules.common.limits.get(reason.raw.partition(": ")[2], (None, None))
    return unless_over_limit(reason, request.get(limit.resource, 0), limit.allowed) if limit else reason
