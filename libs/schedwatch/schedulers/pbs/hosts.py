"""The vnodes that pbsnodes lists, grouped by the host that they are parts of."""

import re
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter

from msgspec import Struct

from schedwatch.model.records import Resources
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.lines import Lines
from schedwatch.schedulers.records import node_name

DEFAULT_PARTITION = "pbs-default"

# pbsnodes escapes nothing, so a comment is all that lies between the attributes that surround it.
_BEFORE_COMMENT, _COMMENT, _AFTER_COMMENT = "|resources_available.", "|comment=", "|resv_enable="
_OF_EVERY_VNODE = (b"Name=", b"|Mom=", b"|state=", b"|resources_available.vnode=")
_NEXT_FIELD = re.compile(r"\|(?=[\w.]+=)|\Z")
_OWN_RULES = ("max_running", "max_user_run", "max_group_run")


class Shape(Struct, frozen=True, gc=False):
    """What stays the same of a vnode while jobs come and go."""

    name: str
    # What it has, by PBS's names: numbers and sizes, and the strings and booleans that jobs can select it by.
    amounts: Resources
    sizes: frozenset[str]
    labels: dict[str, str]
    # The resources of which PBS counts what is in use.
    counted: frozenset[str]
    queue: str
    partition: str
    has_own_rules: bool


class Vnode(Struct, frozen=True, gc=False):
    shape: Shape
    states: frozenset[str]
    comment: str
    changed_at: datetime | None
    assigned: Resources
    has_jobs: bool
    # The ids of those that it is in, now or later.
    reservations: tuple[str, ...]


class Host(Struct, frozen=True, gc=False):
    name: str
    vnodes: tuple[Vnode, ...]

    @property
    def working(self) -> list[Vnode]:
        """A host that is split also has a parent vnode, which runs nothing."""
        return [vnode for vnode in self.vnodes if vnode.shape.amounts.get("ncpus")] or list(self.vnodes)

    @property
    def shapes(self) -> list[Shape]:
        return [vnode.shape for vnode in self.vnodes]


def _fields(record: str) -> text.Fields:
    before, found, rest = record.removesuffix("\n").partition(_COMMENT)
    if (end := rest.rfind(_AFTER_COMMENT)) < 0 or _BEFORE_COMMENT not in before:
        end = next(_NEXT_FIELD.finditer(rest)).start()
    comment = {"comment": rest[:end]} if found else {}
    return text.fields_of([*rest[end + 1 :].split("|"), *before.split("|")]) | comment


def parse_vnode(record: str) -> Host:
    fields = _fields(record)
    if not (name := fields.get("Name")) or not fields.get("state"):
        raise ValueError("it has no Name or no state")
    available = text.under("resources_available.", fields)
    host = available.pop("host", "") or name.partition("[")[0]
    available.pop("vnode", None)
    # A value that begins with @ refers to that of another vnode.
    own = {key: value for key, value in available.items() if not value.startswith("@")}
    amounts = {key: amount for key, value in own.items() if (amount := text.amount(value)) is not None}
    if unread := [key for key in ("ncpus", "mem") if key in own and key not in amounts]:
        raise ValueError(f"its {unread[0]} is {own[unread[0]][:40]!r}, which is no amount")
    assigned = text.under("resources_assigned.", fields)
    shape = Shape(
        name=name,
        amounts=amounts,
        sizes=frozenset([key for key in amounts if own[key][-1] in "bwBW"]),
        labels={key: value for key, value in own.items() if key not in amounts},
        counted=frozenset(assigned.keys() & amounts.keys()),
        queue=fields.get("queue", ""),
        partition=fields.get("partition", DEFAULT_PARTITION),
        has_own_rules=fields.get("no_multinode_jobs") == "True" or not fields.keys().isdisjoint(_OWN_RULES),
    )
    vnode = Vnode(
        shape=shape,
        states=frozenset(fields["state"].lower().replace(" ", "").split(",")),
        comment=fields.get("comment", ""),
        changed_at=text.instant(fields.get("last_state_change_time")),
        assigned={key: amount for key, value in assigned.items() if (amount := text.amount(value))},
        has_jobs=bool(fields.get("jobs")),
        reservations=tuple(fields.get("resv", "").replace(",", " ").split()),
    )
    return Host(node_name(host), (vnode,))


def _is_in_a_comment(record: bytes) -> bool:
    return record.rfind(_AFTER_COMMENT.encode()) < 0 and _COMMENT.encode() in record


class HostLines(Lines[Host]):
    COMMAND, HEADING = "pbsnodes", b"Name="

    def __init__(self) -> None:
        super().__init__("node")

    def _may_go_on(self, lines: list[bytes], /) -> Iterable[bool]:
        return map(_is_in_a_comment, lines)

    def _goes_on(self, record: list[bytes], line: bytes, /) -> bool:
        is_a_vnode = all(mark in line for mark in _OF_EVERY_VNODE if mark in record[0])
        return not is_a_vnode and _AFTER_COMMENT.encode() not in record[-1]

    def _convert(self, record: bytes, /) -> Host | None:
        return None if record.isspace() else parse_vnode(text.decode(record))

    def _names(self, hosts: Iterable[Host], /) -> Iterable[str]:
        return map(attrgetter("name"), hosts)

    def _merge(self, hosts: list[Host], /) -> Host:
        vnodes = {vnode.shape.name: vnode for host in hosts for vnode in host.vnodes}
        return Host(hosts[0].name, tuple([vnodes[name] for name in sorted(vnodes)]))
