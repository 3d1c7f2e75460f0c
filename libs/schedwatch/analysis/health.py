"""The unhealthy nodes, grouped by what is wrong with them."""

from collections import defaultdict

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.pools import count_states, nodes_in
from schedwatch.model.hostlist import fold
from schedwatch.model.observation import UNHEALTHY, Node, NodeState
from schedwatch.model.snapshot import NodeGroup, Nodes
from schedwatch.model.words import clip

# Past this many, the oldest groups lose their reasons. They never lose their nodes.
MAX_GROUPS = 24

_Key = tuple[bool, NodeState, str, str]


def summarise_nodes(analysis: Analysis) -> Nodes:
    pools = analysis.pools.all
    long_ago = analysis.observation.at - analysis.settings.known_after
    groups: dict[_Key, list[Node]] = defaultdict(list)
    for node in nodes_in(pools, UNHEALTHY):
        known = bool(node.reason and node.reason_at and node.reason_at < long_ago)
        groups[known, node.state, node.reason, node.reason_by].append(node)

    def importance(key: _Key) -> tuple[bool, int, float, _Key]:
        latest = max(node.reason_at.timestamp() if node.reason_at else float("inf") for node in groups[key])
        return key[0], -len(groups[key]), -latest, key

    keys = sorted(groups, key=importance)
    kept: dict[_Key, list[Node]] = defaultdict(list)
    for place, key in enumerate(keys):
        kept[key if place < MAX_GROUPS else (key[0], key[1], "(various)", "")] += groups[key]
    return Nodes(
        total=len(analysis.observation.nodes),
        by_state=count_states(pools),
        unhealthy=tuple(_group(key, nodes) for key, nodes in kept.items()),
        unjudged=fold(node.name for node in nodes_in(pools, ("maintenance", "starting", "unknown"))),
        unknown=fold(node.name for node in nodes_in(pools, ("unknown",))),
    )


def _group(key: _Key, nodes: list[Node]) -> NodeGroup:
    known, state, reason, by = key
    return NodeGroup(
        nodes=fold(node.name for node in nodes),
        state=state,
        reason=clip(reason),
        by=clip(by, 40),
        since=min((node.reason_at for node in nodes if node.reason_at), default=None),
        known=known,
    )
