"""How much of each flavor a ClusterQueue could have, counting what it may borrow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec import Raw

from schedwatch.model.quotas import Quota
from schedwatch.schedulers.kubernetes.kueue.objects import Quantity, QuotaHolder
from schedwatch.schedulers.kubernetes.quantities import parse_quantity, specific_name, tidy
from schedwatch.schedulers.records import record_decoder

# A flavor and a resource.
_Key = tuple[str, str]

_decode_holder = record_decoder(QuotaHolder)


class Share(NamedTuple):
    nominal: float = 0
    may_borrow: float = inf
    may_lend: float = inf
    used: float = 0


class ReadHolder(NamedTuple):
    """A ClusterQueue or a Cohort."""

    wire: QuotaHolder
    shares: dict[_Key, Share]


def read_holder(raw: Raw) -> ReadHolder:
    def amount(quantity: Quantity | None) -> float:
        return inf if quantity is None else parse_quantity(quantity)

    wire = _decode_holder(raw)
    used = {
        (flavor.name, each.name): each.total for flavor in wire.status.flavors_reservation for each in flavor.resources
    }
    shares = {
        (flavor.name, specific_name(each.name)): Share(
            *map(
                amount,
                (each.nominal_quota, each.borrowing_limit, each.lending_limit, used.get((flavor.name, each.name), 0)),
            )
        )
        for group in wire.spec.resource_groups
        for flavor in group.flavors
        for each in flavor.resources
    }
    return ReadHolder(wire, shares)


@dataclass(eq=False)
class _Member:
    """A queue or a cohort. Its figures include what those below it lend and borrow."""

    shares: Mapping[_Key, Share]
    parent: "_Member | None" = None
    quota: dict[_Key, float] = field(default_factory=lambda: defaultdict(float))
    used: dict[_Key, float] = field(default_factory=lambda: defaultdict(float))

    def __post_init__(self) -> None:
        for key, share in self.shares.items():
            self.quota[key], self.used[key] = share.nominal, share.used

    def ancestors(self) -> Iterator["_Member"]:
        member = self.parent
        while member:
            yield member
            member = member.parent

    def _kept(self, key: _Key) -> float:
        """What it does not lend."""
        return max(0, self.quota[key] - self.shares.get(key, Share()).may_lend)

    def pass_up(self) -> None:
        for key in list(self.quota) if self.parent else ():
            assert self.parent
            self.parent.quota[key] += self.quota[key] - self._kept(key)
            self.parent.used[key] += max(0, self.used[key] - self._kept(key))

    def room(self, key: _Key, *, if_idle: bool) -> float:
        used = 0 if if_idle else self.used[key]
        if self.parent is None:
            return self.quota[key] - used
        allowed = self.quota[key] + self.shares.get(key, Share()).may_borrow - max(used, self._kept(key))
        return max(0, self._kept(key) - used) + min(allowed, self.parent.room(key, if_idle=if_idle))


def quotas_of(queues: Mapping[str, ReadHolder], cohorts: Mapping[str, ReadHolder] | None) -> tuple[Quota, ...]:
    """With no `cohorts`, what a queue can borrow is not known."""
    named = cohorts or {}
    members = {name: _Member(queue.shares) for name, queue in sorted(queues.items())}
    # A cohort needs no object: its name is enough.
    parents: dict[str, _Member] = defaultdict(
        lambda: _Member({}), {name: _Member(named[name].shares) for name in named}
    )
    for holders, of_holders in ((named, parents), (queues, members)):
        for name, holder in sorted(holders.items()):
            member, parent = of_holders[name], holder.wire.spec.parent
            # Kueue admits nothing where cohorts form a circle.
            if parent and member not in (parents[parent], *parents[parent].ancestors()):
                member.parent = parents[parent]
    for member in sorted((*members.values(), *parents.values()), key=lambda each: -len(list(each.ancestors()))):
        member.pass_up()
    quotas = []
    for name, member in members.items():
        by_flavor: dict[str, dict[str, Share]] = defaultdict(dict)
        for (flavor, resource), share in member.shares.items():
            by_flavor[flavor][resource] = share
        for flavor, shares in by_flavor.items():
            known = shares if cohorts is not None or member.parent is None else {}
            free, most = (
                {resource: tidy(max(0, member.room((flavor, resource), if_idle=idle))) for resource in known}
                for idle in (False, True)
            )
            quota = Quota(
                queue=name,
                flavor=flavor,
                cohort=queues[name].wire.spec.parent,
                nominal={resource: tidy(share.nominal) for resource, share in shares.items()},
                used={resource: tidy(share.used) for resource, share in shares.items() if share.used},
                free=free,
                most=most,
            )
            quotas.append(quota)
    return tuple(quotas)
