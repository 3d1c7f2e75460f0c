"""What the cluster's resources are. An ordinary user is not shown their definitions, so the nodes must tell."""

import re
from collections.abc import Collection, Mapping

from msgspec import Struct

from schedwatch.model.records import Resources
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.hosts import Host

_USUAL_GPU = "ngpus"
_OTHER_GPU = re.compile(r"(n|nb|num|nv|nvidia|amd)?_?gpus?(_?count)?", re.IGNORECASE)
# Unless a site says so, the scheduler does not place jobs by these.
UNPLACED = frozenset({"vmem", "mpiprocs", "ompthreads"})
_VNODE = re.compile(r"[(+]([^():+]+)([^()+]*)")


class Inventory(Struct, frozen=True, kw_only=True):
    # By PBS's name, ours for each resource that is an amount on nodes, and by ours the most that one host has.
    names: dict[str, str]
    largest: Resources
    # The resources that select nodes, those of them that are booleans, and those that differ within a host.
    labels: frozenset[str]
    booleans: frozenset[str]
    uneven: frozenset[str]
    # Whether any host has several vnodes that run jobs, and whether any has rules that no Node can express.
    has_split_hosts: bool
    has_own_rules: bool
    # By a vnode's name or by a host's in lower case, the host, unless the name itself tells.
    hosts: dict[str, str]

    def host_of(self, vnode: str) -> str:
        return self.hosts.get(vnode) or vnode.partition("[")[0]

    def amounts(self, by_their_names: Mapping[str, float]) -> Resources:
        return {self.names[name]: amount for name, amount in by_their_names.items() if amount and name in self.names}

    def placement(self, vnodes: str) -> dict[str, Resources]:
        """By host, of `(gpu2[0]:ncpus=16+gpu2[1]:ncpus=8)+(gpu3:ncpus=4)`."""
        shares: dict[str, Resources] = {}
        for vnode, resources in _VNODE.findall(vnodes):
            share = shares.setdefault(self.host_of(vnode), {})
            for name, value in text.fields_of(resources.split(":")).items():
                if (ours := self.names.get(name)) and (amount := text.amount(value)):
                    share[ours] = share.get(ours, 0) + amount
        return shares


def added_up(parts: Collection[Mapping[str, float]]) -> Resources:
    total: Resources = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def take_inventory(hosts: Collection[Host], gpu_resource: str) -> Inventory:
    shapes = [vnode.shape for host in hosts for vnode in host.vnodes]
    offered = {name for shape in shapes for name, amount in shape.amounts.items() if amount}
    sizes = {name for shape in shapes for name in shape.sizes}
    counted = {name for shape in shapes for name in shape.counted}
    gpu = gpu_resource or min(filter(_OTHER_GPU.fullmatch, offered - sizes), key=_usual_first, default=_USUAL_GPU)
    names = {"ncpus": "cpu", "mem": "memory", gpu: "gpu"}
    # A number that PBS does not count may as well be a rack's.
    for name in sorted((offered & (sizes | counted)) - UNPLACED - {*names, *names.values()}):
        # The first word tells the model that it is in bytes.
        names[name] = name if name not in sizes else f"memory-{name}" if "mem" in name else f"storage-{name}"
    totals = [added_up([shape.amounts for shape in host.shapes]) for host in hosts]
    labels = {label for shape in shapes for label in shape.labels.items()}
    split = [[vnode.shape for vnode in working] for host in hosts if len(working := host.working) > 1]
    aliases = {host.name.lower(): host.name for host in hosts}
    aliases |= {vnode.shape.name: host.name for host in hosts for vnode in host.vnodes}
    return Inventory(
        names=names,
        largest={ours: max([total.get(name, 0) for total in totals], default=0) for name, ours in names.items()},
        labels=frozenset(name for name, _ in labels),
        booleans=frozenset(name for name, value in labels if value in ("True", "False")),
        uneven=frozenset(
            name for first, *rest in split for other in rest for name, _ in first.labels.items() ^ other.labels.items()
        ),
        has_split_hosts=bool(split),
        has_own_rules=any(shape.has_own_rules for shape in shapes)
        or any(len({(part.queue, part.partition) for part in parts}) > 1 for parts in split),
        hosts={alias: host for alias, host in aliases.items() if alias.partition("[")[0] != host},
    )


def _usual_first(name: str) -> tuple[bool, str]:
    return name != _USUAL_GPU, name
