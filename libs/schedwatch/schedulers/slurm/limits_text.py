"""Reads associations and QOS through Slurm's commands."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from sys import intern

from schedwatch.model.errors import PollError
from schedwatch.model.limits import JOBS
from schedwatch.schedulers.records import UNREADABLE, checked
from schedwatch.schedulers.slurm.limits import LimitTable
from schedwatch.schedulers.slurm.limits_table import KINDS, Association, Qos, Setting, in_units, resource_of

# scontrol's names, where they are not sacctmgr's.
_NAMES = {
    **{f"{name}PJ": name for name in ("MaxWall", "MaxTRES", "MaxTRESMins", "MinTRES")},
    **{f"{name}PU": f"{name}PerUser" for name in ("MaxJobs", "MaxTRES", "MaxTRESRunMins")},
    **{f"{name}PA": f"{name}PerAccount" for name in ("MaxJobs", "MaxTRES", "MaxTRESRunMins")},
    "MaxTRESPN": "MaxTRESPerNode",
}
_SHARED = [name for name in _NAMES if name.endswith(("PU", "PA"))]
_QOS_COLUMNS = ("Name", "Flags", "UsageFactor", "LimitFactor", *_SHARED)

_ASSOCIATION = re.compile(r"ClusterName=\S* Account=(.*?) UserName=(.*?)(?:\((\d+)\))? Partition=(\S*) ")
_PARENT = re.compile(r" ParentAccount=([^=]*?)\(\d+\)")
# Nearly all of the output says that there is no limit, as `=N(11)` or with no value. This finds the rest.
_VALUE = re.compile(r"=(?!N\(|[ }\n]|[^ =,]+=|$)")
# `14(11)` is a limit and its use, and N is no limit. sacctmgr shortens large figures, as in `50G`.
_FIGURE = re.compile(r"N(?:\(.*\))?|(\d+(?:\.\d+)?)([KMGTP]?)(?:\((\d+)(?:\.\d+)?\))?")


async def read_limits(run: Callable[..., Awaitable[bytes]]) -> LimitTable | None:
    """None if the cluster has no accounting. Raises PollError."""
    state = await run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
    associations, qos = parse_state(line.decode(errors="replace") for line in BytesIO(state))
    if not associations and not qos:
        return None
    # The controller shows no flags, nor a limit for each user before someone has used it. Only the database does.
    with suppress(PollError):
        listed = await run("sacctmgr", "-n", "-P", "show", "qos", f"format={','.join(_QOS_COLUMNS)}")
        qos = add_details(qos, listed.decode(errors="replace"))
    return LimitTable(associations, qos)


def parse_state(lines: Iterable[str]) -> tuple[list[Association], list[Qos]]:
    associations, qos, users = [], [], {}
    for line in lines:
        if match := _ASSOCIATION.match(line):
            account, user, uid, partition = match.groups()
            users[uid] = user
            parent, comment = None if user else _PARENT.search(line), line.find(" Comment=")
            try:
                settings = _settings(line[line.index(" Grp", match.end()) : comment if comment > 0 else None])
            except UNREADABLE:
                settings = None
            associations.append(
                Association(intern(account), intern(user), partition, parent[1] if parent else "", settings)
            )
        elif match := re.match(r"QOS=(.*?)\(\d+\) ", line):
            # One that is left out counts as unknown.
            with suppress(*UNREADABLE):
                qos.append(Qos(match[1], _qos_settings(line, users)))
    return associations, qos


def add_details(qos: list[Qos], listed: str) -> list[Qos]:
    by_name = {each.name: each for each in qos}
    for row in (line.split("|") for line in listed.split("\n")):
        with suppress(KeyError, *UNREADABLE):
            name, flags, usage_factor, limit_factor, *shared = row
            known = by_name[name]
            shown = {(setting.name, setting.resource) for setting in known.settings}
            unused = [
                setting._replace(used={})
                for column, value in zip(_SHARED, shared, strict=True)
                for setting in _field(column, value)
                if (setting.name, setting.resource) not in shown
            ]
            factors = (checked(float(factor or 1), "a factor") for factor in (usage_factor, limit_factor))
            by_name[name] = Qos(name, (*known.settings, *unused), frozenset(flags.split(",")), *factors)
    return list(by_name.values())


def _settings(text: str) -> tuple[Setting, ...]:
    """Of fields that each begin with a space."""
    found: tuple[Setting, ...] = ()
    end = 0
    while match := _VALUE.search(text, end):
        start, end = text.rfind(" ", 0, match.end()) + 1, text.find(" ", match.end())
        end = len(text) if end < 0 else end
        key, _, value = text[start:end].partition("=")
        found += _field(key, value.rstrip())
    return found


def _qos_settings(line: str, users: dict[str, str]) -> tuple[Setting, ...]:
    own, _, shares = line.partition(" Account Limits=")
    by_account, _, by_user = shares.partition(" User Limits=")
    shared: dict[tuple[str, str, int | None], dict[str, float]] = {}
    # Old releases give a user's id in place of the name.
    for text, names in ((by_account, {}), (by_user, users)):
        for share in text.split("}"):
            whose, _, fields = share.partition("={")
            for name, resource, allowed, used, _ in _settings(fields):
                by_share = shared.setdefault((name, resource, allowed), {})
                if used:
                    who = whose.rpartition(" ")[2].partition("(")[0]
                    by_share[intern(names.get(who, who))] = used[""]
    return (*_settings(own[own.index(" Grp") :]), *(Setting(*setting, used) for setting, used in shared.items()))


@lru_cache(maxsize=1024)
def _field(key: str, value: str) -> tuple[Setting, ...]:
    name = _NAMES.get(key, key)
    if name not in KINDS or not value:
        return ()
    return tuple(_figures(name, value if "TRES" in name else f"{JOBS}={value}"))


def _figures(name: str, text: str) -> Iterator[Setting]:
    for item in text.split(","):
        if "=N(" in item:
            continue
        tres, _, figure = item.rpartition("=")
        match = _FIGURE.fullmatch(figure)
        if not match:
            raise ValueError(f"{name} has {item[:40]!r}")
        if match[1] and (resource := resource_of(tres)):
            power = "KMGTP".index(match[2]) + (-1 if resource == "memory" else 1) if match[2] else 0
            allowed = in_units(resource, round(float(match[1]) * 1024**power))
            used = in_units(resource, int(match[3] or 0))
            yield Setting(name, resource, allowed, {"": used} if used else {})
