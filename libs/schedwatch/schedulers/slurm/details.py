"""What `squeue -O` leaves unclear about a waiting job, and the other commands that show it.

It prints the same for `-N 1 -n 8` as for `-n 8`, and for --mem as for --mem-per-cpu. Before 24.05 it has no field
for excluded nodes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from schedwatch.model.observation import MemoryUnit, Unread
from schedwatch.schedulers.slurm.requests import Options, least_nodes, memory_unit
from schedwatch.schedulers.slurm.tres import ABSENT

_SHOWN_JOB = re.compile(
    r"^JobId=(\d+) (?:ArrayJobId=(\d+) )?.*? NumNodes=(\S+) NumCPUs=.*? MinMemory(CPU|Node)=", re.MULTILINE
)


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

    def completed(self, options: Options, number: str, array: str, tres: str, megabytes: int | None) -> Options:
        """With `unread` naming what is still unclear."""
        shown, unread = self.shown.get(array), list[Unread]()
        nodes, max_nodes, excluded = least_nodes(tres, options), options.max_nodes, options.excluded_nodes
        # Where no most is set, squeue repeats the least. That matters only for what could spread.
        if max_nodes == options.nodes and (
            options.gres_per_job or (options.tasks > nodes and not options.tasks_per_node)
        ):
            if not shown:
                unread.append("max_nodes")
            elif not shown.has_max_nodes:
                max_nodes = 0
        unit = None if megabytes is None else memory_unit(tres, megabytes) or (shown.memory_per if shown else None)
        if megabytes and not unit and not options.memory_per_gres.startswith("gres"):
            unit = "node"
            unread.append("memory_per")
        if self.excluded is not None:
            excluded = self.excluded.get(number, "")
            if number not in self.excluded:
                unread.append("excluded_nodes")
        return options._replace(
            nodes=nodes, max_nodes=max_nodes, memory_per=unit, excluded_nodes=excluded, unread=tuple(unread)
        )


NO_DETAILS = Details({}, None)


def parse_shown(text: str, names: Iterable[str]) -> dict[str, Shown]:
    """The output of `scontrol -o show job`, in which what users have typed can look like fields, or like a job.

    Only a job's name comes before the fields that are read here, so the `names` of the jobs are taken out first.
    """
    for name in sorted({name for name in names if "=" in name or "\n" in name}, key=len, reverse=True):
        text = text.replace(f" JobName={name} UserId=", " UserId=")
    found = _SHOWN_JOB.findall(text)
    times = Counter(number for number, *_ in found)
    return {
        array or number: Shown(not nodes.isdigit(), "cpu" if unit == "CPU" else "node")
        for number, array, nodes, unit in found
        if times[number] == 1
    }


def parse_excluded(text: str) -> dict[str, str]:
    """The output of `squeue -o %A,%x`."""
    listed = re.findall(r"^(\d+),(.*)", text, re.MULTILINE)
    return {number: "" if nodes in ABSENT else nodes for number, nodes in listed}
