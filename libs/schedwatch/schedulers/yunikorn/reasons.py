"""Why a request waits. YuniKorn's log often misleads or is empty, so it is checked against quotas and nodes."""

from collections.abc import Iterator
from functools import lru_cache

from schedwatch.model import words
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Node
from schedwatch.model.reasons import Reason, ReasonCode
from schedwatch.model.records import Resources
from schedwatch.schedulers.kubernetes.reasons import parse_message
from schedwatch.schedulers.yunikorn.objects import Application, Ask, QueueUsage, UserUsage, YuniQueue, resources

QUEUE_QUOTA, USER_QUOTA = "Not enough queue quota", "Not enough user quota"
# Written after every other entry, whatever the cause.
_NOISE = ("Preemption ", "Victims picked")
# The log is never cleared. An entry that has stopped recurring while others go on is history.
_FRESH_NANOSECONDS = 120 * 10**9
_TOLERANCE = 1e-6


@lru_cache(maxsize=4096)
def logged_reason(message: str) -> Reason:
    """A message taken at its word."""
    codes: dict[str, ReasonCode] = {QUEUE_QUOTA: "limit_global", USER_QUOTA: "limit_user"}
    if message in codes:
        return Reason(codes[message], message)
    if message.startswith("No fit on required node"):
        return Reason("no_resource", message)
    return Reason("unknown", message) if message.startswith(_NOISE) else parse_message(message)


def _over(request: Resources, used: Resources, most: Resources) -> str:
    """The first resource that the request would take past its maximum."""
    for name in sorted(most):
        if request.get(name) and used.get(name, 0) + request[name] > most[name] + _TOLERANCE:
            return name
    return ""


def _has_room(node: Node, request: Resources) -> bool:
    return all(
        node.allocated.get(name, 0) + node.foreign.get(name, 0) + amount <= node.capacity.get(name, 0) + _TOLERANCE
        for name, amount in request.items()
    )


def _path_to_root(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def _usages(usage: QueueUsage) -> Iterator[QueueUsage]:
    yield usage
    for child in usage.children or ():
        yield from _usages(child)


class ReasonFinder:
    """Finds why the requests of one partition wait."""

    def __init__(self, queues: dict[str, YuniQueue], users: list[UserUsage], nodes: list[Node], now: int) -> None:
        self._queues, self._nodes, self._now = queues, nodes, now
        self._usage = {(user.user_name, each.queue_path): each for user in users for each in _usages(user.queues)}
        self._fits: dict[tuple[tuple[str, float], ...], tuple[list[str], int]] = {}
        self._reasons: dict[tuple[object, ...], tuple[Reason | None, str]] = {}

    def reason(self, application: Application, ask: Ask) -> tuple[Reason | None, str]:
        """The reason, and the nodes that are known to refuse the request although they have room."""
        fresh = [entry for entry in ask.allocation_log or () if entry.last_occurrence >= self._now - _FRESH_NANOSECONDS]
        relevant = [entry for entry in fresh if not entry.message.startswith(_NOISE)]
        latest = max(relevant or fresh, key=lambda entry: entry.last_occurrence, default=None)
        said, request = latest.message if latest else "", resources(ask.resource)
        key = (application.id, said, ask.required_node_id, *request.items())
        if key not in self._reasons:
            limit = self._limit(application, request, said)
            self._reasons[key] = (limit, "") if limit else self._by_nodes(request, said, ask.required_node_id)
        return self._reasons[key]

    def _limit(self, application: Application, request: Resources, said: str) -> Reason | None:
        paths, user = _path_to_root(application.queue_name), application.user
        queues = [self._queues[path] for path in paths if path in self._queues]
        usages = [self._usage[user, path] for path in paths if (user, path) in self._usage]
        quotas: list[tuple[str, ReasonCode, str, Resources, Resources]] = []
        for queue in queues:
            # Root's maximum is just the size of the cluster, so passing it is a lack of nodes and not of quota.
            if queue.path != "root":
                used, most = resources(queue.allocated_resource), resources(queue.max_resource)
                quotas.append((f"{queue.path}'s", "limit_global", QUEUE_QUOTA, used, most))
        for usage in usages:
            used, most = resources(usage.resource_usage), resources(usage.max_resources)
            quotas.append((f"{user}'s", "limit_user", USER_QUOTA, used, most))
        for whose, _, _, _, most in quotas:
            if name := _over(request, {}, most):
                wanted, allowed = words.amount(name, request[name]), words.quantity(name, most[name])
                detail = f"it alone needs {wanted}, and {whose} quota is {allowed}"
                return Reason("bad_resreq", said, inferred=True, detail=detail)
        for whose, code, message, used, most in quotas:
            if name := _over(request, used, most):
                detail = f"{whose} quota has {words.share(name, used.get(name, 0), most[name])} in use"
                return Reason(code, said, inferred=said != message, detail=detail)
        # A limit on applications leaves nothing in the log.
        if application.application_state in ("New", "Accepted"):
            for queue in queues:
                admitted = queue.allocating_accepted_apps or []
                if 0 < queue.max_running_apps <= queue.running_apps + len(admitted) and application.id not in admitted:
                    detail = f"{queue.path} may run {words.plural(queue.max_running_apps, 'application')}"
                    return Reason("limit_global", said, inferred=True, detail=detail)
            for usage in usages:
                running = usage.running_applications or []
                if 0 < usage.max_applications <= len(running) and application.id not in running:
                    allowed = words.plural(usage.max_applications, "application")
                    detail = f"{user} may run {allowed} in {usage.queue_path}"
                    return Reason("limit_user", said, inferred=True, detail=detail)
        # A group's quota is not among what was checked above.
        return logged_reason(said) if said == USER_QUOTA else None

    def _by_nodes(self, request: Resources, said: str, required: str) -> tuple[Reason | None, str]:
        with_room, large_enough = self._fit(request)
        if required and all(node.name != required for node in self._nodes):
            return Reason("host_unavail", said, inferred=True, detail=f"there is no node {required}"), ""
        if self._nodes and not large_enough:
            return Reason("bad_resreq", said, inferred=True, detail="no node is large enough"), ""
        stated = logged_reason(said) if said and said != QUEUE_QUOTA and not said.startswith(_NOISE) else None
        # Selectors and taints are tried only on nodes with room, which on a full cluster are the odd few.
        if stated and (required or len(with_room) * 2 >= large_enough):
            return stated, ""
        if stated or not with_room or (required and required not in with_room):
            refusing = fold(with_room) if stated else ""
            return Reason("no_resource", said, inferred=True, detail="no node that it may use has room"), refusing
        return Reason("unknown", said) if said and not said.startswith(_NOISE) else None, ""

    def _fit(self, request: Resources) -> tuple[list[str], int]:
        """The nodes that have room for it now, and how many ever could."""
        key = tuple(request.items())
        if key not in self._fits:
            able = [node for node in self._nodes if all(node.capacity.get(name, 0) >= amount for name, amount in key)]
            with_room = [node.name for node in able if node.state == "up" and _has_room(node, request)]
            self._fits[key] = with_room, len(able)
        return self._fits[key]
