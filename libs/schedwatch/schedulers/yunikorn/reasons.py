"""Why a request waits. YuniKorn's log often misleads or is empty, so it is checked against quotas and nodes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model import words
from schedwatch.model.observation import Job, Node
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Amount, Resources
from schedwatch.schedulers.kubernetes.reasons import parse_message
from schedwatch.schedulers.yunikorn.objects import (
    Amounts,
    Application,
    LogEntry,
    QueueUsage,
    UserUsage,
    YuniQueue,
    resources,
)
from schedwatch.schedulers.yunikorn.room import TOLERANCE, Room

QUEUE_QUOTA, USER_QUOTA = "Not enough queue quota", "Not enough user quota"
# Written after every other entry, whatever the cause.
_NOISE = ("Preemption ", "Victims picked")
# The log is never cleared. An entry that has stopped recurring while others go on is history.
_FRESH_NANOSECONDS = 120 * 10**9
_share = lru_cache(maxsize=4096)(words.share)


@lru_cache(maxsize=4096)
def logged_reason(message: str) -> Reason:
    """A message taken at its word."""
    codes: dict[str, ReasonCode] = {QUEUE_QUOTA: "limit_global", USER_QUOTA: "limit_user"}
    if message in codes:
        return Reason(codes[message], message)
    if message.startswith("No fit on required node"):
        return Reason("no_resource", message)
    return Reason("unknown", message) if message.startswith(_NOISE) else parse_message(message)


def last_words(log: list[LogEntry]) -> tuple[LogEntry, ...]:
    """Of a log in the order of its times, the entries that may give the reason, the best first."""
    for entry in reversed(log):
        if not entry.message.startswith(_NOISE):
            return entry, log[-1]
    return tuple(log[-1:])


@lru_cache(maxsize=4096)
def _inferred(code: ReasonCode, said: str, detail: str, *, inferred: bool = True) -> Reason:
    return Reason(code, said, inferred=inferred, detail=detail)


class _Quota(NamedTuple):
    """A queue's or a user's maximum of one resource."""

    whose: str
    code: ReasonCode
    message: str
    resource: str
    used: Amount
    most: Amount


class _Limits:
    """What a queue, and those above it, allow a user. Users with no limits of their own share one."""

    def __init__(self, queues: list[YuniQueue], user: str, usages: list[QueueUsage]) -> None:
        self._quotas: list[_Quota] = []
        # For each limit on applications that is reached: its reason, and the applications that it has let in.
        self._full: list[tuple[ReasonCode, str, set[str]]] = []
        for queue in queues:
            # Root's maximum is just the size of the cluster, so passing it is a lack of nodes and not of quota.
            if queue.path != "root":
                self._add(f"{queue.path}'s", "limit_global", QUEUE_QUOTA, queue.allocated_resource, queue.max_resource)
            admitted = queue.allocating_accepted_apps or []
            if 0 < queue.max_running_apps <= queue.running_apps + len(admitted):
                detail = f"{queue.path} may run {words.plural(queue.max_running_apps, 'application')}"
                self._full.append(("limit_global", detail, set(admitted)))
        for usage in usages:
            self._add(f"{user}'s", "limit_user", USER_QUOTA, usage.resource_usage, usage.max_resources)
            running = usage.running_applications or []
            if 0 < usage.max_applications <= len(running):
                allowed = words.plural(usage.max_applications, "application")
                self._full.append(("limit_user", f"{user} may run {allowed} in {usage.queue_path}", set(running)))

    def _add(self, whose: str, code: ReasonCode, message: str, used: Amounts, most: Amounts) -> None:
        for name, amount in sorted(resources(most).items()):
            self._quotas.append(_Quota(whose, code, message, name, resources(used).get(name, 0), amount))

    def reason(self, application: Application, request: Resources, said: str) -> Reason | None:
        reached = None
        for whose, code, message, name, used, most in self._quotas:
            if (wanted := request.get(name)) and used + wanted > most + TOLERANCE:
                if wanted > most + TOLERANCE:
                    alone, allowed = words.amount(name, wanted), words.quantity(name, most)
                    return _inferred("bad_resreq", said, f"it alone needs {alone}, and {whose} quota is {allowed}")
                detail = f"{whose} quota has {_share(name, used, most)} in use"
                reached = reached or _inferred(code, said, detail, inferred=said != message)
        if reached:
            return reached
        # A limit on applications leaves nothing in the log.
        for code, detail, let_in in self._full:
            if application.application_state in ("New", "Accepted") and application.id not in let_in:
                return _inferred(code, said, detail)
        # A group's quota is not among what was checked above.
        return logged_reason(said) if said == USER_QUOTA else None


def _path_to_root(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def _usages(usage: QueueUsage) -> Iterator[QueueUsage]:
    yield usage
    for child in usage.children or ():
        yield from _usages(child)


class ReasonFinder:
    """Finds why the requests of one partition wait, at one poll."""

    def __init__(self, queues: dict[str, YuniQueue], users: list[UserUsage], nodes: list[Node], now: int) -> None:
        self._queues, self._room, self._fresh_from = queues, Room(nodes), now - _FRESH_NANOSECONDS
        # By user and queue, where the user has a limit.
        self._limited: dict[str, dict[str, QueueUsage]] = {}
        for user in users:
            if limited := {
                each.queue_path: each for each in _usages(user.queues) if each.max_resources or each.max_applications
            }:
                self._limited[user.user_name] = limited
        self._limits: dict[tuple[str, str | None], _Limits] = {}
        self._by_request: dict[tuple[str, str, int], tuple[Reason | None, str]] = {}

    def reason(self, application: Application, job: Job, logged: tuple[LogEntry, ...]) -> tuple[Reason | None, str]:
        """The reason, and the nodes that are known to refuse the request although they have room."""
        said, request, required = "", job.request, job.needs.required_nodes
        for entry in logged:
            if entry.last_occurrence >= self._fresh_from:
                said = entry.message
                break
        whose = application.queue_name, application.user if application.user in self._limited else None
        if limit := (self._limits.get(whose) or self._read_limits(*whose)).reason(application, request, said):
            return limit, ""
        # Equal requests are mostly one object, and each outlives this finder.
        if (found := self._by_request.get(key := (said, required, id(request)))) is None:
            found = self._by_request[key] = self._by_nodes(request, said, required)
        return found

    def _read_limits(self, queue: str, user: str | None) -> _Limits:
        paths, limited = _path_to_root(queue), {} if user is None else self._limited[user]
        queues = [self._queues[path] for path in paths if path in self._queues]
        limits = _Limits(queues, user or "", [limited[path] for path in paths if path in limited])
        self._limits[queue, user] = limits
        return limits

    def _by_nodes(self, request: Resources, said: str, required: str) -> tuple[Reason | None, str]:
        room = self._room
        with_room, large_enough = room.count(request)
        if required and required not in room.places:
            return _inferred("host_unavail", said, f"there is no node {required}"), ""
        if room.places and not large_enough:
            return _inferred("bad_resreq", said, "no node is large enough"), ""
        stated = logged_reason(said) if said and said != QUEUE_QUOTA and not said.startswith(_NOISE) else None
        # Selectors and taints are tried only on nodes with room, which on a full cluster are the odd few.
        if stated and (required or with_room * 2 >= large_enough):
            return stated, ""
        if stated or not with_room or (required and not room.is_on(required, request)):
            refusing = room.host_list(request) if stated else ""
            return _inferred("no_resource", said, "no node that it may use has room"), refusing
        return Reason("unknown", said) if said and not said.startswith(_NOISE) else None, ""
