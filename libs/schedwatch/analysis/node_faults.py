"""Nodes whose state is not what the scheduler shows: they look fine and are not, or look broken and are meant to."""

from datetime import datetime
from operator import attrgetter

from msgspec.structs import replace

from schedwatch.analysis.job_set import JobSet
from schedwatch.analysis.node_history import lacking
from schedwatch.model import words
from schedwatch.model.observation import UNHEALTHY, Node, Observation
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.times import LATEST

_completing_at = attrgetter("completing_at")


def judged_nodes(observation: Observation, placed: JobSet, settings: SnapshotSettings) -> dict[str, Node]:
    """Only those that are judged to be in another state."""
    nodes, at, found = observation.nodes, observation.at, dict[str, Node]()
    for node in [node for node in nodes.values() if node.reason or node.missing]:
        if node.state in UNHEALTHY and any(pattern.search(node.reason) for pattern in settings.expected_reasons):
            found[node.name] = replace(node, state="maintenance")
        elif node.missing and node.state == "up":
            found[node.name] = _degraded(node)
    for name in observation.node_history.keys() & nodes.keys():
        node, history = nodes[name], observation.node_history[name]
        if node.state == "up" and (missing := lacking(node, history.usual_capacity)):
            found[name] = replace(_degraded(replace(node, missing=missing | node.missing)), reason_at=history.shrunk_at)
        elif node.state == "starting" and history.starting_at and at - history.starting_at >= settings.starting_after:
            found[name] = _stuck(node, "the boot does not finish", history.starting_at)
    overdue = [
        job
        for job in placed.where(_completing_at).values()
        if job.completing_at and at - job.completing_at >= settings.completing_after
    ]
    # The oldest comes last, and stays.
    for job in sorted(overdue, key=lambda job: (job.completing_at or LATEST, job.id), reverse=True):
        owner = f" of {words.clip(job.user, 40)}" if job.user else ""
        reason = f"job {words.clip(job.id, 30)}{owner} is still completing"
        for node in [nodes[name] for name in job.placement if name in nodes and nodes[name].state == "up"]:
            found[node.name] = _stuck(node, reason, job.completing_at)
    return found


def _stuck(node: Node, reason: str, since: datetime | None) -> Node:
    return replace(node, state="stuck", reason=reason, reason_by="", reason_at=since)


def _degraded(node: Node) -> Node:
    has = {name: node.capacity.get(name, 0) for name in sorted(node.missing) if ":" not in name}
    shares = [words.share(name, left, left + node.missing[name]) for name, left in has.items()]
    reason = f"only {' and '.join(shares)} are left" if shares else f"{words.amounts(node.missing)} are gone"
    return replace(node, state="degraded", reason=reason, reason_by="", reason_at=None)
