"""Limits and licences that hold a job back, in words."""

from msgspec.structs import replace

from schedwatch.analysis.explain.holders import describe_holders
from schedwatch.analysis.licenses import LicenseShort
from schedwatch.analysis.limits import LimitReached
from schedwatch.model import words
from schedwatch.model.evidence import Holders
from schedwatch.model.limits import BILLING, JOBS, LICENSE, NODES
from schedwatch.model.records import Amount

_NOUNS = {JOBS: "job", NODES: "node", BILLING: "billing unit"}
_OWNERS = {"user": "user", "account": "account", "qos": "QOS", "queue": "queue"}


def describe_limit(found: LimitReached) -> str:
    """`Account optics may use 14 CPUs at once (GrpTRES). It is using 11, and this job needs 6.`"""
    rule = _rule(found)
    return f"{rule[0].upper()}{rule[1:]} ({found.name}). {_figures(found)}"


def advise_on_limit(found: LimitReached) -> str:
    admin = f"an administrator can raise the limit of {_owner(found)}"
    if found.minimum:
        return "Waiting will not help: ask for more, or use another queue or QOS."
    if found.waiting_helps:
        return f"Wait for jobs that share the limit to end, or {admin}."
    change = "ask for less time" if found.resource == JOBS and found.measure != "held" else "ask for less"
    if found.waiting_helps is None:
        return f"If it still waits when the jobs that share the limit have ended, {change}, or {admin}."
    if found.measure in ("spent", "spent_or_booked"):
        some_left = found.measure == "spent_or_booked" and (found.used or 0) < found.allowed
        remedy = f"{change}, or {admin}" if some_left else admin
        return f"Waiting will not help, unless this site lets past use expire: {remedy}."
    return f"Waiting will not help: {change}, or {admin}." if found.allowed else f"Waiting will not help: {admin}."


def describe_license(found: LicenseShort) -> str:
    """`Licence solver has 5 of 7 in use, and this job needs 4.`"""
    name, needed = words.clip(found.name), words.number(found.needed)
    if not found.waiting_helps:
        return f"This job needs {needed} of licence {name}, and the cluster has only {words.number(found.total)}."
    elsewhere = f" ({words.number(found.used_elsewhere)} outside this cluster)" if found.used_elsewhere else ""
    reserved = f" and {words.number(found.reserved)} reserved" if found.reserved else ""
    in_use = f"{words.number(found.used)} of {words.number(found.total)} in use{elsewhere}{reserved}"
    return f"Licence {name} has {in_use}, and this job needs {needed}."


def advise_on_license(found: LicenseShort) -> str:
    if not found.waiting_helps:
        return "Waiting will not help: ask for fewer, or an administrator can add licences."
    missing = found.needed + found.used + found.reserved - found.total
    return f"It can start when {words.number(missing)} more {words.verb(missing)} free."


def describe_use(found: LimitReached | LicenseShort, clock: words.Clock) -> str:
    """`4650 (ada, 11 CPUs, ends by 16:20 UTC)`. Empty if no job that can be seen holds any."""
    if not found.holders.total:
        return ""
    resource = LICENSE if isinstance(found, LicenseShort) else found.resource
    named = [replace(each, resource=_unit(resource, each.amount)) for each in found.holders.first]
    return describe_holders(Holders(tuple(named), found.holders.total), clock)


def _owner(found: LimitReached) -> str:
    return "the cluster" if found.owner == "cluster" else f"{_OWNERS[found.owner]} {words.clip(found.owner_name)}"


def _rule(found: LimitReached) -> str:
    allowed, owner = _amount(found, found.allowed), _owner(found)
    place = f"{'in' if found.owner in ('qos', 'queue', 'cluster') else 'of'} {owner}"
    if found.minimum:
        return f"a job {place} must ask for at least {allowed}"
    if found.per in ("job", "node"):
        verb = "run for" if found.resource == JOBS else "use"
        return f"a job {place} may {verb} {allowed}" + (" on each node" if found.per == "node" else "")
    who = f"{place}, {found.per} {words.clip(found.share)}" if found.share else owner
    if found.measure == "held":
        return f"{who} may {'run' if found.resource == JOBS else 'use'} {allowed} at once"
    if found.measure == "booked":
        return f"{who} may have {allowed} booked by running jobs"
    return f"{who} has a budget of {allowed}"


def _figures(found: LimitReached) -> str:
    needed = _figure(found, found.needed)
    if found.per in ("job", "node") and not found.needed_at_least:
        return f"This job asks for {needed}."
    needs = f"needs {needed}"
    if found.needed_at_least:
        needs = f"counts for {needed} or more" if found.needed else "counts for an amount that is not shown"
    if found.used is None:
        return "The scheduler says that too little is left, but not how much."
    used = _figure(found, found.used)
    if found.measure == "spent":
        return f"It has spent {used}."
    if found.measure == "spent_or_booked":
        return f"It has spent {'' if found.waiting_helps is False else 'or booked '}{used}, and this job {needs}."
    if found.waiting_helps is False:
        return f"This job alone {needs}."
    if found.resource == JOBS:
        return f"It is running {used}."
    return f"It {'is using' if found.measure == 'held' else 'has booked'} {used}, and this job {needs}."


def _unit(resource: str, value: Amount) -> str:
    """What to give words.amount, which has no noun for what only limits count."""
    noun = _NOUNS.get(resource, "")
    if resource.startswith(LICENSE):
        noun = f"{words.clip(resource.removeprefix(LICENSE))} licence".lstrip()
    return (noun if value == 1 else f"{noun}s") if noun else resource


def _amount(found: LimitReached, value: Amount) -> str:
    if found.measure == "held":
        return words.amount(_unit(found.resource, value), value)
    if found.resource == JOBS:
        return _figure(found, value)
    if found.resource == "memory":
        return f"{_figure(found, value)}-minutes of memory"
    one = words.amount(_unit(found.resource, 1), 1).removeprefix("1 ")
    return words.plural(value, f"{one}-minute")


def _figure(found: LimitReached, value: Amount) -> str:
    if found.resource == JOBS and found.measure != "held":
        # In hours and minutes, however long: days would drop the minutes by which a job is over.
        hours, minutes = divmod(round(value), 60)
        return " ".join(([f"{hours:,} h"] if hours else []) + ([f"{minutes} min"] if minutes or not hours else []))
    return words.quantity(found.resource, value)
