"""A host, with its vnodes, as one node."""

from collections.abc import Sequence

from msgspec.structs import replace

from schedwatch.model.observation import OUT_OF_SERVICE, Node, NodeState
from schedwatch.model.records import Resources
from schedwatch.model.words import clip
from schedwatch.schedulers.pbs.hosts import Host, Vnode
from schedwatch.schedulers.pbs.inventory import Inventory, added_up

# A vnode can have several of these, and the first decides. One that sleeps or is being set up may be `down` too.
_STATES: dict[str, NodeState] = {
    "sleep": "powered_off",
    **dict.fromkeys(("provisioning", "wait-provisioning"), "starting"),
    **dict.fromkeys(("down", "stale", "unresolvable"), "down"),
    "state-unknown": "unresponsive",
    **dict.fromkeys(("offline", "offline_by_mom"), "drained"),
    "maintenance": "maintenance",
    "initializing": "starting",
}
_UP = frozenset({"free", "job-busy", "job-exclusive", "job-sharing", "resv-exclusive", "busy"})
# Such a vnode takes no job, whatever it has left. A `busy` one has too high a load.
_TAKEN = frozenset({"job-exclusive", "busy"})
_WRITTEN_BY_PBS = ("node down: ", "offlined by hook ")


def _state(vnode: Vnode) -> NodeState:
    if vnode.states <= _UP:
        return "up"
    return next((state for word, state in _STATES.items() if word in vnode.states), "unknown")


def is_reserved_whole(host: Host) -> bool:
    return any("resv-exclusive" in vnode.states for vnode in host.vnodes)


def features_of(host: Host, inventory: Inventory) -> tuple[str, ...]:
    """A string may be a list, of which a job names one. A boolean that is not set is false."""
    found = set()
    for vnode in host.working:
        labels = dict.fromkeys(inventory.booleans, "False") | vnode.shape.labels
        found |= {f"{name}={each.strip()}" for name, value in labels.items() for each in value.split(",")}
    return tuple(sorted(found))


def _left(vnodes: Sequence[Vnode], inventory: Inventory) -> Resources:
    left = [
        {name: max(amount - vnode.assigned.get(name, 0), 0) for name, amount in vnode.shape.amounts.items()}
        for vnode in vnodes
    ]
    return inventory.amounts(added_up(left))


def node_of(host: Host, inventory: Inventory, of_its_jobs: Resources | None) -> Node:
    """What is assigned on a reserved host is the reservation's share. So `of_its_jobs` is given in place of that."""
    states = [(_state(vnode), vnode) for vnode in host.working]
    assigned = inventory.amounts(added_up([vnode.assigned for vnode in host.vnodes]))
    node = Node(
        name=host.name,
        state="up",
        capacity=inventory.amounts(added_up([vnode.shape.amounts for vnode in host.vnodes])),
        allocated=assigned if of_its_jobs is None else of_its_jobs,
        reserved=of_its_jobs is not None,
    )
    out = [vnode for state, vnode in states if state in OUT_OF_SERVICE]
    if all(state != "up" for state, _ in states):
        first = (out or host.working)[0]
        busy = node.allocated or any(vnode.has_jobs for vnode in host.vnodes)
        state = _state(first)
        return _with_reason(node, "draining" if state == "drained" and busy else state, first)
    # A chunk may span a host's vnodes, but can have nothing of one that has no CPU left.
    taken = _TAKEN | {"job-busy"} if len(states) > 1 else _TAKEN
    unusable = [vnode for state, vnode in states if vnode not in out and (state != "up" or vnode.states & taken)]
    node = replace(node, blocked=_left(unusable, inventory)) if unusable and not node.reserved else node
    if not out:
        return node
    missing = _left(out, inventory)
    node = _with_reason(node, "degraded", out[0])
    which = f"{', '.join(vnode.shape.name for vnode in out[:4])} {','.join(sorted(out[0].states - _UP))}"
    return replace(
        node,
        reason=f"{which}: {node.reason}" if out[0].comment else which,
        capacity={name: amount - missing.get(name, 0) for name, amount in node.capacity.items()},
        missing=missing,
    )


def _with_reason(node: Node, state: NodeState, vnode: Vnode) -> Node:
    # These words say more than our state does.
    unusual = sorted(vnode.states - _UP - {"down", "offline", "state-unknown"})
    reason = vnode.comment or (f"PBS says {clip(','.join(unusual), 60)}" if unusual else "")
    by_pbs = "offline_by_mom" in vnode.states or vnode.comment.startswith(_WRITTEN_BY_PBS)
    return replace(node, state=state, reason=reason, reason_at=vnode.changed_at, automatic=by_pbs or None)
