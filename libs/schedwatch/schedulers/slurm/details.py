"""What `squeue -O` leaves unclear about a waiting job, and the other commands that show it.

It prints the same for `-N 1 -n 8` as for `-n 8`, and for --mem as for --mem-per-cpu. Before 24.05 it has no field
for excluded nodes.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

from schedwatch.model.observation import MemoryUnit, Unread
from schedwatch.schedulers.slurm.requests import Options, least_nodes, memory_unit
from schedwatch.schedulers.slurm.tres import ABSENT

_JOB_NUMBER = re.compile(rb"JobId=(\d+) (?:ArrayJobId=(\d+) )?")
_NODES, _MEMORY = re.compile(rb" NumNodes=(\S+) NumCPUs="), re.compile(rb" MinMemory(CPU|Node)=")


class Shown(NamedTuple):
    """What `scontrol show job` adds."""

    has_max_nodes: bool
    memory_per: MemoryUnit


class Details(NamedTuple):
    """What has been read so far."""

    # By the number of a job's array, or its own.
    shown: Mapping[str, Shown]
    # By a job's own number. None if squeue has a field for them.
    excluded: Mapping[str, str] | None


def completed(options: Options, tres: str, megabytes: int | None, shown: Shown | None, excluded: str | None) -> Options:
    """With `unread` naming what is still unclear. `shown` and `excluded` are None if they have not been read."""
    nodes, max_nodes, unread = least_nodes(tres, options), options.max_nodes, list[Unread]()
    # Where no most is set, squeue repeats the least. That matters only for what could spread.
    if max_nodes == options.nodes and (options.gres_per_job or (options.tasks > nodes and not options.tasks_per_node)):
        if not shown:
            unread.append("max_nodes")
        elif not shown.has_max_nodes:
            max_nodes = 0
    unit = None if megabytes is None else memory_unit(tres, megabytes) or (shown.memory_per if shown else None)
    if megabytes and not unit and not options.memory_per_gres.startswith("gres"):
        unit = "node"
        unread.append("memory_per")
    if excluded is None:
        unread.append("excluded_nodes")
    return options._replace(
        nodes=nodes, max_nodes=max_nodes, memory_per=unit, excluded_nodes=excluded or "", unread=tuple(unread)
    )


NO_DETAILS = Details({}, None)


def parse_shown(output: bytes, names: Iterable[str], wanted: Container[str]) -> dict[str, Shown]:
    """The output of `scontrol -o show job`, in which what users have typed can look like fields, or like a job.

    Only a job's name comes before the fields that are read here, so the `names` of the jobs are taken out first.
    """
    if odd := {name for name in names if "=" in name or "\n" in name}:
        text = output.decode(errors="replace")
        for name in sorted(odd, key=len, reverse=True):
            text = text.replace(f" JobName={name} UserId=", " UserId=")
        output = text.encode()
    found = []
    for line in BytesIO(output):
        if (job := _JOB_NUMBER.match(line)) and (key := (job[2] or job[1]).decode()) in wanted:
            nodes = _NODES.search(line, max(0, line.find(b" NumNodes=")))
            if nodes and (memory := _MEMORY.search(line, nodes.end())):
                found.append((job[1], key, _shown(not nodes[1].isdigit(), "cpu" if memory[1] == b"CPU" else "node")))
    times = Counter(number for number, *_ in found)
    return {key: shown for number, key, shown in found if times[number] == 1}


_shown = lru_cache(maxsize=4)(Shown)


def parse_excluded(text: str) -> dict[str, str]:
    """The output of `squeue -o %A,%x`."""
    listed = re.findall(r"^(\d+),(.*)", text, re.MULTILINE)
    return {number: "" if nodes in ABSENT else nodes for number, nodes in listed}
