"""The words of each diagnosis, with its evidence. "It" is the job."""

from collections import Counter

from schedwatch.analysis.fit import Fit, Shortage
from schedwatch.analysis.node_index import NodeSet
from schedwatch.model import words
from schedwatch.model.hostlist import abridge
from schedwatch.model.observation import Job, Queue


def _names(fit: Fit, nodes: NodeSet) -> str:
    return abridge(fit.node_index.names(nodes), 80)


def _unchecked(rules: list[str]) -> str:
    return f" Not considered: {words.clip(', '.join(rules), 140)}." if rules else ""


def scheduler_says(job: Job) -> str:
    if job.reason is None:
        return "The scheduler gives no reason."
    if job.reason.inferred:
        return f"It waits because {words.clip(job.reason.describe(), 220)}."
    return f"By the scheduler's account, it waits because {words.clip(job.reason.describe(), 160)}."


def behind_maintenance() -> str:
    return "It waits for maintenance, under way or due before it would end."


def no_nodes() -> str:
    return "Its queue has no nodes at all."


def planned() -> str:
    return "It seems to fit now, but the scheduler has planned a later start for it."


def queue_closed(job: Job) -> str:
    return f"{words.listing(job.queues)} {words.verb(len(job.queues))} closed."


def own_reservation(job: Job) -> str:
    return f"It waits for room in its reservation, {words.clip(job.needs.reservation)}."


def cannot_place(fit: Fit) -> str:
    if not fit.in_queue:
        lack = "no node is known to serve its queue"
    elif not fit.request:
        lack = "nothing that it asks for is reported by the nodes"
    else:
        lack = "it fits only if split unevenly or over more nodes"
    return f"Cannot tell: {lack}."


def too_few_nodes(fit: Fit) -> str:
    needs, found = fit.job.needs, fit.candidates.bit_count()
    if needs.required_nodes and not needs.features and fit.in_queue.bit_count() >= fit.count:
        return f"It can never fit: it asks for {words.clip(needs.required_nodes)}, which its queue lacks."
    wanted = words.plural(fit.count, "node")
    if needs.features:
        wanted += " with " + words.clip(" or ".join(" and ".join(all_of) for all_of in needs.features))
    return f"It can never fit: it needs {wanted}, and its queue has {found or 'none'} that it may use."


def too_large(shortage: Shortage) -> str:
    wanted, most = (words.amount(shortage.resource, shortage.wanted), words.quantity(shortage.resource, shortage.most))
    if shortage.over == 1:
        return f"It can never fit: it needs {wanted} on one node, and the largest has {most}."
    if shortage.over is None:
        return f"It can never fit: it needs {wanted}, and all its nodes together have {most}."
    return f"It can never fit: it needs {wanted} on {shortage.over} nodes, and the largest {shortage.over} have {most}."


def over_queue_limit(job: Job, queue: Queue) -> str:
    if queue.max_nodes is not None and job.needs.nodes > queue.max_nodes:
        wanted, most = words.plural(job.needs.nodes, "node"), words.number(queue.max_nodes)
    elif queue.max_seconds is not None and (job.time_limit_seconds or 0) > queue.max_seconds:
        wanted, most = words.duration(job.time_limit_seconds or 0), words.duration(queue.max_seconds)
    else:
        return ""
    return f"It can never fit: it asks for {wanted}, and {queue.name} allows {most}."


def nodes_out(fit: Fit, blamed: NodeSet) -> str:
    nodes = fit.node_index.members(blamed)
    state = nodes[0].state if len({node.state for node in nodes}) == 1 else "unhealthy"
    reasons = Counter(sorted(node.reason for node in nodes if node.reason))
    quoted = "".join(f' "{words.clip(reason, 60)}"' for reason, _ in reasons.most_common(1))
    named = _names(fit, blamed) + quoted + (" and other reasons" if len(reasons) > 1 else "")
    if blamed & fit.required:
        return f"It asks for {'a node that is' if len(nodes) == 1 else 'nodes that are'} {state}: {named}."
    suitable, up = fit.suitable.bit_count(), (fit.suitable & fit.node_index.up).bit_count()
    if len(nodes) == suitable:
        return f"Every node that could take it is {state}: {named}."
    text = f"{len(nodes):,} of the {suitable:,} nodes that could take it {words.verb(len(nodes))} {state}: {named}."
    if up < fit.count:
        return f"{text} It needs {fit.count:,}, and {up:,} {words.verb(up)} up."
    return f"{text} The {up:,} that {words.verb(up)} up {words.verb(up, 'has', 'have')} no room for it."


def kept_for_another(fit: Fit, kept: NodeSet) -> str:
    return f"There is room on {_names(fit, kept)}, but it is kept for a job that is ahead and needs more."


def reserved(fit: Fit, held: NodeSet) -> str:
    by = [item.name for item in fit.reservations if fit.node_index.named(item.nodes) & held]
    named = f" ({words.clip(words.listing(by, 3))})" if by else ""
    return f"There is room on {_names(fit, held)}, but a reservation{named} holds it, now or before the job would end."


def not_running(fit: Fit, asleep: NodeSet) -> str:
    states = " or ".join(sorted({node.state.replace("_", " ") for node in fit.node_index.members(asleep)}))
    return f"Cannot tell: it would fit on {_names(fit, asleep)} ({states})."


def _also_out(fit: Fit) -> str:
    out = fit.suitable & fit.node_index.unhealthy
    return f" Out of service: {_names(fit, out)}." if out else ""


def fragmented(fit: Fit, nodes: NodeSet) -> str:
    resource = fit.scarcest(nodes)
    free, each = fit.node_index.free.total(resource, nodes), fit.share[resource]
    able = (fit.node_index.free.at_least(resource, each) & nodes).bit_count()
    text = f"Enough is free, but in pieces: {words.amount(resource, free)} free"
    if not able:
        most = words.quantity(resource, fit.node_index.free.total(resource, nodes, 1))
        text += f", at most {most} on a node, and it needs {words.quantity(resource, each)}."
    elif able < fit.count:
        text += f", with {words.quantity(resource, each)} on only {able:,} of the {fit.count:,} nodes that it needs."
    elif fit.job.needs.exclusive:
        text += ", and it needs whole nodes."
    else:
        text += ", but not on the nodes that have the rest of what it needs."
    return text + _also_out(fit)


def full(fit: Fit, nodes: NodeSet) -> str:
    node_index = fit.node_index
    resource = min(fit.request, key=lambda name: (node_index.free.total(name, nodes) / fit.request[name], name))
    free, total = node_index.free.total(resource, nodes), node_index.capacity.total(resource, nodes)
    where = "The nodes that could take it are" if fit.suitable != fit.in_queue else "The queue is"
    wanted = words.quantity(resource, fit.request[resource])
    return f"{where} full: {words.share(resource, free, total)} free, and it needs {wanted}.{_also_out(fit)}"


def fits_in_doubt(fit: Fit, usable: NodeSet, unchecked: list[str]) -> str:
    return f"Cannot tell: there is room on {_names(fit, usable)}.{_unchecked(unchecked)}"


def not_started(fit: Fit, usable: NodeSet, unchecked: list[str]) -> str:
    return f"It fits now on {_names(fit, usable)}, and is not being started.{_unchecked(unchecked)}"
