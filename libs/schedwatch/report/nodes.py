"""Nodes: all of them folded by state, one in full, or by how full they are."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.node_index import SLACK
from schedwatch.analysis.overcommit import describe_holders, held_on
from schedwatch.analysis.pools import BUCKETS, Pool, bucket_edges, usage
from schedwatch.model import words
from schedwatch.model.arrays import fold_ids
from schedwatch.model.hostlist import abridge, fold
from schedwatch.model.observation import UNHEALTHY, Node
from schedwatch.report.blocks import Block, Facts, Heading, Report, Table
from schedwatch.report.status import in_use

BUCKET_NAMES = [f"{low}-{low + 10}%" for low in range(0, 100, 10)]
_BAR_WIDTH = 20


def state_of(node: Node) -> str:
    hold = " (reserved)" if node.reserved else " (planned)" if node.planned else ""
    return node.state + (hold if node.state == "up" else "")


def find_node(analysis: Analysis, name: str) -> Node | None:
    return next((node for pool in analysis.pools.all for node in pool.nodes if node.name == name), None)


def _pools(analysis: Analysis, queues: Sequence[str], only: Collection[str] = ()) -> list[Pool]:
    """Of these queues, with only these nodes. Either may be empty, for all."""
    pools = analysis.pools.all
    if queues:
        serving = {pool for queue in queues if queue in analysis.queues for pool in analysis.pools.of_queue(queue)}
        pools = [pool for pool in pools if pool in serving]
    if only:
        pools = [Pool.of(chosen) for pool in pools if (chosen := [node for node in pool.nodes if node.name in only])]
    return pools


def node_names(analysis: Analysis, queues: Sequence[str] = ()) -> list[str]:
    return [node.name for pool in _pools(analysis, queues) for node in pool.nodes]


def nodes(analysis: Analysis, queues: Sequence[str] = (), only: Collection[str] = ()) -> Report:
    groups: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
    for pool in _pools(analysis, queues, only):
        kind = (pool.kind.state not in UNHEALTHY, state_of(pool.kind), pool.kind.queues)
        for node in pool.nodes:
            groups[(*kind, node.reason, node.reason_by, *sorted(node.capacity.items()))].append(node)
    data, rows = [], []
    for key in sorted(groups):
        members, first = groups[key], groups[key][0]
        names, used = [node.name for node in members], usage([Pool.of(members)])
        data.append(
            {"nodes": fold(names), "count": len(names), "state": first.state, "queues": first.queues}
            | {"reason": first.reason, "reason_by": first.reason_by, "resources": used}
        )
        reason = words.clip(first.reason) + (f" ({first.reason_by})" if first.reason_by else "")
        rows.append(
            [abridge(names, 60), f"{len(names):,}", state_of(first), ",".join(first.queues), in_use(used), reason]
        )
    columns = ["nodes", "count", "state", "queues", "in use", "reason"]
    return Report(
        {"nodes": data}, [Table(columns, rows, f"No nodes in {words.listing(queues)}." if queues else "No nodes.")]
    )


def node(analysis: Analysis, found: Node) -> Report:
    jobs = [job for job in analysis.job_index.placed if found.name in job.placement]
    rows, resources = [], {}
    for resource, capacity in sorted(found.capacity.items()):
        held = held_on(found, resource, jobs)
        resources[resource] = {"total": capacity, "allocated": held, "over": held > capacity + SLACK}
        used = f"{held / capacity:.0%}" if capacity else ""
        flag = " OVER CAPACITY" if held > capacity + SLACK else ""
        figures = [words.quantity(resource, held), words.quantity(resource, capacity), used + flag]
        rows.append([resource, *figures, describe_holders(jobs, found, resource)])
    set_by = [
        f"set by {found.reason_by}" if found.reason_by else "",
        words.moment(found.reason_at) if found.reason_at else "",
    ]
    facts = [
        ("Reason", ", ".join(filter(None, [f'"{words.clip(found.reason, 300)}"' if found.reason else "", *set_by]))),
        ("Queues", ", ".join(found.queues)),
        ("Load", "not reported" if found.load is None else words.number(found.load)),
        ("Hardware", found.hardware),
        ("Features", ", ".join(found.features)),
        ("Jobs", words.listing(fold_ids(jobs), 30) or "none"),
    ]
    return Report(
        {"node": msgspec.structs.asdict(found) | {"resources": resources, "jobs": fold_ids(jobs)}},
        [
            Heading(f"{found.name} is {state_of(found).replace('_', ' ')}"),
            Facts(facts),
            Table(["resource", "used", "capacity", "share", "held by"], rows),
        ],
    )


def bucket_members(pools: list[Pool]) -> dict[str, list[list[str]]]:
    """By resource, the names of the nodes in each of the ten buckets."""
    members: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(BUCKETS)])
    for pool in pools:
        for resource in pool.buckets if pool.kind.state != "powered_off" else ():
            edges = bucket_edges(pool.kind.capacity[resource])
            for member, used in zip(pool.nodes, pool.used[resource], strict=True):
                if used or member.capacity[resource]:
                    members[resource][bisect_right(edges, used)].append(member.name)
    return dict(sorted(members.items()))


def buckets(analysis: Analysis, queues: Sequence[str] = (), only: Collection[str] = ()) -> Report:
    data: list[dict[str, Any]] = []
    blocks: list[Block] = []
    for name in queues or [name for name in analysis.queues if analysis.pools.owner(name) == name]:
        for resource, members in bucket_members(_pools(analysis, [name], only)).items():
            most = max(map(len, members))
            named = list(zip(BUCKET_NAMES, members, strict=True))
            listed = [{"bucket": label, "count": len(names), "nodes": fold(names)} for label, names in named]
            data.append({"queue": name, "resource": resource, "buckets": listed})
            rows = [
                [label, f"{len(names):,}", "█" * -(-len(names) * _BAR_WIDTH // most), abridge(names, 60)]
                for label, names in named
            ]
            blocks += [Heading(f"{name}: {resource}"), Table(["used", "count", "", "nodes"], rows)]
    return Report({"buckets": data}, blocks or ["No nodes."])
