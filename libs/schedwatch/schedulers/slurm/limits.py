"""Turns Slurm's associations and QOS into the Limits that cover the waiting jobs.

For each setting and resource, the first of these that has it holds: the partition's QOS, the job's QOS, the
associations. A job's QOS with the flag OverPartQOS goes before the partition's. Of the associations, the user's own
holds in full, and each account above it adds its Grp limits.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain, compress, filterfalse
from typing import TypeVar

from msgspec.structs import replace

from schedwatch.model.limits import BILLING, JOBS, LICENSE, NODES, JobClass, Limit
from schedwatch.model.observation import Queue
from schedwatch.schedulers.slurm.jobs import Waiting
from schedwatch.schedulers.slurm.limits_table import BURST_BUFFER, KINDS, Association, Qos, Setting

T = TypeVar("T")
KeyT = TypeVar("KeyT")

_ROOT = "root"
# The name of a Limit that stands for all those of an association or a QOS that cannot be read.
_UNREAD = "the limits"
# Slurm gives these reasons only where it enforces limits.
_LIMIT_REASON = re.compile(r"(Assoc|QOS)(Grp|Max|Min)\w+|Max\w+Per(Account|User)")
_SPELLINGS = {"cpu": ("Cpu", "CPU"), "memory": ("Mem", "Memory"), NODES: ("Node",), BILLING: ("Billing",)}
_EXEMPTING = frozenset({"PartitionTimeLimit", "PartitionMaxNodes", "PartitionMinNodes"})

# Account, user and partition.
_Key = tuple[str, str, str]


class LimitTable:
    """One reading of the associations and QOS, to be kept until the next."""

    def __init__(self, associations: Iterable[Association], qos: Iterable[Qos]) -> None:
        self._associations: dict[_Key, Association] = {}
        # Most users have no limit of their own. All that matters of their associations is that they exist.
        unlimited = defaultdict(set)
        for each in associations:
            if each.user and not each.partition and each.settings == ():
                unlimited[each.account].add(each.user)
            else:
                self._associations[each[:3]] = each
        for account, user, _ in list(self._associations):
            if user in unlimited.get(account, ()):
                unlimited[account].remove(user)
                self._associations.setdefault((account, user, ""), Association(account, user, "", "", ()))
        self._unlimited = {account: tuple(sorted(users)) for account, users in unlimited.items()}
        self._qos = {each.name: each for each in qos}
        self._builder: _Builder | None = None
        # Those who had a job waiting when last asked, and those of them who may have limits.
        self._owners: set[tuple[str, str]] = set()
        self._limited: set[tuple[str, str]] = set()

    @cached_property
    def exempt_qos(self) -> tuple[str, ...] | None:
        """The QOS whose jobs may pass a limit of their partition. None if that cannot be read."""
        if any(each.flags is None for each in self._qos.values()):
            return None
        return tuple(sorted(name for name, each in self._qos.items() if not _EXEMPTING.isdisjoint(each.flags or ())))

    def covering(self, waiting: Waiting, queues: Mapping[str, Queue], enforce: str | None) -> tuple[Limit, ...]:
        """The limits on the waiting jobs, in any queue. `enforce` is AccountingStorageEnforce, if that is known."""
        if enforce is None:
            reasons = {reason.raw for _, reason, _ in waiting.waits if reason}
            enforced, safe = any(map(_LIMIT_REASON.fullmatch, reasons)), None
        else:
            flags = set(re.findall(r"\w+", enforce.lower()))
            enforced, safe = True, not flags.isdisjoint({"safe", "all"})
            if not safe and "limits" not in flags:
                return ()
        queue_qos = {name: queue.qos for name, queue in queues.items() if queue.qos}
        # A queue whose record could not be read may have any QOS.
        unread_queues = tuple(sorted(name for name, queue in queues.items() if queue.state == "unknown"))
        unknown_qos = tuple(sorted({*waiting.qos, *queue_qos.values()} - self._qos.keys()))
        context = queue_qos, unread_queues, unknown_qos, enforced, safe
        if self._builder is None or self._builder.context != context:
            self._builder = _Builder(self._associations, self._qos, *context)
        if changed := self._owners.symmetric_difference(waiting.owners):
            self._limited -= changed
            self._limited.update(each for each in changed - self._owners if not self._is_unlimited(*each))
            self._owners ^= changed
        return self._builder.limits(self._limited, waiting.accounts, waiting.qos) if waiting.jobs else ()

    def _is_unlimited(self, account: str, user: str) -> bool:
        users = self._unlimited.get(account, ())
        return user in users[(place := bisect_left(users, user)) : place + 1]


class _Builder:
    """Makes Limits, and keeps them for as long as what they depend on stays the same."""

    def __init__(
        self,
        associations: dict[_Key, Association],
        qos: dict[str, Qos],
        queue_qos: dict[str, str],
        unread_queues: tuple[str, ...],
        unknown_qos: tuple[str, ...],
        enforced: bool,
        safe: bool | None,
    ) -> None:
        self.context = queue_qos, unread_queues, unknown_qos, enforced, safe
        self._associations, self._qos, self._queue_qos, self._safe = associations, qos, queue_qos, safe
        self._unread_queues = unread_queues
        # Without the flags and factors, neither the order of the limits nor their size is certain.
        self._enforced = enforced and all(each.flags is not None for each in qos.values())
        self._children: dict[str, list[str]] = defaultdict(list)
        self._partitions: dict[tuple[str, str], list[str]] = defaultdict(list)
        for each in associations.values():
            if not each.user:
                self._children[each.parent].append(each.account)
            elif each.partition:
                self._partitions[each.account, each.user].append(each.partition)
        self._setting_in: dict[tuple[str, str], set[str]] = defaultdict(set)
        for name, one in qos.items():
            for setting in one.settings:
                self._setting_in[setting.name, setting.resource].add(name)
        # A QOS may have these, and so waive an association's.
        self._hidden = {setting.name for each in qos.values() for setting in each.settings if setting.allowed is None}
        self._unknown = frozenset(unknown_qos)
        self._scaling = frozenset(name for name, each in qos.items() if each.limit_factor not in (0, 1))
        self._weights = {name: each.usage_factor for name, each in qos.items() if each.usage_factor != 1}
        # The time limits of their jobs are weighed too.
        self._retimed = frozenset(
            name for name, weight in self._weights.items() if not weight or self._has(name, "UsageFactorSafe")
        )
        self._of_user: dict[tuple[str, str], list[Limit]] = {}
        self._of_qos: dict[str, list[Limit]] = {}
        self._classes: dict[tuple[str, str], tuple[JobClass, JobClass]] = {}
        self._of_account: dict[str, list[Limit]] = {}
        # By account, those of its lineage that have limits.
        self._limited_above: dict[str, tuple[str, ...]] = {}

    def limits(
        self, owners: Iterable[tuple[str, str]], accounts: Collection[str], job_qos: Iterable[str]
    ) -> tuple[Limit, ...]:
        above = set(chain.from_iterable(_kept(self._limited_above, accounts, self._limited_lineage)))
        found = [
            *_kept(self._of_user, sorted(owners), self._user_limits),
            *map(self._of_account.__getitem__, sorted(above)),
            *_kept(self._of_qos, sorted({*job_qos, *self._queue_qos.values()}), self._qos_limits),
        ]
        if self._unread_queues:
            found.append([Limit(name=_UNREAD, only=JobClass(queues=self._unread_queues))])
        return tuple(chain.from_iterable(found))

    def _limited_lineage(self, account: str) -> tuple[str, ...]:
        lineage = self._lineage(account)
        return tuple(compress(lineage, _kept(self._of_account, lineage, self._account_limits)))

    def _lineage(self, account: str) -> list[str]:
        """The account, and those above it as far as they can be seen."""
        found = []
        while account and account not in found:
            found.append(account)
            known = self._associations.get((account, "", ""))
            account = known.parent if known else ""
        return found

    def _user_limits(self, owner: tuple[str, str]) -> list[Limit]:
        account, user = owner
        # In a partition where the user has an association of its own, the general one neither holds nor counts.
        own = tuple(sorted(self._partitions.get((account, user), ())))
        general = Limit(name=_UNREAD, user=user, account=account, accounts=(account,), apart=JobClass(queues=own))
        found = self._association_limits(general, (account, user, ""))
        for partition in own:
            whose = replace(general, only=JobClass(queues=(partition,)), apart=JobClass())
            found += self._association_limits(whose, (account, user, partition))
        return found

    def _account_limits(self, account: str) -> list[Limit]:
        if (known := self._associations.get((account, "", ""))) and known.settings == ():
            return []
        below, unvisited = set(), [] if account == _ROOT else [account]
        while unvisited:
            below.add(each := unvisited.pop())
            unvisited += [child for child in self._children.get(each, ()) if child not in below]
        whose = Limit(name=_UNREAD, account=account, accounts=tuple(sorted(below)))
        return self._association_limits(whose, (account, "", ""))

    def _association_limits(self, whose: Limit, key: _Key) -> list[Limit]:
        known = self._associations.get(key)
        if known is None or known.settings is None:
            return [whose]
        found: list[Limit] = []
        for setting in known.settings:
            # An account's other limits are only defaults, which its users' associations already show.
            if whose.user or setting.name.startswith("Grp"):
                ((waived, altered),) = _kept(self._classes, [setting[:2]], self._association_classes)
                found += self._filled(replace(whose, waived=waived, altered=altered), "Assoc", setting)
        return found

    def _association_classes(self, setting: tuple[str, str]) -> tuple[JobClass, JobClass]:
        """The jobs for which a QOS waives this limit of any association, and those for which it alters it."""
        name, resource = setting
        names = ("MaxJobsPerUser", "MaxJobsPerAccount") if name == "MaxJobs" else (name,)
        waiving = {qos for each in names for qos in self._setting_in[each, resource]}
        scaling = self._scaling if name in ("GrpTRES", "MaxTRES") else frozenset()
        return JobClass(qos=tuple(sorted(waiving)), queues=self._queues_of(waiving)), self._altered(name, scaling)

    def _qos_limits(self, name: str) -> list[Limit]:
        whose = Limit(name=_UNREAD, qos=name, only=JobClass(qos=(name,), queues=self._queues_of({name})))
        if name not in self._qos:
            return [whose]
        found: list[Limit] = []
        for setting in self._qos[name].settings:
            others = self._setting_in[setting.name, setting.resource] - {name} if setting.allowed is not None else set()
            over = tuple(sorted(other for other in others if self._has(other, "OverPartQOS")))
            waived = JobClass(qos=over, queues=() if self._has(name, "OverPartQOS") else self._queues_of(others))
            # A relative limit is a percentage, of the cluster or of a partition.
            relative = {name} if self._has(name, "Relative") and "TRES" in setting.name else set()
            altered = self._altered(setting.name, relative)
            found += self._filled(replace(whose, waived=waived, altered=altered), "QOS", setting)
        return found

    def _altered(self, name: str, by_qos: Collection[str]) -> JobClass:
        qos = {*by_qos, *self._unknown}
        retimed = () if KINDS[name].measure == "held" else self._retimed
        queues = {*self._queues_of(qos), *self._unread_queues}
        return JobClass(qos=tuple(sorted({*qos, *retimed})), queues=tuple(sorted(queues)))

    def _filled(self, whose: Limit, owner: str, setting: Setting) -> Iterator[Limit]:
        kind = KINDS[setting.name]
        limit = replace(
            whose,
            name=setting.name,
            resource=setting.resource,
            measure=kind.measure,
            per=kind.per,
            allowed=None if setting.resource.startswith(BURST_BUFFER) else setting.allowed,
            minimum=setting.name == "MinTRES",
            enforced=self._enforced and setting.enforced and setting.name not in self._hidden,
            weights={} if kind.measure == "held" or kind.per == "job" else self._weights,
            used=None if kind.per in ("job", "node") else setting.used,
            reasons=_reasons(owner, setting.name, setting.resource),
        )
        if kind.measure != "spent" or self._safe is False:
            yield limit
        # With "safe", a job starts only if the budget lasts to its end. GrpWall then leaves running jobs out of that.
        elif self._safe and setting.resource != JOBS:
            yield replace(limit, measure="spent_or_booked")
        else:
            yield limit
            yield replace(limit, measure="spent_or_booked", enforced=False)

    def _has(self, qos: str, flag: str) -> bool:
        return flag in (self._qos[qos].flags or ())

    def _queues_of(self, qos: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(queue for queue, name in self._queue_qos.items() if name in qos))


def _kept(known: dict[KeyT, T], keys: Collection[KeyT], make: Callable[[KeyT], T]) -> Iterator[T]:
    """Unlike a cache of methods, it makes no circle, which would keep an old table until the next collection."""
    for key in filterfalse(known.__contains__, keys):
        known[key] = make(key)
    return map(known.__getitem__, keys)


@lru_cache(maxsize=1024)
def _reasons(owner: str, name: str, resource: str) -> tuple[str, ...]:
    """Slurm's spelling is irregular, so this gives each that it could be."""
    spellings = _SPELLINGS.get(resource, ("License",) if resource.startswith(LICENSE) else ("GRES",))
    stems = dict.fromkeys(KINDS[name].reason.format(owner=owner, tres=tres) for tres in spellings)
    return tuple(stem + end for stem in stems for end in ("", "NotSatisfied" if name == "MinTRES" else "Limit"))
