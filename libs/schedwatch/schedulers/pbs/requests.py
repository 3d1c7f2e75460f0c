"""A job's `select` and `place`, as a request and its needs.

Where the model cannot say exactly what PBS would do, the needs ask for less and name what is left out. So they can show
that a job does not fit, and never wrongly that it does.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.model.hostlist import RESERVED_CHARACTERS, fold
from schedwatch.model.observation import Needs
from schedwatch.model.records import Resources
from schedwatch.model.words import clip
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.inventory import UNPLACED, Inventory, added_up
from schedwatch.schedulers.pbs.site import Rules
from schedwatch.schedulers.records import LARGEST

_CHUNK, _PART = (re.compile(rf"""(?:[^{mark}"']++|"[^"]*+"|'[^']*+')++""") for mark in "+:")
_TRUE = frozenset({"true", "t", "y", "1"})
_MOST_CHUNKS, _MOST_COMPARED = 2**31, 16
_UNEVEN = "how its chunks, which differ, would be placed"


class Chunk(NamedTuple):
    """`copies` pieces of a job, each of which must be on one host."""

    copies: int
    amounts: Resources
    features: tuple[str, ...]
    host: str
    unmodelled: str

    @property
    def total(self) -> Resources:
        return {name: amount * self.copies for name, amount in self.amounts.items()}


def feature(name: str, value: str, inventory: Inventory) -> str:
    return f"{name}={value.lower() in _TRUE if name in inventory.booleans else value}"


@lru_cache(maxsize=8192)
def parse_request(select: str, place: str, lacking: str, rules: Rules) -> tuple[Resources, Needs]:
    """`lacking` is the resource of which the scheduler says that there is too little."""
    inventory, how = rules.common.inventory, place.split(":")
    chunks = [_chunk(each, lacking, rules) for each in _CHUNK.findall(select) or [""]]
    several = len(chunks) > 1 or chunks[0].copies > 1
    by_vnode = "vscatter" in how and several and inventory.has_split_hosts
    arrangement = (
        "pack" if "pack" in how else "scatter" if {"scatter", "vscatter"} & {*how} and not by_vnode else "free"
    )
    needs = _layout(chunks, arrangement, inventory)
    # `excl` takes only whole vnodes.
    part_of_a_host = "excl" in how and inventory.has_split_hosts
    known = {*inventory.names, *inventory.labels, "host", "vnode", ""}
    doubts = (
        *(chunk.unmodelled for chunk in chunks),
        needs.unmodelled,
        by_vnode and "which vnodes its chunks would get",
        *(f"its placement by {clip(each, 40)}" for each in how if each.startswith("group=")),
        several and rules.common.has_placement_sets and "the placement sets",
        inventory.has_own_rules and "the limits and queues of single vnodes",
        lacking not in known and f"the resource {clip(lacking, 40)}",
    )
    options = tuple(dict.fromkeys(chunk.features for chunk in chunks))
    request = {name: min(amount, LARGEST) for name, amount in added_up([chunk.total for chunk in chunks]).items()}
    return request, replace(
        needs,
        features=options if all(options) else (),
        exclusive="exclhost" in how or ("excl" in how and not part_of_a_host),
        unread=("exclusive",) if part_of_a_host else (),
        reservation=rules.reservation,
        closed_queue=rules.closed_queue,
        unmodelled=next(filter(None, doubts), ""),
    )


def _chunk(written: str, lacking: str, rules: Rules) -> Chunk:
    inventory, parts = rules.common.inventory, _PART.findall(written)
    copies = min(text.whole(parts.pop(0)), _MOST_CHUNKS) if parts and parts[0].isdecimal() else 1
    amounts, features, host, doubt = Resources(), [], "", ""
    for name, quoted in (rules.default_chunk | text.fields_of(parts)).items():
        amount = text.amount(value := quoted.strip("\"'"))
        if name in inventory.names and amount is not None:
            amounts |= inventory.amounts({name: amount})
        elif name in ("host", "vnode"):
            host = inventory.hosts.get(value.lower(), value.lower()) if name == "host" else inventory.host_of(value)
            if not RESERVED_CHARACTERS.isdisjoint(host):
                host, doubt = "", f"the {name} that it names"
            elif name == "vnode" and (value != host or inventory.has_split_hosts):
                doubt = f"what is free on vnode {clip(value, 40)}"
        # PBS ignores a resource that the site has not told it to place jobs by. Only its own word shows that it does.
        elif name in inventory.labels or (name == lacking and amount is None):
            features.append(feature(name, value, inventory))
            doubt = f"which vnodes have {clip(name, 40)}" if name in inventory.uneven else doubt
        elif name not in UNPLACED and amount != 0:
            doubt = f"the resource {clip(name, 40)}"
    return Chunk(
        copies or 1,
        amounts,
        tuple(sorted(features)),
        host,
        doubt or ("" if "cpu" in amounts else "a chunk with no CPU"),
    )


def _layout(chunks: list[Chunk], arrangement: str, inventory: Inventory) -> Needs:
    hosts = sorted({chunk.host for chunk in chunks} - {""})
    count, named = sum(chunk.copies for chunk in chunks), fold(hosts)
    same_labels = all(chunk.features == chunks[0].features for chunk in chunks)
    if arrangement == "pack" or count == 1:
        return Needs(required_nodes=named, unmodelled="" if same_labels and len(hosts) < 2 else _UNEVEN)
    if all(chunk.host for chunk in chunks):
        on_each: dict[str, Resources] = {}
        for chunk in chunks:
            on_each[chunk.host] = added_up([on_each.get(chunk.host, {}), chunk.total])
        is_exact = same_labels and (arrangement != "scatter" or count == len(hosts))
        return replace(_scattered(len(hosts), list(on_each.values()), is_exact=is_exact), required_nodes=named)
    sizes = [chunk.amounts for chunk in chunks]
    alike = same_labels and not hosts and all(size == sizes[0] for size in sizes)
    if not alike and (too_large := [size for size in sizes if not _covers(inventory.largest, size)]):
        return replace(_free(1, too_large[0]), unmodelled=_UNEVEN)
    if arrangement == "scatter":
        return replace(_scattered(count, sizes, is_exact=alike), required_nodes=named)
    if hosts:
        least = _least(sizes)
        return Needs(nodes=len(hosts), may_spread=True, per_node=least, required_nodes=named, unmodelled=_UNEVEN)
    return _free(count, sizes[0]) if alike else replace(_free(*_greater_part(chunks)), unmodelled=_UNEVEN)


def _free(count: int, size: Resources) -> Needs:
    return Needs(may_spread=True, ranks=count, per_rank=size, rank_per_core=True)


def _scattered(hosts: int, sizes: list[Resources], *, is_exact: bool) -> Needs:
    """Each host takes one of these sizes."""
    if not is_exact or any(size != sizes[0] for size in sizes):
        return Needs(nodes=hosts, per_node=_least(sizes), unmodelled=_UNEVEN)
    others = {name: amount for name, amount in _least(sizes).items() if name not in ("cpu", "memory")}
    return Needs(nodes=hosts, ranks=hosts, ranks_per_node=1, per_node=others, memory_per="node")


def _least(sizes: list[Resources]) -> Resources:
    return {name: least for name in sizes[0] if (least := min([LARGEST, *(size.get(name, 0) for size in sizes)]))}


def _covers(size: Resources, other: Resources) -> bool:
    return all(size.get(name, 0) >= amount for name, amount in other.items())


def _greater_part(chunks: list[Chunk]) -> tuple[int, Resources]:
    """The size that accounts for the most of the request, and how many chunks are at least as large."""
    total, sizes = added_up([chunk.total for chunk in chunks]), [chunk.amounts for chunk in chunks]
    parts = [
        (sum(chunk.copies for chunk in chunks if _covers(chunk.amounts, size)), size)
        for size in (*sizes[:_MOST_COMPARED], _least(sizes))
    ]
    return max(parts, key=lambda part: sum(part[0] * amount / total[name] for name, amount in part[1].items()))
