"""Slurm's spellings of resources."""

import re
from collections import Counter
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from schedwatch.model.hostlist import count
from schedwatch.model.records import Resources

MEBIBYTE = 2**20
ABSENT = frozenset({"", "N/A", "(null)", "n/a"})

# A request is shown as it was typed: 80g and 80GiB count in powers of 1,024, and 80GB in powers of 1,000.
_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([KMGTP])(i?B)?)?", re.IGNORECASE)
_SHARDS_USED = re.compile(r"\bshard:(?:([^:,(]+):|\(null\):)?\d+\(([^)]*)\)")
_BINDING = re.compile(r"\([^)]*\)")


@lru_cache(maxsize=1024)
def parse_size(text: str, bare_unit: str = "") -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not an amount")
    base = 1000 if (match[3] or "").upper() == "B" else 1024
    power = "KMGTP".find((match[2] or bare_unit or "-").upper()) + 1
    return round(float(match[1]) * int(base**power))


@lru_cache(maxsize=4096)
def parse_gres(text: str) -> Resources:
    """A node's `gpu:h100:2(S:0,1),shard:8`, or a job's `gres/gpu:2`, `gres:gpu` or `gres/gpu=2`."""
    found: Resources = {}
    if text in ABSENT:
        return found
    for item in _BINDING.sub("", text).split(","):
        name, *rest = item.removeprefix("gres:").removeprefix("gres/").replace("=", ":").split(":")
        # Task CPUs and licences share this field with GRES.
        if name == "cpu" or name.startswith("license"):
            continue
        # Slurm never counts such a GRES as used, so a job needs only a node that has enough.
        rest = [word for word in rest if word != "no_consume"]
        amount = parse_size(rest.pop()) if rest and _SIZE.fullmatch(rest[-1]) else 1
        for key in (name, f"{name}:{rest[0]}") if rest and rest[0] else (name,):
            if amount:
                found[key] = found.get(key, 0) + amount
    return found


def parse_tres(text: str) -> Resources:
    """`cpu=4,mem=62.50G,node=1,billing=4,gres/gpu=2,gres/gpu:a100=2`."""
    found: Resources = {}
    for item in text.split(","):
        name, _, value = item.partition("=")
        if name == "mem":
            found["memory"] = parse_size(value, bare_unit="M")
        elif name in ("cpu", "node") or name.startswith("gres/"):
            found[intern(name.removeprefix("gres/"))] = parse_size(value)
    return found


class Shards(NamedTuple):
    """What a node's shards take from it, for `Node.blocked` and `Node.uncertain`."""

    blocked: Resources
    uncertain: Resources


@lru_cache(maxsize=1024)
def taken_by_shards(gres: str, used: str) -> Shards:
    """A GPU with a shard in use cannot be given whole, and all of a job's shards on a node come from one GPU."""
    has, taken = parse_gres(gres), parse_gres(used)
    if "shard" not in has or "gpu" not in has:
        return Shards({}, {})
    shared, left, only_listed = Counter[str](), [0], False
    for kind, devices in _SHARDS_USED.findall(used):
        if only_listed := devices.startswith("IDX:"):
            in_use = 0 if devices == "IDX:N/A" else count(f"gpu[{devices[4:]}]")
        else:
            left += (parts := [int(of) - int(part) for part, of in re.findall(r"(\d+)/(\d+)", devices) if int(part)])
            in_use = len(parts)
        shared += Counter({name: in_use for name in ("gpu", f"gpu:{kind}") if name in has})
    any_whole = taken.get("gpu", 0) + shared["gpu"] < has["gpu"]
    on_one_gpu = has["shard"] // has["gpu"]
    # 22.05 lists the shared GPUs, and not how much of each is left. It may also give one away whole.
    in_doubt = only_listed and bool(shared)
    most_free = on_one_gpu if any_whole else on_one_gpu - 1 if in_doubt else max(left)
    shards = [name for name in has if name.startswith("shard")]
    blocked = {name: amount for name in shards if (amount := has[name] - taken.get(name, 0) - most_free) > 0}
    uncertain = dict.fromkeys(shards, 1 if any_whole else most_free) if in_doubt else {}
    return Shards(blocked, uncertain | shared) if in_doubt and any_whole else Shards(blocked | shared, uncertain)
