"""Nodes: all of them grouped by state, one in full, or by how full they are."""

from schedwatch.model import words
from schedwatch.model.hostlist import abridge
from schedwatch.query import OUTAGE_DAYS, BucketList, NodeAnswer, NodeList, state_of
from schedwatch.report.blocks import Block, Facts, Heading, Table
from schedwatch.report.status import in_use

_BAR_WIDTH = 20


def describe_nodes(answer: NodeList | NodeAnswer | BucketList) -> list[Block]:
    if isinstance(answer, BucketList):
        return _buckets(answer)
    return _one(answer) if isinstance(answer, NodeAnswer) else _list(answer)


def _list(answer: NodeList) -> list[Block]:
    rows = [
        [
            abridge([node.name for node in group.detail], 60),
            f"{group.count:,}",
            state_of(group.detail[0]),
            ",".join(group.queues),
            in_use(group.resources),
            words.clip(group.reason) + (f" ({group.reason_by})" if group.reason_by else ""),
        ]
        for group in answer.nodes
    ]
    if_empty = f"No nodes in {words.listing(answer.detail)}." if answer.detail else "No nodes."
    return [Table(["nodes", "count", "state", "queues", "in use", "reason"], rows, if_empty)]


def _one(answer: NodeAnswer) -> list[Block]:
    node, rows = answer.node, []
    for name, use in node.resources.items():
        share = (f"{use.allocated / use.total:.0%}" if use.total else "") + (" OVER CAPACITY" if use.over else "")
        rows.append([name, words.quantity(name, use.allocated), words.quantity(name, use.total), share, use.detail])
    set_by = [
        f"set by {node.reason_by}" if node.reason_by else "",
        words.moment(node.reason_at) if node.reason_at else "",
    ]
    facts = [
        ("Reason", ", ".join(filter(None, [f'"{words.clip(node.reason, 300)}"' if node.reason else "", *set_by]))),
        ("Queues", ", ".join(node.queues)),
        ("Load", "not reported" if node.load is None else words.number(node.load)),
        ("Hardware", node.hardware),
        ("Features", ", ".join(node.features)),
        ("Jobs", words.listing(node.jobs, 30) or "none"),
    ]
    table = Table(["resource", "used", "capacity", "share", "held by"], rows)
    return [Heading(f"{node.name} is {state_of(node).replace('_', ' ')}"), Facts(facts), table, *_outages(answer)]


def _outages(answer: NodeAnswer) -> list[Block]:
    rows = [
        [
            words.moment(each.since, None),
            words.duration(each.until - each.since) if each.until else "not seen to end",
            each.state,
            f"{each.lost_jobs:,}",
            "; ".join(each.reasons),
        ]
        for each in answer.outages or ()
    ]
    none = f"The history has no outage of it. It is searched as far back as it reaches, up to {OUTAGE_DAYS} days."
    return [Table(["out since", "for", "state", "jobs lost", "reasons"], rows, none if answer.outages == [] else "")]


def _buckets(answer: BucketList) -> list[Block]:
    blocks: list[Block] = []
    for histogram in answer.buckets:
        most = max(each.count for each in histogram.buckets)
        rows = [
            [each.bucket, f"{each.count:,}", "█" * -(-each.count * _BAR_WIDTH // most), abridge(each.detail, 60)]
            for each in histogram.buckets
        ]
        blocks += [Heading(f"{histogram.queue}: {histogram.resource}"), Table(["used", "count", "", "nodes"], rows)]
    return blocks or ["No nodes."]
