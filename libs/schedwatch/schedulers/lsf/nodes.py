"""A cluster's hosts as nodes, from poll to poll."""

from collections.abc import Collection, Mapping

from schedwatch.model.changes import compare, revised
from schedwatch.model.observation import DRAINED, Node
from schedwatch.model.records import Resources
from schedwatch.schedulers.lsf.facts import table
from schedwatch.schedulers.lsf.hosts import Host
from schedwatch.schedulers.lsf.site import Site

_NOTHING: Resources = {}


class Nodes:
    """Gives each observation its nodes as a revision of the last one's."""

    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self._hosts: Mapping[str, Host] = {}
        self._site: Site | None = None

    def update(self, hosts: Mapping[str, Host], site: Site, memory: Mapping[str, int], anew: Collection[str]) -> None:
        """`memory` is what jobs have reserved on each host, and has changed on those in `anew`."""
        changed, removed = compare(self._hosts, hosts)
        outdated = changed | {name: hosts[name] for name in anew if name in hosts} if site is self._site else hosts
        nodes = {name: _node(host, site, memory.get(name, 0)) for name, host in outdated.items()}
        self.by_name, self._hosts, self._site = revised(self.by_name, nodes, removed), hosts, site


def _amounts(cpu: int = 0, memory: int = 0) -> Resources:
    return {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount > 0} or _NOTHING


def _node(host: Host, site: Site, reserved: int) -> Node:
    hardware = site.hardware(host.name)
    slots = hardware.cpus or 1 if host.slots is None else host.slots
    memory = hardware.memory if slots else 0
    reserved = min(reserved, memory) if host.used else 0
    has_room = host.state == "up" and host.takes_jobs and host.used < slots
    return Node(
        name=host.name,
        state=host.state,
        reason=host.reason,
        automatic=False if host.state in DRAINED else None,
        queues=site.queues_of.get(host.name, ()),
        capacity={"cpu": slots} | _amounts(memory=memory),
        allocated=_amounts(host.used, reserved),
        missing=site.presumed(host) or _NOTHING,
        blocked=_amounts(host.reserved if host.takes_jobs else slots - host.used),
        # LSF goes by the memory that is free, and jobs may use more than they have reserved.
        uncertain=_amounts(memory=memory - reserved - host.free_memory) if has_room else _NOTHING,
        features=hardware.features,
    )


def parse_loads(output: str, nodes: Mapping[str, Node], site: Site) -> dict[str, float]:
    """A load is judged against a host's slots, so it is left out if the host has more CPUs than those."""
    loads = {}
    for row in table("lsload -w", output, "HOST_NAME", "r1m"):
        node, load = nodes.get(row["HOST_NAME"]), row.get("r1m", "").lstrip("*")
        if node and load.replace(".", "", 1).isdecimal() and node.capacity["cpu"] >= site.hardware(node.name).cpus:
            loads[node.name] = float(load[:15])
    return loads
