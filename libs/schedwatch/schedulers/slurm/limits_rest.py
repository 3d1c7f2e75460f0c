"""Reads associations and QOS through slurmrestd, which gives them from the database, without their use."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from schedwatch.model.errors import PollError
from schedwatch.model.limits import JOBS
from schedwatch.schedulers.records import UNREADABLE, checked, decode_reply
from schedwatch.schedulers.slurm.limits import LimitTable
from schedwatch.schedulers.slurm.limits_table import Association, Qos, Setting, in_units, resource_of
from schedwatch.schedulers.spool import Body

_FIRST_WITH_SHARES = "v0.0.40"
_UNSET = 0xFFFFFFFE
# A record is taken as plain JSON, because its limits lie deep in it, under names that do not say what they are.
_ASSOCIATION_PATHS = {
    "GrpJobs": "max.jobs.per.count",
    "GrpWall": "max.per.account.wall_clock",
    "GrpTRES": "max.tres.total",
    "GrpTRESMins": "max.tres.group.minutes",
    "GrpTRESRunMins": "max.tres.group.active",
    "MaxJobs": "max.jobs.active",
    "MaxWall": "max.jobs.per.wall_clock",
    "MaxTRES": "max.tres.per.job",
    "MaxTRESMins": "max.tres.minutes.per.job",
    "MaxTRESPerNode": "max.tres.per.node",
}
_QOS_PATHS = {
    "GrpJobs": "max.active_jobs.count",
    "GrpWall": "max.wall_clock.per.qos",
    "GrpTRES": "max.tres.total",
    "GrpTRESRunMins": "max.tres.minutes.per.qos",
    "MaxWall": "max.wall_clock.per.job",
    "MaxTRES": "max.tres.per.job",
    "MaxTRESMins": "max.tres.minutes.per.job",
    "MaxTRESPerNode": "max.tres.per.node",
    "MinTRES": "min.tres.per.job",
    "MaxJobsPerUser": "max.jobs.active_jobs.per.user",
    "MaxJobsPerAccount": "max.jobs.active_jobs.per.account",
    "MaxTRESPerUser": "max.tres.per.user",
    "MaxTRESPerAccount": "max.tres.per.account",
    "MaxTRESRunMinsPerUser": "max.tres.minutes.per.user",
    "MaxTRESRunMinsPerAccount": "max.tres.minutes.per.account",
}
_FLAGS = {
    "OVERRIDE_PARTITION_QOS": "OverPartQOS",
    "PARTITION_TIME_LIMIT": "PartitionTimeLimit",
    "PARTITION_MAXIMUM_NODE": "PartitionMaxNodes",
    "PARTITION_MINIMUM_NODE": "PartitionMinNodes",
    "USAGE_FACTOR_SAFE": "UsageFactorSafe",
    "RELATIVE": "Relative",
}
# What plain JSON of another shape raises.
_ODD = (KeyError, TypeError, AttributeError, *UNREADABLE)

# By account, user and partition, the minutes of each resource.
_Spent = dict[tuple[str, str, str], dict[str, int]]


async def get_limits(get: Callable[[str], Awaitable[Body]], version: str, cluster: str = "") -> LimitTable | None:
    """Raises PollError, as it does on a cluster with no accounting.

    One database can serve many clusters. `cluster` is Slurm's name for this one. If it is not known, and the database
    has several, the result is None.
    """
    records = content(await get(f"/slurmdb/{version}/associations"), "associations")
    spent = await _get_spent(get, version)
    by_cluster: dict[str, list[Association]] = {}
    for record in _each(records):
        try:
            by_cluster.setdefault(record["cluster"].lower(), []).append(_association(record, spent))
        except _ODD:
            # It may be the one that holds in place of another.
            return None
    if not cluster and len(by_cluster) == 1:
        [cluster] = by_cluster
    if cluster.lower() not in by_cluster:
        return None
    qos = []
    for record in _each(content(await get(f"/slurmdb/{version}/qos"), "qos", "QOS")):
        # One that is left out counts as unknown.
        with suppress(*_ODD):
            qos.append(_qos(record))
    return LimitTable(_doubting_defaults(by_cluster[cluster.lower()]), qos)


def content(body: Body, *keys: str) -> list[Raw]:
    """The records under whichever of these keys the reply has."""
    try:
        reply = decode_reply(msgspec.json.Decoder(dict[str, Raw]).decode, body)
        if msgspec.json.decode(reply.get("errors", b"[]")):
            raise PollError(f"slurmrestd reports an error for {keys[0]}; check that slurmdbd is running")
        [found] = [reply[key] for key in keys if key in reply]
        return msgspec.json.decode(found, type=list[Raw])
    except UNREADABLE:
        raise PollError(f"the reply has no {keys[0]}; check that the URL is slurmrestd's") from None


def _each(records: list[Raw]) -> Iterator[Any]:
    """None for a record that cannot be decoded."""
    for raw in records:
        try:
            yield msgspec.json.decode(str(raw, "utf-8", "replace"))
        except UNREADABLE:
            yield None


async def _get_spent(get: Callable[[str], Awaitable[Body]], version: str) -> _Spent:
    spent: _Spent = {}
    if version < _FIRST_WITH_SHARES:
        return spent
    with suppress(PollError, *_ODD):
        reply = decode_reply(msgspec.json.Decoder(dict[str, Raw]).decode, await get(f"/slurm/{version}/shares"))
        for share in _each(content(bytes(reply["shares"]), "shares")):
            whose = (share["parent"], share["name"]) if "USER" in share["type"] else (share["name"], "")
            seconds = {resource_of(each["name"]): each["value"] for each in share["tres"]["usage"]}
            minutes = {name: in_units(name, int(value // 60)) for name, value in seconds.items() if name and value}
            spent[*whose, share["partition"]] = minutes
    return spent


def _association(record: Any, spent: _Spent) -> Association:
    account, user, partition, parent = (
        str(record[key] or "") for key in ("account", "user", "partition", "parent_account")
    )
    settings = None
    with suppress(*_ODD):
        settings = tuple(_settings(record, _ASSOCIATION_PATHS))
    if settings and (minutes := spent.get((account, user, partition))) is not None:
        settings = tuple(
            each._replace(used={"": minutes.get(each.resource, 0)}) if each.name == "GrpTRESMins" else each
            for each in settings
        )
    return Association(account, user, partition, parent, settings)


def _doubting_defaults(associations: list[Association]) -> Iterator[Association]:
    """The database shows a user with the defaults of every account above. A change to one that is two or more levels
    up does not always reach the controller (seen on 24.11), which then does not enforce it.
    """
    accounts = {each.account: each for each in associations if not each.user}
    for each in associations:
        above = accounts.get(accounts[each.account].parent) if each.user and each.account in accounts else None
        defaults = [one for one in (above and above.settings) or () if not one.name.startswith("Grp")]
        if defaults and each.settings:
            yield each._replace(settings=tuple(one._replace(enforced=one not in defaults) for one in each.settings))
        else:
            yield each


def _qos(record: Any) -> Qos:
    limits = record["limits"]
    settings = list(_settings(limits, _QOS_PATHS))
    if "total" in limits["max"]["tres"]["minutes"]:
        settings += _settings(limits, {"GrpTRESMins": "max.tres.minutes.total"})
    else:
        # Before v0.0.42 the API leaves it out.
        settings.append(Setting("GrpTRESMins", JOBS, None))
    flags = frozenset(_FLAGS[flag] for flag in record["flags"] if flag in _FLAGS)
    factors = (_number(value) for value in (record["usage_factor"], limits["factor"]))
    return Qos(str(record["name"]), tuple(settings), flags, *(1 if each is None else each for each in factors))


def _settings(record: Any, paths: dict[str, str]) -> Iterator[Setting]:
    for name, path in paths.items():
        value = record
        for key in path.split("."):
            value = value[key]
        if "TRES" not in name:
            if (allowed := _number(value)) is not None:
                yield Setting(name, JOBS, int(allowed))
            continue
        for each in value:
            resource = resource_of(f"{each['type']}/{each['name']}" if each["name"] else each["type"])
            if resource and each["count"] >= 0:
                yield Setting(name, resource, in_units(resource, int(each["count"])))


def _number(value: Any) -> float | None:
    """A plain number or null up to v0.0.38, and then an object."""
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value["infinite"] else None
    return None if value is None or not 0 <= value < _UNSET else checked(float(value), "a limit")
