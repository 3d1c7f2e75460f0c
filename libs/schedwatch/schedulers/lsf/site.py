"""How a cluster is set up: which hosts each queue has, and its rules. It is made anew only when that changes."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from math import inf
from operator import or_

from schedwatch.model.observation import Policy, Queue
from schedwatch.model.records import Resources
from schedwatch.schedulers.lsf.facts import Facts, Hardware
from schedwatch.schedulers.lsf.host_sets import HostSets
from schedwatch.schedulers.lsf.hosts import Host
from schedwatch.schedulers.lsf.queues import QueueRules, limits_of

_UNKNOWN = Hardware()
_NO_QUEUE = Queue(name="(no known queue)", restricted=True, oversubscribe=None)


def shape_of(host: Host, hardware: Mapping[str, Hardware]) -> object:
    """All of a host that a Site depends on."""
    return host.slots, host.slots_per_user, host.is_dead and not hardware.get(host.name, _UNKNOWN).memory


class Site:
    def __init__(self, hosts: Mapping[str, Host], rules: dict[str, QueueRules], facts: Facts) -> None:
        self.rules, self.facts = rules, facts
        working = sorted([name for name, host in hosts.items() if host.slots != 0])
        self.sets = sets = HostSets(working, hosts, facts)
        found = {
            words: None if words is None else sets.named(words) for words in {each.hosts for each in rules.values()}
        }
        unlimited = sets.of([name for name in working if hosts[name].slots is None])
        uncounted = sets.of([name for name in sets.names(unlimited & sets.unsized["cpus"]) if not hosts[name].is_dead])
        found = {words: None if (members or 0) & uncounted else members for words, members in found.items()}
        # A queue whose hosts, or their slots, are not all known has none, so that nothing is said of its room.
        self.members = {name: found[each.hosts] or 0 for name, each in rules.items()}
        self.complete = None not in found.values()
        self.queues_of = self._queues_by_host()

        # GPUs are not counted, but no job is to be advised to move to hosts that are named for them.
        plain = sets.all & ~reduce(or_, [has for name, has in sets.with_feature.items() if "gpu" in name.lower()], 0)
        self.queues = {
            name: each.queue(
                gpu_hosts=not self.members[name] & plain, unlimited_hosts=bool(self.members[name] & unlimited)
            )
            for name, each in rules.items()
        }
        if not self.queues_of:
            # If no node named a queue, each would be taken to serve them all.
            self.queues_of = dict.fromkeys(working, (_NO_QUEUE.name,))
            self.queues[_NO_QUEUE.name] = _NO_QUEUE
        self.limits = tuple(limits_of(rules.values(), facts))
        # Slots that are kept for a waiting job are shown on their hosts. Other jobs may pass it on the rest.
        self.policy = Policy(backfills=True, preempts=any(each.preemption for each in rules.values()), exempt_qos=())

        by_limit = defaultdict(list)
        for name in working:
            by_limit[hosts[name].slots_per_user].append(name)
        self._with_user_limit = {slots: sets.of(names) for slots, names in by_limit.items() if slots is not None}
        # The hosts that are up, and whose memory is not known.
        self.unsized = sets.of([name for name in sets.names(sets.unsized["memory"]) if not hosts[name].is_dead])
        self._most_slots = max([host.slots or 1 for host in hosts.values()])

    def _queues_by_host(self) -> dict[str, tuple[str, ...]]:
        """Hosts that have the same queues share one tuple."""
        alike, sets_of = defaultdict(list), defaultdict(list)
        for queue, hosts in self.members.items():
            alike[hosts].append(queue)
        queues = list(alike.values())
        for number, hosts in enumerate(alike):
            for name in self.sets.names(hosts):
                sets_of[name].append(number)
        joined = {
            numbers: tuple(sorted([queue for number in numbers for queue in queues[number]]))
            for numbers in set(map(tuple, sets_of.values()))
        }
        return {name: joined[tuple(numbers)] for name, numbers in sets_of.items()}

    def hardware(self, host: str) -> Hardware:
        return self.facts.hardware.get(host, _UNKNOWN)

    def presumed(self, host: Host) -> Resources:
        """What a dead host may have beyond what is shown. Without it, a job that needs the host could "never fit"."""
        if not host.is_dead or host.slots == 0 or self.hardware(host.name).memory:
            return {}
        # A host that has a slot for each CPU shows one while its CPUs are not known.
        slots = self._most_slots - 1 if host.slots in (None, 1) else 0
        amounts = {"cpu": slots, "memory": self.sets.most_memory(self.sets.all)}
        return {name: amount for name, amount in amounts.items() if amount}

    def memory_known_to(self, hosts: int) -> float:
        """The most memory of which we can tell whether these hosts have it."""
        if not hosts & self.sets.unsized["memory"]:
            return inf
        return 0 if hosts & self.unsized else self.sets.most_memory(hosts)

    def user_limits_on(self, hosts: int) -> list[int]:
        """How many slots they let one user have, where they limit that."""
        return sorted([slots for slots, limited in self._with_user_limit.items() if limited & hosts])
