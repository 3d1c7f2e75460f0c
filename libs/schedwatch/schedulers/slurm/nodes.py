"""A cluster's nodes from poll to poll, with what the rest of the reader asks of them kept up to date."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from schedwatch.model.changes import revised
from schedwatch.model.observation import Node
from schedwatch.schedulers.listing import Listing
from schedwatch.schedulers.slurm.node_states import failed_a_launch
from schedwatch.schedulers.slurm.records import NOTHING, Overhead

_NO_OVERHEAD = Overhead()


class Nodes:
    """Follows a listing, and gives each observation its nodes as a revision of the last one's."""

    def __init__(self, listing: Listing[Any, Any, Node]) -> None:
        self.listing = listing
        self.by_name: dict[str, Node] = {}
        # How many nodes each queue has, and how many of them are up with no job.
        self.of_queue, self.idle = Counter[str](), Counter[str]()
        self.failed_a_launch: dict[str, Node] = {}
        # Whether the last update has shown a node join or leave a queue or a reservation.
        self.regrouped = False
        self._overheads: Mapping[str, Overhead] | None = None

    def update(self, overheads: Mapping[str, Overhead] | None) -> None:
        """After the listing has changed. `overheads` are those that it does not show, if they have been read."""
        records, replaced = self.listing.records, self.listing.take_replaced()
        self.regrouped = False
        for name, old in replaced.items():
            self._change(old, records.get(name))
        outdated = replaced if overheads == self._overheads else records
        changed = {name: _with_overhead(records[name], overheads) for name in outdated if name in records}
        self.by_name = revised(self.by_name, changed, [name for name in replaced if name not in records])
        self._overheads = overheads

    def _change(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and _groups(old) == _groups(new)):
            self.regrouped = True
            _count(self.of_queue, old, new)
        _count(self.idle, _if_idle(old), _if_idle(new))
        if old:
            self.failed_a_launch.pop(old.name, None)
        if new and failed_a_launch(new):
            self.failed_a_launch[new.name] = new


def _groups(node: Node) -> object:
    return node.queues, node.reserved, node.state == "maintenance"


def _if_idle(node: Node | None) -> Node | None:
    return node if node and node.state == "up" and not (node.allocated or node.reserved) else None


def _count(by_queue: Counter[str], old: Node | None, new: Node | None) -> None:
    for queue in new.queues if new else ():
        by_queue[queue] += 1
    for queue in old.queues if old else ():
        by_queue[queue] -= 1
        if not by_queue[queue]:
            del by_queue[queue]


def _with_overhead(node: Node, overheads: Mapping[str, Overhead] | None) -> Node:
    if overheads is None:
        return node
    uncertain = node.uncertain
    # While a job is completing, all of its node is in doubt.
    if uncertain != node.capacity:
        uncertain = {name: each for name, each in uncertain.items() if name != "memory"} or NOTHING
    overhead = overheads.get(node.name, _NO_OVERHEAD).of(int(node.capacity.get("cpu", 0)))
    return replace(node, overhead=overhead, uncertain=uncertain)
