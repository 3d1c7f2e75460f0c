"""What the nodes have to do with a wait, in words."""

from schedwatch.analysis.explain.holders import describe_holders
from schedwatch.model import diagnosis as facts
from schedwatch.model import words
from schedwatch.model.hostlist import abridge, expand
from schedwatch.model.observation import Reservation

_ROOM = {
    "fits": "It fits now on {}, and is not being started.",
    "planned_later": "It seems to fit now on {}, but the scheduler has planned a later start for it.",
    "in_doubt": "Cannot tell: there is room on {}.",
    "may_fit": "Cannot tell: it may just fit on {}.",
    "busy": "Cannot tell: there is no room on {}, but the scheduler may preempt jobs there, or run it beside them.",
    "powered_off": "It would fit on {}, switched off by power saving. They will be started for it.",
    "state_unknown": "Cannot tell: it would fit on {}, whose state is unknown.",
}
_UNUSABLE = {
    "closed": "{} is closed.",
    "no_nodes": "Its queue has no nodes at all.",
    "nodes_not_known": "Cannot tell: no node is known to serve its queue.",
}


def some(nodes: str) -> str:
    return abridge(expand(nodes), 80)


def too_few_nodes(fact: facts.TooFewNodes) -> str:
    if fact.required:
        return f"It can never fit: it asks for {words.clip(fact.required)}, which its queue lacks."
    return f"It can never fit: {_too_few(fact)}."


def _too_few(fact: facts.TooFewNodes) -> str:
    features = words.clip(" or ".join(" and ".join(all_of) for all_of in fact.features))
    having = " and ".join(filter(None, (features, words.amounts(fact.each))))
    wanted = words.plural(fact.needed, "node") + (f" with {having}" if having else "")
    return f"it needs {wanted}, and its queue has {fact.found or 'none'} that it may use"


def too_large(fact: facts.TooLarge) -> str:
    return f"It can never fit: {_too_large(fact)}."


def scale_up(fact: facts.ScaleUp) -> str:
    waits = f"It is for {words.clip(fact.by)} to provide a node, and none has come."
    if fact.lacking is None:
        return waits
    lacking = _too_large(fact.lacking) if isinstance(fact.lacking, facts.TooLarge) else _too_few(fact.lacking)
    return f"No present node can take it: {lacking}. {waits}"


def _too_large(fact: facts.TooLarge) -> str:
    needed, most = words.amount(fact.resource, fact.needed), words.quantity(fact.resource, fact.most)
    if fact.resource == "ranks":
        needed, most = f"room for {words.plural(fact.needed, 'task')}", f"room for {most}"
    if fact.over == 1:
        return f"it needs {needed} on one node, and the largest has {most}"
    if fact.over is None:
        return f"it needs {needed}, and all its nodes together have {most}"
    return f"it needs {needed} on {fact.over} nodes, and the largest {fact.over} have {most}"


def over_queue_limit(fact: facts.OverQueueLimit) -> str:
    asked, allowed = words.plural(fact.asked, "node"), words.number(fact.allowed)
    if fact.limit == "seconds":
        asked, allowed = words.duration(fact.asked), words.duration(fact.allowed)
    allows = "takes no fewer than" if fact.limit == "min_nodes" else "allows"
    return f"It can never fit: it asks for {asked}, and {words.clip(fact.queue)} {allows} {allowed}."


def queue_unusable(fact: facts.QueueUnusable) -> str:
    said = f' The scheduler says: "{words.clip(fact.reason, 160)}"' if fact.reason else ""
    return _UNUSABLE[fact.why].format(words.clip(fact.queue)) + said


def nodes_out(fact: facts.NodesOut) -> str:
    state, quoted = fact.state or "unhealthy", f' "{words.clip(fact.reason, 60)}"' if fact.reason else ""
    named = some(fact.nodes) + quoted + (" and other reasons" if fact.other_reasons else "")
    if fact.required:
        return f"It asks for {'a node that is' if fact.count == 1 else 'nodes that are'} {state}: {named}."
    if fact.count == fact.suitable:
        return f"Every node that could take it is {state}: {named}."
    text = (
        f"{fact.count:,} of the {fact.suitable:,} nodes that could take it {words.verb(fact.count)} {state}: {named}."
    )
    if fact.up < fact.needed:
        return f"{text} It needs {fact.needed:,}, and {fact.up:,} {words.verb(fact.up)} up."
    return f"{text} The {fact.up:,} that {words.verb(fact.up)} up {words.verb(fact.up, 'has', 'have')} no room for it."


def system_hold(fact: facts.SystemHold) -> str:
    where = f" on {some(fact.nodes)}" if fact.nodes else ""
    where += f' ("{words.clip(fact.node_reason, 60)}")' if fact.node_reason else ""
    said = f': "{words.clip(fact.raw, 160)}"' if fact.raw else ""
    return f"It failed to start{where}, and the scheduler holds it until an operator releases it{said}."


def reserved(fact: facts.Reserved, clock: words.Clock) -> str:
    reservation = fact.reservation
    begun = reservation is None or reservation.starts_at <= clock.now
    if fact.own:
        own = f"its reservation, {words.clip(fact.own)}"
        if reservation and not begun:
            return f"It waits for {own}, which begins at {clock.tell(reservation.starts_at)}."
        return f"It waits for room in {own}."
    if reservation is None:
        where = f" on {some(fact.nodes)}" if fact.nodes else ""
        if fact.maintenance:
            return f"It waits for maintenance{where}, under way or due before it would end."
        return f"The nodes that it needs are reserved: {some(fact.nodes)}."
    name, end = words.clip(reservation.name), clock.tell(reservation.ends_at)
    holder = f"It waits for maintenance: reservation {name}" if fact.maintenance else f"Reservation {name}"
    if begun:
        when = f"holds {some(fact.nodes)} until {end}"
    else:
        when = f"takes {some(fact.nodes)} from {clock.tell(reservation.starts_at)} to {end}, before the job would end"
    return f"{holder} {when}.{'' if fact.maintenance else _who_may_use(reservation)}"


def _who_may_use(reservation: Reservation) -> str:
    groups = []
    for noun, listed in (("user", reservation.users), ("account", reservation.accounts)):
        if listed:
            # A list of names with a minus lets in all but those.
            names, all_but = [name.removeprefix("-") for name in listed], listed[0].startswith("-")
            who = f"every {noun} but" if all_but else words.verb(len(names), noun, f"{noun}s")
            groups.append(f"{who} {words.clip(words.listing(names))}")
    return f" It is for {' and '.join(groups)}." if groups else ""


def kept(fact: facts.Kept, clock: words.Clock) -> str:
    room = f"There is room on {some(fact.nodes)}, but"
    if not fact.job:
        return f"{room} it is kept for a job that is ahead and needs more."
    planned = f"planned to start at {clock.tell(at)}" if (at := fact.planned_at) and at > clock.now else ""
    about = ", ".join(filter(None, (words.clip(fact.user, 40), planned)))
    job = f"{words.clip(fact.job)} ({about})" if about else words.clip(fact.job)
    if fact.passed_over:
        return f"{room} job {job} is ahead, and the scheduler has not let this one pass it."
    return f"{room} it is kept for a job that is ahead and needs more: {job}."


def behind(fact: facts.Behind) -> str:
    return f"Queue {words.clip(fact.queue)} starts its jobs strictly in order, and {words.clip(fact.job)} is first."


def owned(fact: facts.Owned, clock: words.Clock) -> str:
    holders = describe_holders(fact.holders, clock)
    return f"There is room on {some(fact.nodes)}, but other users' jobs have asked not to share it: {holders}."


def room(fact: facts.Room) -> str:
    return _ROOM[fact.standing].format(some(fact.nodes))


def shortage(fact: facts.Shortage) -> str:
    where = "The queue is" if fact.whole_queue else "The nodes that could take it are"
    free, needed = words.share(fact.resource, fact.free, fact.capacity), words.quantity(fact.resource, fact.needed)
    return f"{where} full: {free} free, and it needs {needed}."


def pieces(fact: facts.Pieces) -> str:
    text = f"Enough is free, but in pieces: {words.amount(fact.resource, fact.free)} free"
    each = words.quantity(fact.resource, fact.needed_on_each)
    if not fact.nodes:
        return f"{text}, at most {words.quantity(fact.resource, fact.most_on_a_node)} on a node, and it needs {each}."
    if fact.nodes < fact.nodes_needed:
        return f"{text}, with {each} on only {fact.nodes:,} of the {fact.nodes_needed:,} nodes that it needs."
    if fact.whole_nodes:
        return f"{text}, and it needs whole nodes."
    if fact.ranks is not None:
        tasks = f"{fact.ranks:,} of its {fact.ranks_needed:,} tasks"
        return f"{text}. It needs {each} on each node, and the nodes that it could take have room for {tasks}."
    return f"{text}, but not on the nodes that have the rest of what it needs."


def withheld(fact: facts.Withheld) -> str:
    amount, nodes = words.amount(fact.resource, fact.amount), some(fact.nodes)
    if fact.why == "blocked" and fact.resource == "cpu":
        return f"On {nodes}, the scheduler keeps {amount} from other jobs for now."
    return {
        "overhead": f"A node keeps up to {amount} for the system.",
        "blocked": f"On {nodes}, {amount} cannot be given out beside the shards or jobs that are there.",
        "queue_cap": f"The queue's jobs together may have {amount} of each node.",
        "excluded": f"It excludes {nodes}.",
        "unhealthy": f"Out of service: {nodes}.",
    }[fact.why]
