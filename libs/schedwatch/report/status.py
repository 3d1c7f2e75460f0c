"""A cluster in brief."""

from collections.abc import Mapping

from schedwatch.analysis.visibility import Visibility
from schedwatch.model import words
from schedwatch.model.observation import Amount, NodeState
from schedwatch.model.snapshot import ClusterState, Usage
from schedwatch.report.blocks import Facts


def node_counts(by_state: Mapping[NodeState, int]) -> str:
    ordered = sorted(by_state.items(), key=lambda item: (item[0] != "up", item[0]))
    return ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in ordered)


def in_use(resources: Mapping[str, Usage]) -> str:
    return ", ".join(
        words.share(name, usage.allocated + usage.foreign, usage.total)
        for name, usage in resources.items()
        if ":" not in name
    )


def job_counts(state: ClusterState) -> str:
    if state.hidden_jobs:
        return "jobs are hidden from this user"
    pending = state.pending
    waiting = f"{'at least ' if pending.tasks_at_least else ''}{pending.tasks:,} pending"
    return f"{state.running:,} running, {waiting}, {pending.stalled:,} stalled"


def in_brief(state: ClusterState) -> str:
    return f"{words.plural(state.nodes.total, 'node')} ({node_counts(state.nodes.by_state)}); {job_counts(state)}"


def sight(seen: Visibility) -> str:
    """Empty for a cluster that is seen whole."""
    since = f" since {words.moment(seen.since)}" if seen.since else ""
    return (
        f"{'Seen in part' if seen.extent == 'partial' else 'Not seen'}{since}: {seen.summary}. {seen.why}"
        if seen.cause
        else ""
    )


def _diagnostic(name: str, value: Amount) -> str:
    label = name.removesuffix("_microseconds").replace("_", " ")
    return (
        f"{label} {words.number(value / 1000)} ms"
        if name.endswith("_microseconds")
        else f"{label} {words.number(value)}"
    )


def cluster_facts(state: ClusterState) -> Facts:
    exits = state.exits
    recent = f"{exits.ended:,} in the last {words.duration(exits.window_seconds)}, {exits.failed:,} of them failed"
    return Facts(
        [
            ("Nodes", node_counts(state.nodes.by_state)),
            ("In use", in_use(state.resources)),
            ("Jobs", job_counts(state)),
            ("Exits", recent + (f". {exits.attribution.why}" if exits.attribution and exits.failed > 2 else "")),
            ("Scheduler", ", ".join(_diagnostic(*item) for item in state.diagnostics.items())),
            ("Unreadable", f"{words.plural(state.refused, 'record')}; {state.refusal}" if state.refused else ""),
            ("Not seen", "; ".join(state.gaps)),
            ("Not watched", ", ".join(state.unwatched)),
        ]
    )
