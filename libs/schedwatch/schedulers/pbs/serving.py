"""Which queues each host serves. PBS has no list of that."""

from collections import defaultdict
from collections.abc import Collection

from schedwatch.model.hostlist import expand
from schedwatch.schedulers.pbs.hosts import Host
from schedwatch.schedulers.pbs.requests import feature
from schedwatch.schedulers.pbs.reservations import Reservations
from schedwatch.schedulers.pbs.site import Site

# A queue, and the features that a chunk of one of its jobs asks for.
Asked = tuple[str, tuple[str, ...]]


def other_than_default(asked: Collection[Asked], site: Site) -> frozenset[Asked]:
    """Those that replace a label of their queue's `default_chunk`, each with only such labels."""
    found, inventory = set(), site.common.inventory
    for queue, features in asked:
        defaults = site.rules(queue).default_chunk
        own = tuple([each for each in features if each.partition("=")[0] in defaults])
        if not {feature(name, value, inventory) for name, value in defaults.items()}.issuperset(own):
            found.add((queue, own))
    return frozenset(found)


class Serving:
    """A queue that has hosts tied to it uses only those, and the other queues share the rest.

    Of those, it has the hosts that match its `default_chunk`, or what one of its jobs asks for in place of that.
    """

    def __init__(
        self, site: Site, hosts: Collection[Host], reservations: Reservations | None, others: Collection[Asked]
    ) -> None:
        self._site, inventory = site, site.common.inventory
        tied = {vnode.shape.queue for host in hosts for vnode in host.vnodes}
        wanted = [
            (queue, partition, frozenset(feature(name, value, inventory) for name, value in labels))
            for (partition, labels), queues in site.queues_by_defaults().items()
            for queue in queues
        ]
        wanted += [(queue, site.partitions[queue], frozenset(own)) for queue, own in others if queue in site.partitions]
        # By the queue that a vnode must be tied to, if any, and by its partition; and then by features.
        self._queues: dict[tuple[str, str], dict[frozenset[str], list[str]]] = defaultdict(lambda: defaultdict(list))
        for queue, partition, features in wanted:
            self._queues[queue if queue in tied else "", partition][features].append(queue)
        self._reserved: dict[str, set[str]] = defaultdict(set)
        for queue, name in reservations.of_queue.items() if reservations else ():
            for host in expand(reservations.by_id[name].nodes) if reservations and name in reservations.by_id else ():
                self._reserved[host].add(queue)
        self._known: dict[object, tuple[str, ...]] = {}

    def queues_of(self, host: Host, features: tuple[str, ...]) -> tuple[str, ...]:
        places = frozenset((vnode.shape.queue, vnode.shape.partition) for vnode in host.working)
        named = {name.partition(".")[0] for vnode in host.vnodes for name in vnode.reservations}
        reserved = frozenset(named.union(self._reserved.get(host.name, ())) & self._site.queues.keys())
        if (found := self._known.get(key := (places, features, reserved))) is None:
            options = (option for place in places for option in self._queues.get(place, {}).items())
            matching = {queue for wanted, queues in options if wanted.issubset(features) for queue in queues}
            found = self._known[key] = tuple(sorted(matching | reserved))
        return found
