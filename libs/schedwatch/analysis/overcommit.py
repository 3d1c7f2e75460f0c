"""Nodes that hold more than they have."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.pools import SLACK
from schedwatch.model import words
from schedwatch.model.arrays import by_array, fold_tasks
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.records import Amount
from schedwatch.model.snapshot import Excess, Overcommit

_SHOWN = 5
# What these nodes report is stale, or is being rebuilt.
_UNJUDGED = ("down", "unresponsive", "starting", "unknown", "powered_off")


def find_overcommit(analysis: Analysis) -> Overcommit:
    suspects = _suspects(analysis)
    if not suspects:
        return Overcommit()
    jobs_on: dict[str, list[Job]] = defaultdict(list)
    for job in analysis.job_index.placed:
        for name in suspects.intersection(job.placement):
            jobs_on[name].append(job)
    nodes = analysis.observation.nodes
    excesses = [excess for name in suspects for excess in _excesses(nodes[name], jobs_on[name])]
    unjudged = {node.name for node, _, _ in excesses if node.state in _UNJUDGED}
    judged = [excess for excess in excesses if excess[0].name not in unjudged]
    judged.sort(key=lambda excess: (excess[0].capacity[excess[1]] / excess[2], excess[0].name, excess[1]))
    return Overcommit(
        nodes=fold(node.name for node, _, _ in judged),
        worst=tuple(
            Excess(
                node=node.name,
                resource=resource,
                held=round(held, 2),
                capacity=round(node.capacity[resource], 2),
                jobs=words.clip(describe_holders(jobs_on[node.name], node, resource), 160),
            )
            for node, resource, held in judged[:_SHOWN]
        ),
        unjudged=fold(unjudged),
    )


def _suspects(analysis: Analysis) -> set[str]:
    """A scheduler may cap what it reports at the capacity, so the jobs on each full node are added up too."""
    suspects: set[str] = set()
    for pool in analysis.pools.all:
        for resource, column in pool.taken.items() if _is_forbidden(pool.kind, analysis.observation) else ():
            capacity = pool.kind.capacity[resource] + SLACK
            if max(column) >= (brim := max(capacity - 2 * SLACK, SLACK)):
                held = analysis.job_index.placed.summed(_shares_of(resource))
                suspects.update(
                    [
                        node.name
                        for node, used in zip(pool.nodes, column, strict=True)
                        if used >= brim and (used > capacity or held.get(node.name, 0) > capacity)
                    ]
                )
    return suspects


@lru_cache(maxsize=4096)
def _shares_of(resource: str) -> Callable[[Job], list[tuple[str, Amount]]]:
    return lambda job: [(name, share[resource]) for name, share in job.placement.items() if resource in share]


def _is_forbidden(node: Node, observation: Observation) -> bool:
    return all(queue.oversubscribe is False for name in node.queues if (queue := observation.queues.get(name)))


def held_on(node: Node, resource: str, jobs: list[Job]) -> Amount:
    reported = node.allocated.get(resource, 0) + node.foreign.get(resource, 0)
    # A lone job is not added up: a scheduler may count it by its request, in other units than the node's.
    if reported < node.capacity[resource] - SLACK or len(jobs) < 2:
        return reported
    return max(reported, sum([job.placement[node.name].get(resource, 0) for job in jobs]))


def _excesses(node: Node, jobs: list[Job]) -> list[tuple[Node, str, Amount]]:
    return [
        (node, resource, held)
        for resource, capacity in node.capacity.items()
        if (held := held_on(node, resource, jobs)) > capacity + SLACK
    ]


def describe_holders(jobs: list[Job], node: Node, resource: str) -> str:
    """`16[0-4]*4, 17*6`: the jobs on a node, each with what one of its tasks holds there. Largest first."""
    by_amount: dict[Amount | None, list[Job]] = defaultdict(list)
    for job in jobs:
        share = job.placement[node.name]
        if resource in share or not share:
            by_amount[share.get(resource)].append(job)
    holders = [
        (
            -(amount or 0) * len(members),
            fold_tasks(members) + (f"*{words.quantity(resource, amount)}" if amount else ""),
        )
        for amount, alike in by_amount.items()
        for members in by_array(alike)
    ]
    if foreign := node.foreign.get(resource):
        holders.append((-foreign, f"other schedulers' work*{words.quantity(resource, foreign)}"))
    return words.listing([label for _, label in sorted(holders)], 8)
