"""The figures behind each obstacle on the nodes. Unlike a verdict, they are worked out only for a job that is shown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from schedwatch.analysis.holds import ANY_TIME, Holds
from schedwatch.analysis.placement.columns import Mask
from schedwatch.analysis.placement.fit import Fit
from schedwatch.analysis.placement.fitter import run_seconds
from schedwatch.analysis.pools import SLACK
from schedwatch.model import diagnosis as facts
from schedwatch.model.evidence import Fact, Holders
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Job, Observation, Queue
from schedwatch.model.records import Amount


def names(fit: Fit, nodes: Mask) -> str:
    return fold(fit.candidates.columns.names(nodes))


def too_large(fit: Fit) -> facts.TooLarge | facts.TooFewNodes:
    candidates, demand, needs = fit.candidates, fit.demand, fit.needs
    found = int(np.count_nonzero(candidates.nodes))
    if np.count_nonzero(candidates.required & candidates.nodes) < candidates.required_count:
        return facts.TooFewNodes(needed=demand.least_nodes, found=found, required=needs.required_nodes)
    if found < demand.least_nodes:
        return facts.TooFewNodes(needed=demand.least_nodes, found=found, features=needs.features)
    over = int(demand.most_nodes) if demand.most_nodes < found else None
    for amounts, nodes in ((fit.each, 1), (fit.total, over)):
        for resource, needed in sorted(amounts.items()):
            largest = np.sort(candidates.columns.capacity(resource)[candidates.nodes])[::-1]
            if needed > (most := float(largest[:nodes].sum())) + SLACK:
                return facts.TooLarge(resource=resource, needed=needed, most=most, over=nodes)
    room, suitable = candidates.room_on(candidates.columns.none, candidates.nodes), int(np.count_nonzero(fit.suitable))
    if suitable >= demand.least_nodes and (ranks := fit.ranks_in(room)) < demand.ranks:
        return facts.TooLarge(resource="ranks", needed=demand.ranks, most=ranks, over=over)
    return facts.TooFewNodes(needed=demand.least_nodes, found=suitable, features=needs.features, each=fit.each)


def over_queue_limit(job: Job, queue: Queue) -> Fact:
    seconds = job.needs.min_seconds or job.time_limit_seconds or 0
    if queue.max_seconds is not None and seconds > queue.max_seconds:
        return facts.OverQueueLimit(queue=queue.name, limit="seconds", asked=seconds, allowed=queue.max_seconds)
    if queue.max_nodes is None or job.needs.nodes < queue.min_nodes:
        return facts.OverQueueLimit(queue=queue.name, limit="min_nodes", asked=job.needs.nodes, allowed=queue.min_nodes)
    nodes = job.needs.nodes if job.needs.nodes > queue.max_nodes else job.needs.max_nodes or 0
    return facts.OverQueueLimit(queue=queue.name, limit="max_nodes", asked=nodes, allowed=queue.max_nodes)


def nodes_out(fit: Fit) -> facts.NodesOut:
    candidates = fit.candidates
    out = fit.suitable & candidates.unhealthy
    required = bool(np.any(out & candidates.required))
    nodes = candidates.columns.members(out & candidates.required if required else out)
    reasons = Counter(sorted(node.reason for node in nodes if node.reason))
    return facts.NodesOut(
        nodes=fold(node.name for node in nodes),
        count=len(nodes),
        state=nodes[0].state if len({node.state for node in nodes}) == 1 else None,
        reason=reasons.most_common(1)[0][0] if reasons else "",
        other_reasons=len({node.reason for node in nodes}) > 1,
        required=required,
        suitable=int(np.count_nonzero(fit.suitable)),
        up=int(np.count_nonzero(fit.suitable & candidates.columns.up & ~out)),
        needed=fit.demand.least_nodes,
    )


def reserved(fit: Fit, *, maintenance: bool) -> Fact:
    """By the first reservation to begin, of those that take any of the nodes."""
    candidates = fit.candidates
    held = fit.suitable & (candidates.maintenance if maintenance else candidates.reserved)
    for each in candidates.reservations:
        if each.maintenance == maintenance and np.any(own := held & candidates.columns.named(each.nodes)):
            return facts.Reserved(nodes=names(fit, own), maintenance=maintenance, reservation=each)
    return facts.Reserved(nodes=names(fit, held), maintenance=maintenance)


def kept(fit: Fit, holds: Holds, job: Job, observation: Observation, *, passed_over: bool) -> Fact:
    """By the first job whose hold takes any of the room."""
    room = fit.able(fit.candidates.open)
    if not (found := holds.first_to_hold(room, holds.ahead_of(job), ANY_TIME if passed_over else run_seconds(job))):
        return facts.Kept(nodes=names(fit, room & holds.for_others))
    ahead = observation.job(found[0])
    return facts.Kept(
        nodes=names(fit, found[1]), job=ahead.id, user=ahead.user, planned_at=ahead.planned_at, passed_over=passed_over
    )


def owned(fit: Fit, owners: Sequence[Job]) -> Fact:
    nodes = fit.able(fit.candidates.owned & fit.candidates.columns.up)
    return facts.Owned(nodes=names(fit, nodes), holders=holders(fit, nodes, "cpu", owners))


def holders(fit: Fit, nodes: Mask, resource: str, jobs: Iterable[Job]) -> Holders:
    named = set(fit.candidates.columns.names(nodes))
    there = (job for job in jobs if not named.isdisjoint(job.placement))
    return Holders.of(resource, ((job, _held(job, resource)) for job in there))


def _held(job: Job, resource: str) -> Amount:
    """A job that asked for any kind of GPU has the kind that its nodes have."""
    general = resource.partition(":")[0]
    of_a_kind = any(name.startswith(f"{general}:") for name in job.request)
    return job.request.get(resource if of_a_kind else general, 0)


def in_use(fit: Fit) -> Mask:
    """The suitable nodes that run jobs as usual, also those that some users have to themselves."""
    return fit.serving | (fit.suitable & fit.candidates.owned & fit.candidates.columns.up)


def shortage(fit: Fit) -> facts.Shortage:
    columns, nodes = fit.candidates.columns, in_use(fit)
    free = {resource: float(fit.free(resource).sum()) for resource in fit.total}
    resource = min(free, key=lambda name: (free[name] / fit.total[name] if fit.total[name] else inf, name))
    return facts.Shortage(
        resource=resource,
        free=free[resource],
        capacity=float(columns.capacity(resource)[nodes].sum()),
        needed=fit.total[resource],
        whole_queue=bool(np.array_equal(fit.suitable, fit.candidates.in_queue)),
    )


def pieces(fit: Fit) -> facts.Pieces:
    enough = {name: int(np.count_nonzero(fit.free(name) >= each - SLACK)) for name, each in fit.each.items()}
    # Of a request whose split is not known, only the totals are.
    resource = min(enough or fit.total, key=lambda name: (enough.get(name), name))
    free, demand = fit.free(resource), fit.demand
    ranks = fit.ranks_in(fit.candidates.room_on(fit.candidates.open)) if demand.ranks else None
    return facts.Pieces(
        resource=resource,
        free=float(free.sum()),
        most_on_a_node=float(free.max(initial=0)),
        needed_on_each=fit.each.get(resource, fit.total[resource] / demand.least_nodes),
        nodes=enough.get(resource, 0),
        nodes_needed=demand.least_nodes,
        whole_nodes=fit.needs.exclusive or fit.needs.all_memory,
        ranks=ranks if ranks and ranks < demand.ranks else None,
        ranks_needed=demand.ranks,
    )


def withheld(fit: Fit, resource: str) -> list[Fact]:
    """What somebody who looks at the nodes would count as free, or would miss."""
    candidates, blocked = fit.candidates, fit.candidates.columns.blocked(resource) * fit.serving
    found = _set_aside(fit, [resource], fit.serving)
    if total := float(blocked.sum()):
        found.append(facts.Withheld(why="blocked", nodes=names(fit, blocked > 0), resource=resource, amount=total))
    if np.any(out := fit.suitable & candidates.unhealthy):
        found.append(facts.Withheld(why="unhealthy", nodes=names(fit, out)))
    return found


def withheld_for_good(fit: Fit, main: facts.TooLarge | facts.TooFewNodes) -> list[Fact]:
    """What makes the nodes smaller or fewer than they look, for a job that is too large."""
    resources = [main.resource] if isinstance(main, facts.TooLarge) else list(main.each)
    return _set_aside(fit, ["cpu" if name == "ranks" else name for name in resources], fit.candidates.nodes)


def _set_aside(fit: Fit, resources: Sequence[str], nodes: Mask) -> list[Fact]:
    candidates, found = fit.candidates, list[Fact]()
    for resource in resources:
        if most := float(candidates.columns.overhead(resource)[nodes].max(initial=0)):
            found.append(facts.Withheld(why="overhead", resource=resource, amount=most))
    if candidates.cap and "cpu" in resources:
        found.append(facts.Withheld(why="queue_cap", resource="cpu", amount=candidates.cap.most))
    if candidates.excluded.any():
        found.append(facts.Withheld(why="excluded", nodes=names(fit, candidates.excluded)))
    return found
