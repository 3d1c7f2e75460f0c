"""Slurm's spellings of resources and constraints."""

import re
from functools import lru_cache

from schedwatch.model.hostlist import validate
from schedwatch.model.observation import Needs
from schedwatch.model.records import Resources
from schedwatch.schedulers.records import checked

MEBIBYTE = 2**20
ABSENT = frozenset({"", "N/A", "(null)", "n/a"})

_SIZE = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)")
_SCALE = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40, "P": 2**50}
_BINDING = re.compile(r"\([^)]*\)")


def _size(text: str, bare_unit: str = "") -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not an amount")
    return round(float(match[1]) * _SCALE[match[2] or bare_unit])


@lru_cache(maxsize=4096)
def parse_gres(text: str) -> Resources:
    """A node's `gpu:h100:2(S:0,1),shard:8`, or a job's `gres/gpu:2`, `gres:gpu` or `gres/gpu=2`."""
    found: Resources = {}
    if text in ABSENT:
        return found
    for item in _BINDING.sub("", text).split(","):
        name, *rest = item.removeprefix("gres:").removeprefix("gres/").replace("=", ":").split(":")
        # Task CPUs and licences share this field with GRES; a no_consume GRES is a mere label.
        if name == "cpu" or name.startswith("license") or "no_consume" in rest:
            continue
        count = _size(rest.pop()) if rest and _SIZE.fullmatch(rest[-1]) else 1
        for key in (name, f"{name}:{rest[0]}") if rest and rest[0] else (name,):
            if count:
                found[key] = found.get(key, 0) + count
    return found


def _parse_tres(text: str) -> Resources:
    """`cpu=4,mem=62.50G,node=1,billing=4,gres/gpu=2,gres/gpu:a100=2`."""
    found: Resources = {}
    for name, _, value in (item.partition("=") for item in text.split(",")):
        if name == "mem":
            found["memory"] = _size(value, bare_unit="M")
        elif name in ("cpu", "node") or name.startswith("gres/"):
            found[name.removeprefix("gres/")] = _size(value)
    return found


@lru_cache(maxsize=65536)
def parse_request(
    tres: str, per_job: str, per_node: str, per_socket: str, per_task: str, nodes: int, sockets: int, tasks: int
) -> Resources:
    """A job's total. Without accounting `tres` lacks the GPUs, which then come from the other four."""
    total = _parse_tres(tres)
    total.pop("node", None)
    if "cpu" in total:
        total["cpu"] = max(total["cpu"], nodes)
    for text, times in ((per_job, 1), (per_node, nodes), (per_socket, nodes * sockets), (per_task, tasks)):
        for name, count in parse_gres(text).items():
            total[name] = max(total.get(name, 0), count * times)
    return {name: checked(value, name) for name, value in total.items() if value}


@lru_cache(maxsize=65536)
def parse_needs(
    nodes: int,
    min_cpus: int,
    per_node: str,
    exclusive: bool,
    required: str,
    excluded: str,
    constraint: str,
    reservation: str,
    heterogeneous: bool,
) -> Needs:
    plain = not re.search(r"[\[\]()*]", constraint) and not ("|" in constraint and "&" in constraint)
    unmodelled = "the other components of its heterogeneous job" if heterogeneous else ""
    options = constraint.replace(",", "&").split("|") if constraint and plain else []
    on_each = parse_gres(per_node) | ({"cpu": min_cpus} if min_cpus > 1 else {})
    try:
        validate(required)
        validate(excluded)
    except ValueError:
        # Its owner wrote them, and must not be able to make the cluster look unreadable.
        required, excluded, unmodelled = "", "", "the nodes that it names"
    return Needs(
        nodes=checked(nodes, "the number of nodes"),
        # squeue cannot tell `-N 1` from no -N at all.
        may_spread=True,
        per_node={name: checked(amount, name) for name, amount in on_each.items()},
        exclusive=exclusive,
        required_nodes=required,
        excluded_nodes=excluded,
        features=tuple(tuple(option.split("&")) for option in options),
        reservation=reservation,
        unmodelled=unmodelled if plain else f"its constraint {constraint}",
    )
