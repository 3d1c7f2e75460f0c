"""The limits of queues, users and groups, by resources and by applications."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model import words
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Amount, Resources
from schedwatch.schedulers.yunikorn.objects import Application, GroupUsage, QueueUsage, UserUsage, YuniQueue, by_name
from schedwatch.schedulers.yunikorn.room import TOLERANCE

# The second is also written for a group's quota.
QUEUE_QUOTA, USER_QUOTA = "Not enough queue quota", "Not enough user quota"
_share = lru_cache(maxsize=4096)(words.share)


class Usage(NamedTuple):
    """`unread` names what YuniKorn would not give."""

    users: list[UserUsage]
    groups: list[GroupUsage]
    unread: str = ""


@lru_cache(maxsize=4096)
def inferred(code: ReasonCode, said: str, detail: str, *, is_said: bool = False) -> Reason:
    return Reason(code, said, inferred=not is_said, detail=detail)


class _Quota(NamedTuple):
    """A queue's, a user's or a group's maximum of one resource."""

    whose: str
    code: ReasonCode
    message: str
    resource: str
    used: Amount
    most: Amount


class _Allowance:
    """What applies to the applications of one queue, user and group. The narrowest limit is to be added first."""

    def __init__(self) -> None:
        self._quotas: list[_Quota] = []
        # For each limit on applications that is reached: its reason, and the applications that it has let in.
        self._full: list[tuple[ReasonCode, str, frozenset[str]]] = []

    def add_holder(self, holder: str, code: ReasonCode, usage: QueueUsage) -> None:
        # A maximum that is all zeros is none.
        if any((most := by_name(usage.most)).values()):
            self._add(f"{holder}'s", code, USER_QUOTA, by_name(usage.used), most)
        if 0 < usage.max_applications <= len(usage.running_applications or ()):
            allowed = words.plural(usage.max_applications, "application")
            self._full.append((code, f"{holder} may run {allowed} in {usage.queue_path}", usage.running))

    def add_queue(self, queue: YuniQueue) -> None:
        # Root's maximum is just the size of the cluster, so passing it is a lack of nodes and not of quota.
        if queue.path != "root":
            used, most = by_name(queue.allocated_resource), by_name(queue.max_resource)
            self._add(f"{queue.path}'s", "limit_global", QUEUE_QUOTA, used, most)
        admitted = queue.allocating_accepted_apps or []
        if 0 < queue.max_running_apps <= queue.running_apps + len(admitted):
            detail = f"{queue.path} may run {words.plural(queue.max_running_apps, 'application')}"
            self._full.append(("limit_global", detail, frozenset(admitted)))

    def _add(self, whose: str, code: ReasonCode, message: str, used: Resources, most: Resources) -> None:
        self._quotas += [_Quota(whose, code, message, name, used.get(name, 0), most[name]) for name in sorted(most)]

    def reason(self, application: Application, request: Resources, said: str) -> Reason | None:
        reached = None
        for whose, code, message, name, used, most in self._quotas:
            if (wanted := request.get(name)) and used + wanted > most + TOLERANCE:
                if wanted > most + TOLERANCE:
                    alone, allowed = words.amount(name, wanted), words.quantity(name, most)
                    return inferred("bad_resreq", said, f"it alone needs {alone}, and {whose} quota is {allowed}")
                detail = f"{whose} quota has {_share(name, used, most)} in use"
                reached = reached or inferred(code, said, detail, is_said=said == message)
        # YuniKorn looks at these before any quota, and they leave nothing in the log.
        for code, detail, let_in in self._full:
            if application.application_state in ("New", "Accepted") and application.id not in let_in:
                return inferred(code, said, detail)
        return reached


class Limits:
    """Those of one partition, at one poll."""

    def __init__(self, queues: dict[str, YuniQueue], usage: Usage) -> None:
        self._queues = queues
        self._users = {each.user_name: found for each in usage.users if (found := _limited(each.queues))}
        self._groups = {each.group_name: found for each in usage.groups if (found := _limited(each.queues))}
        # Of a user's groups, YuniKorn counts each application against one.
        self._group_of: dict[str, str] = {}
        for user in usage.users if self._groups else ():
            self._group_of |= user.groups or {}
        self._allowances: dict[tuple[str, str | None, str | None], _Allowance] = {}

    def reason(self, application: Application, request: Resources, said: str) -> Reason | None:
        user = application.user if application.user in self._users else None
        key = application.queue_name, user, self._group_of.get(application.id)
        return (self._allowances.get(key) or self._gather(*key)).reason(application, request, said)

    def _gather(self, queue: str, user: str | None, group: str | None) -> _Allowance:
        parts = queue.split(".")
        paths = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
        allowance = self._allowances[queue, user, group] = _Allowance()
        for usage in filter(None, map(self._users.get(user or "", {}).get, paths)):
            allowance.add_holder(user or "", "limit_user", usage)
        # `*` is one limit, which all the groups that have none of their own share.
        for usage in filter(None, map(self._groups.get(group or "", {}).get, paths)):
            allowance.add_holder(f"group {group}", "limit_global", usage)
        for each in filter(None, map(self._queues.get, paths)):
            allowance.add_queue(each)
        return allowance


def _limited(root: QueueUsage) -> dict[str, QueueUsage]:
    """By path, the queues in which it has a limit."""
    return {each.queue_path: each for each in _with_all_beneath(root) if each.most or each.max_applications}


def _with_all_beneath(usage: QueueUsage) -> Iterator[QueueUsage]:
    yield usage
    for child in usage.children or ():
        yield from _with_all_beneath(child)
