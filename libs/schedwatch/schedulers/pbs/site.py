"""How the cluster is set up: its queues and limits, and what reading a job of each queue depends on."""

import re
from collections import defaultdict

from msgspec import Struct

from schedwatch.model.limits import LICENSE, Limit
from schedwatch.model.observation import Policy, Queue, QueueState
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.hosts import DEFAULT_PARTITION
from schedwatch.schedulers.pbs.inventory import UNPLACED, Inventory
from schedwatch.schedulers.pbs.limits import Entry, entries_of, limits_of
from schedwatch.schedulers.pbs.reservations import Reservations
from schedwatch.schedulers.pbs.routing import closed_destination, why_not_routed
from schedwatch.schedulers.pbs.server import Server
from schedwatch.schedulers.pbs.text import Fields

_RESERVATION_QUEUE = re.compile(r"[RSM][0-9]+")
_RESTRICTIONS = ("acl_", "resources_min.", "resources_max.", "resources_default.", "from_route_only")
# By default, the jobs of a queue with this priority preempt others.
_EXPRESS_PRIORITY = 150


class Common(Struct, frozen=True, kw_only=True):
    """What holds for the jobs of every queue."""

    inventory: Inventory
    licenses: tuple[str, ...]
    is_large: bool
    has_placement_sets: bool
    has_project_limits: bool
    may_have_reservations: bool
    # By the scheduler's comment on a job that it holds back.
    limits: dict[str, tuple[Entry, Limit]]


class Rules(Struct, frozen=True, eq=False):
    """All that the record of a job depends on, beside its own line. Caches know it by its identity."""

    queue: str
    common: Common
    default_chunk: Fields
    reservation: str = ""
    # Why all its jobs wait, if it routes them or its reservation has not begun.
    reason: Reason | None = None
    closed_queue: str = ""

    @property
    def own(self) -> object:
        """What differs from queue to queue."""
        return self.default_chunk, self.reservation, self.reason, self.closed_queue


class Site:
    def __init__(
        self, server: Server, queues: dict[str, Fields], reservations: Reservations | None, inventory: Inventory
    ) -> None:
        self._attributes = queues
        self.routing = {name for name, fields in queues.items() if fields["queue_type"].lower().startswith("r")}
        # By queue. Where pbs_rstat has not listed it, a queue's name and size still tell.
        self.reserved = {
            name: name
            for name, fields in queues.items()
            if _RESERVATION_QUEUE.fullmatch(name) and "resources_available.ncpus" in fields
        } | (reservations.of_queue if reservations else {})
        # The partition of each queue that shares the cluster's nodes.
        self.partitions = {
            name: fields.get("partition", DEFAULT_PARTITION)
            for name, fields in queues.items()
            if name not in self.routing and name not in self.reserved
        }
        self.queues = {name: self._queue(name, fields, inventory) for name, fields in queues.items()}
        self.policy = Policy(
            renews_reasons=True, preempts=any(queue.tier >= _EXPRESS_PRIORITY for queue in self.queues.values())
        )

        entries = list(entries_of(server.fields))
        counters = {each.resource for each in entries if each.attribute.startswith("resources_available.")}
        licenses = sorted(counters - inventory.names.keys() - UNPLACED - {"nodect"})
        entries = [each for each in entries if each.attribute.removeprefix("resources_available.") not in licenses]
        entries += [each for name in self.partitions for each in entries_of(queues[name], name)]
        limits = limits_of(entries, inventory.names | {name: LICENSE + name for name in licenses})
        self.limits = tuple(limits.values())
        self.common = Common(
            inventory=inventory,
            licenses=tuple(licenses),
            is_large=server.is_large,
            has_placement_sets=server.is_on("node_group_enable"),
            has_project_limits=any(each.noun == "project" for each in entries),
            may_have_reservations=reservations is None or bool(reservations.by_id),
            limits={
                entry.comment: (entry, limit)
                for entry, limit in limits.items()
                if not entry.attribute.startswith("resources_available.")
            },
        )
        self._default_chunk = {"ncpus": "1"} | text.under("default_chunk.", server.fields)
        self._rules = {
            name: Rules(
                name,
                self.common,
                self._default_chunk | text.under("default_chunk.", fields),
                self.reserved.get(name, ""),
                self._reason(name, fields),
                closed_destination(name, queues) if name in self.routing else "",
            )
            for name, fields in queues.items()
        }

    def rules(self, queue: str) -> Rules:
        """An ended job's queue may be gone."""
        return self._rules.get(queue) or self._rules.setdefault(queue, Rules(queue, self.common, self._default_chunk))

    def queues_by_defaults(self) -> dict[tuple[str, frozenset[tuple[str, str]]], list[str]]:
        """The queues that share the nodes, by their partition and the labels that they give their jobs' chunks."""
        found, labels = defaultdict(list), self.common.inventory.labels
        for name, partition in self.partitions.items():
            defaults = self._rules[name].default_chunk
            found[partition, frozenset((key, defaults[key]) for key in defaults.keys() & labels)].append(name)
        return found

    def _queue(self, name: str, fields: Fields, inventory: Inventory) -> Queue:
        enabled, started = fields.get("enabled") == "True", fields.get("started") == "True"
        # That of a reservation is stopped until the reservation begins, which is no fault.
        state: QueueState = (
            "open" if name in self.reserved or (enabled and started) else "draining" if started else "closed"
        )
        has_rules = any(key.startswith(_RESTRICTIONS) and key != "resources_max.walltime" for key in fields)
        has_rules |= not inventory.labels.issuperset(text.under("default_chunk.", fields))
        priority = fields.get("Priority", "")
        return Queue(
            name=name,
            state=state,
            refuses_jobs=state == "closed" and not enabled,
            max_seconds=text.seconds(fields.get("resources_max.walltime", "")),
            restricted=has_rules or name not in self.partitions,
            tier=-text.whole(priority[1:]) if priority.startswith("-") else text.whole(priority),
        )

    def _reason(self, name: str, fields: Fields) -> Reason | None:
        if name in self.reserved and fields.get("started") != "True":
            return Reason("reservation", inferred=True, detail="its reservation has not begun")
        return why_not_routed(name, self._attributes) if name in self.routing else None
