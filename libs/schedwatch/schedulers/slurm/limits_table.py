"""Slurm's associations and QOS, as both transports give them."""

from typing import NamedTuple

from schedwatch.model.limits import BILLING, JOBS, LICENSE, NODES, Measure, Per
from schedwatch.schedulers.records import checked
from schedwatch.schedulers.slurm.tres import MEBIBYTE


class Kind(NamedTuple):
    """One of the settings that limit when a job starts."""

    per: Per
    measure: Measure
    # The reason that it gives, after "Assoc" or "QOS" where it has {owner}.
    reason: str


# By sacctmgr's names. Limits on submission are left out: they turn a job away, and never make it wait.
KINDS = {
    "GrpJobs": Kind("all", "held", "{owner}GrpJobs"),
    "GrpWall": Kind("all", "spent", "{owner}GrpWall"),
    "GrpTRES": Kind("all", "held", "{owner}Grp{tres}"),
    "GrpTRESMins": Kind("all", "spent", "{owner}Grp{tres}Minutes"),
    "GrpTRESRunMins": Kind("all", "booked", "{owner}Grp{tres}RunMinutes"),
    "MaxJobs": Kind("all", "held", "{owner}MaxJobs"),
    "MaxWall": Kind("job", "booked", "{owner}MaxWallDurationPerJob"),
    "MaxTRES": Kind("job", "held", "{owner}Max{tres}PerJob"),
    "MaxTRESMins": Kind("job", "booked", "{owner}Max{tres}MinutesPerJob"),
    "MaxTRESPerNode": Kind("node", "held", "{owner}Max{tres}PerNode"),
    "MinTRES": Kind("job", "held", "{owner}Min{tres}"),
    "MaxJobsPerUser": Kind("user", "held", "{owner}MaxJobsPerUser"),
    "MaxJobsPerAccount": Kind("account", "held", "MaxJobsPerAccount"),
    "MaxTRESPerUser": Kind("user", "held", "{owner}Max{tres}PerUser"),
    "MaxTRESPerAccount": Kind("account", "held", "Max{tres}PerAccount"),
    "MaxTRESRunMinsPerUser": Kind("user", "booked", "Max{tres}RunMinsPerUser"),
    "MaxTRESRunMinsPerAccount": Kind("account", "booked", "Max{tres}RunMinsPerAccount"),
}
# A burst buffer's size is not read from jobs.
BURST_BUFFER = "bb/"
_RESOURCES = {"cpu": "cpu", "mem": "memory", "node": NODES, "billing": BILLING, JOBS: JOBS}


class Setting(NamedTuple):
    """One limit of an association or a QOS. The fields are those of a Limit."""

    name: str
    resource: str
    allowed: int | None
    used: dict[str, float] | None = None
    enforced: bool = True


class Association(NamedTuple):
    """An account, or a user in an account, perhaps in one partition only."""

    account: str
    user: str
    partition: str
    # Of an account.
    parent: str
    # None: they cannot be read.
    settings: tuple[Setting, ...] | None


class Qos(NamedTuple):
    """A QOS, which holds for the jobs that have it and for those of any partition that has it."""

    name: str
    settings: tuple[Setting, ...]
    # In sacctmgr's spelling. None: neither they nor the factors can be read.
    flags: frozenset[str] | None = None
    usage_factor: float = 1
    limit_factor: float = 1


def resource_of(tres: str) -> str:
    """Empty for one that a waiting job never asks for, such as energy."""
    kind, _, name = tres.partition("/")
    named = {"gres": name, "license": LICENSE + name, "bb": tres}
    return named.get(kind) or _RESOURCES.get(tres, "")


def in_units(resource: str, count: int) -> int:
    return checked(count * MEBIBYTE if resource == "memory" else count, resource)
