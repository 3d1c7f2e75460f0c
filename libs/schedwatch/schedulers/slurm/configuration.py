"""What we need of Slurm's configuration."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from schedwatch.model.observation import Policy
from schedwatch.schedulers.slurm.tres import MEBIBYTE

# Those to take from slurmrestd, which shows MaxMemPerCPU as unset whatever it is.
KEYS = (
    *("ClusterName", "PrivateData", "SelectTypeParameters", "SchedulerType", "AccountingStorageEnforce"),
    *("TopologyPlugin", "MCSParameters", "PreemptType"),
)


class Configuration(NamedTuple):
    """A setting that was not shown leaves its field empty, or None."""

    cluster: str
    controllers: frozenset[str]
    hides_jobs: bool
    policy: Policy | None
    enforced: str | None
    # Ways of placing jobs that are switched on, and that the model lacks.
    unseen_rules: tuple[str, ...]


def build_configuration(settings: Mapping[str, str], controllers: frozenset[str] = frozenset()) -> Configuration:
    def has(key: str, pattern: str) -> bool:
        return bool(re.search(pattern, settings.get(key, ""), re.IGNORECASE))

    # Slurm shows whichever of the two is set.
    most = settings.get("MaxMemPerCPU", "0" if "MaxMemPerNode" in settings else "")
    most_memory = int(most) * MEBIBYTE if most.isdecimal() else None
    policy = Policy(
        unit="socket"
        if has("SelectTypeParameters", "CR_SOCKET")
        else "cpu"
        if has("SelectTypeParameters", "CR_CPU")
        else "core",
        counts_memory=has("SelectTypeParameters", "MEMORY"),
        max_memory_per_cpu=most_memory,
        # 26.05 does, where it picks the least loaded nodes.
        shuns_spreading=has("SelectTypeParameters", "LLN"),
        backfills=not has("SchedulerType", "builtin"),
        preempts=has("PreemptType", "qos|partition_prio"),
    )
    unseen = {
        "topology": has("TopologyPlugin", "tree|block|torus|ring"),
        "MCS labels": has("MCSParameters", r"\bselect"),
    }
    return Configuration(
        cluster=settings.get("ClusterName", ""),
        controllers=controllers,
        hides_jobs=has("PrivateData", r"\bjobs\b"),
        policy=policy if "SelectTypeParameters" in settings else None,
        enforced=settings.get("AccountingStorageEnforce"),
        unseen_rules=tuple(rule for rule, is_on in unseen.items() if is_on),
    )


def parse_configuration(text: str) -> Configuration:
    """The output of `scontrol show config`."""
    settings = dict(reversed(re.findall(r"^(\S+) *= *(.*?) *$", text, re.MULTILINE)))
    hosts = (host.partition("(")[0] for key, host in settings.items() if key.startswith("SlurmctldHost["))
    return build_configuration(settings, frozenset(hosts))
