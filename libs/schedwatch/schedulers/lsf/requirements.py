"""A resource requirement, such as `select[gpu] rusage[mem=100] span[ptile=8]`, and the layout that it asks for."""

import re
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.model.observation import Needs
from schedwatch.model.records import Resources
from schedwatch.schedulers.lsf import cells
from schedwatch.schedulers.records import LARGEST

_SECTION = re.compile(r"\b([a-z]{1,10}) ?\[((?:[^\[\]]++|\[[^\[\]]*+\])*+)\]")
_SPAN = re.compile(r"(hosts|ptile)=(-?\d{1,9})")
_MEMORY = re.compile(r"mem=([^/]+)(?:/(task|host|job))?")


class Requirement(NamedTuple):
    """`memory` is in bytes, for each "task", "host" or "job". If that is not said, the site's settings decide."""

    select: str = ""
    one_host: bool = False
    tasks_per_host: int = 0
    memory: int = 0
    memory_for: str = ""
    # It gives the memory back while it runs.
    memory_expires: bool = False
    # A part that we cannot weigh.
    unread: str = ""


@lru_cache(maxsize=4096)
def parse_requirement(text: str, memory_unit: int) -> Requirement:
    if "{" in text:
        return Requirement(unread="its compound or alternative resource requirement")
    # What is in no section is a selection.
    found, selections = Requirement(), [_SECTION.sub("", text).strip(" -")]
    for section, content in _SECTION.findall(text):
        if section == "select":
            selections.append(content)
        elif section == "rusage":
            found = _with_usage(found, content.replace(" ", ""), memory_unit)
        elif section == "span" and (span := _SPAN.fullmatch(content.replace(" ", ""))) and int(span[2]):
            found = _with_span(found, span[1], int(span[2]))
        elif section != "order":
            found = found._replace(unread=f"its {section}[] requirement")
    return found._replace(select=" && ".join([f"({each})" for each in selections if each.strip()]))


def _with_span(found: Requirement, word: str, number: int) -> Requirement:
    if word == "ptile":
        return found._replace(tasks_per_host=max(number, 0))
    return found._replace(unread="its span[] requirement") if number > 1 else found._replace(one_host=number == 1)


def _with_usage(found: Requirement, usage: str, memory_unit: int) -> Requirement:
    if "||" in usage:
        return found._replace(unread="the resources that it reserves")
    for item in filter(None, re.split("[:,]", usage)):
        if (memory := _MEMORY.fullmatch(item)) and memory_unit and (amount := cells.size(memory[1], memory_unit)):
            found = found._replace(memory=amount, memory_for=memory[2] or "")
        elif item.startswith(("duration=", "decay=")):
            found = found._replace(memory_expires=True)
        elif not re.fullmatch(r"\w+=0(\.0*)?", item):
            found = found._replace(unread="the resources that it reserves")
    return found


@lru_cache(maxsize=4096)
def demand(slots: int, wanted: Requirement, exclusive: bool, hosts: int = 0) -> tuple[Resources, Needs]:
    """`hosts` is how many it has been given."""
    needs, each = Needs(nodes=hosts or 1, ranks=slots, exclusive=exclusive), wanted.tasks_per_host
    if not hosts and 0 < each < slots and not wanted.one_host:
        needs = replace(needs, nodes=ceil(slots / each), ranks_per_node=each)
        if last := slots % each:
            unmodelled = "how its tasks are split, as its last host gets fewer"
            needs = replace(needs, ranks_per_node=0, per_node={"cpu": last}, unmodelled=unmodelled)
    elif not (hosts or each or wanted.one_host):
        needs = replace(needs, may_spread=slots > 1)
    if not wanted.memory:
        return {"cpu": slots}, needs
    if wanted.memory_for == "task":
        times, needs = slots, replace(needs, memory_per="cpu")
    elif wanted.memory_for == "job":
        times = 1
    else:
        is_clear = wanted.memory_for or hosts or slots == 1
        times, needs = needs.nodes, replace(needs, memory_per="node", unread=() if is_clear else ("memory_per",))
    return {"cpu": slots, "memory": min(wanted.memory * times, LARGEST)}, needs
