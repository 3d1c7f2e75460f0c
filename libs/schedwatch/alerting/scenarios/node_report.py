"""The nodes of a `worker_health` incident in words. Every figure is of those nodes alone."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.outages import Outages
from schedwatch.model import words
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.observation import LOOKS_UP, Hints
from schedwatch.model.records import Resources
from schedwatch.model.snapshot import ClusterState, JobsHit, NodeGroup, QueueSummary

_SHOWN_GROUPS, _SHOWN_QUEUES = 6, 4
_NOT_BACK = {"maintenance": "in maintenance after failing", "unknown": "not reported since failing"}


class NodeReport:
    """`groups` has each group with those of its nodes that have met the threshold."""

    def __init__(self, state: ClusterState, groups: list[tuple[NodeGroup, set[str]]], outages: Outages) -> None:
        self._state, self.groups, self._outages = state, groups, outages.outages
        self.out = {name: group for group, members in groups for name in members}
        self.powered = state.nodes.total - state.nodes.by_state.get("powered_off", 0)
        self.lost_jobs, self._cut_off_jobs = map(self._if_ours, (state.nodes.lost_jobs, state.nodes.cut_off_jobs))
        self.took_jobs = self.out.keys() & expand(self.lost_jobs.nodes if self.lost_jobs else "")
        self._flapping = sorted(name for name in self.out if self._outages[name].flaps)

    def _if_ours(self, hit: JobsHit | None) -> JobsHit | None:
        return hit if hit and self.out.keys() >= {*expand(hit.nodes)} else None

    def condition_of(self, node: str) -> str:
        state = self.out[node].state
        return "flapping" if self._outages[node].flaps and state not in _NOT_BACK else state

    @cached_property
    def cost(self) -> dict[str, Resources]:
        """By queue."""
        cost: dict[str, Resources] = defaultdict(dict)
        for loss in self._state.nodes.losses:
            count = len(self.out.keys() & expand(loss.nodes))
            for queue in loss.queues if count else ():
                for name, amount in loss.each.items():
                    cost[queue][name] = round(cost[queue].get(name, 0) + amount * count, 2)
        return dict(sorted(cost.items()))

    @cached_property
    def stranded(self) -> list[QueueSummary]:
        """The queues that have no other nodes."""
        queues = self._state.queues
        return [each for each in queues if each.stranded_by and self.out.keys() >= {*expand(each.stranded_by)}]

    @cached_property
    def starved(self) -> list[QueueSummary]:
        """The queues that have other nodes, but none that could take some of their stalled jobs."""
        queues = (each for each in self._state.queues if each.sole_nodes and not each.stranded_by)
        return [each for each in queues if self.out.keys() >= {*expand(each.sole_nodes)}]

    @cached_property
    def _stalled(self) -> list[tuple[QueueSummary, int]]:
        """The queues in which jobs are stalled by these nodes, with how many."""
        return [
            (queue, stall.tasks)
            for queue in self._state.queues
            for stall in queue.stalls
            if stall.cause == "nodes_unhealthy" and not self.out.keys().isdisjoint(expand(queue.blamed_nodes))
        ]

    def headline(self) -> str:
        """Which nodes, what is wrong with them, and the worst of the harm."""
        out, conditions = self.out, set(map(self.condition_of, self.out))
        condition = next(iter(conditions)) if len(conditions) == 1 else "unhealthy"
        subject = next(iter(out)) if len(out) == 1 else f"{len(out):,} of {self.powered:,} nodes"
        said = f"{subject} {words.verb(len(out))} {_NOT_BACK.get(condition, condition)}"
        if all(group.known for group in out.values()) and not self._stalled:
            return said if "maintenance" in conditions else f"{said}, and long known to be"
        facts, reasons = [abridge(out, 50)] if len(out) > 1 else [], {group.reason for group in out.values()}
        if len(reasons) == 1 and (reason := words.clip(reasons.pop(), 60)) and condition != "flapping":
            # The reason of a node that looks up is in our own words.
            facts.append(reason if condition in LOOKS_UP else f'"{reason}"')
        harm = self._harm()
        return said + (f": {', '.join(facts)}" if facts else "") + (f"; {harm}" if harm else "")

    def _harm(self) -> str:
        if self.stranded:
            return f"no node is left in {words.listing([queue.name for queue in self.stranded], 2)}"
        if self.starved:
            return f"no node is left for some jobs in {words.listing([queue.name for queue in self.starved], 2)}"
        if hit := self.lost_jobs:
            return f"{words.plural(hit.jobs, 'job')} {words.verb(hit.jobs, 'was', 'were')} hit"
        if hit := self._cut_off_jobs:
            return f"{words.plural(hit.jobs, 'job')} {words.verb(hit.jobs)} cut off"
        if started := max((queue.would_start for queue, _ in self._stalled), default=0):
            return f"{words.plural(started, 'job')} could start there"
        for resource in ("gpu", "cpu", "memory"):
            if losers := [(lost[resource], queue) for queue, lost in self.cost.items() if lost.get(resource)]:
                amount, queue = max(losers, key=lambda pair: pair[0])
                return f"{queue or 'the cluster'} loses {words.amount(resource, amount)}"
        return ""

    def details(self) -> list[str]:
        shown = [(group, members) for group, members in self.groups if group.state != "up"]
        lines = [_describe(group, members) for group, members in shown[:_SHOWN_GROUPS]]
        if others := [name for _, members in shown[_SHOWN_GROUPS:] for name in members]:
            lines.append(f"Also: {abridge(others)}")
        if self._flapping:
            counts = [f"{name} has gone out {self._outages[name].flaps:,} times" for name in self._flapping]
            lines.append(f"Flapping: {words.listing(counts)}")
        return [*lines, *self._impact()]

    def _impact(self) -> Iterator[str]:
        if hit := self.lost_jobs:
            requeued = "" if not hit.requeued else "all" if hit.requeued == hit.jobs > 1 else f"{hit.requeued:,}"
            yield f"Lost with {_describe_jobs(hit)}" + (f"; {requeued} requeued" if requeued else "")
        if hit := self._cut_off_jobs:
            yield f"Cut off on {_describe_jobs(hit)}"
        if costs := [
            f"{queue or 'the cluster'} loses {words.amounts(lost)}" for queue, lost in self.cost.items() if lost
        ]:
            more = f"; and {len(costs) - _SHOWN_QUEUES} more queues" if costs[_SHOWN_QUEUES:] else ""
            yield f"Cost: {'; '.join(costs[:_SHOWN_QUEUES])}{more}"
        gains = [
            f"{queue.would_start:,} of the {words.plural(tasks, 'stalled job')}"
            + (f" in {queue.name}" if queue.name else "")
            for queue, tasks in self._stalled
        ]
        if gains:
            yield f"{words.verb(len(self.out), 'Its', 'Their')} return would start {words.listing(gains)}."

    def next_step(self, hints: Hints) -> str:
        """The scheduler's list of failed nodes lacks those that look up, or are up for now."""
        nodes = [name for name, group in self.out.items() if not group.known] or self.out
        unlisted = all(self.condition_of(name) in (*LOOKS_UP, "flapping") for name in nodes)
        return next_step(hints.node, *hints.of_nodes(fold(sorted(nodes)[:20]))) if unlisted else next_step(hints.nodes)


def _describe(group: NodeGroup, members: set[str]) -> str:
    if group.state in _NOT_BACK:
        return f"{_NOT_BACK[group.state].capitalize()}: {abridge(members)}"
    label = f"Known, {group.state}" if group.known else group.state.capitalize()
    if group.state in LOOKS_UP and group.reason:
        return f"{label}: {abridge(members)}, where {group.reason}"
    reason = f' "{group.reason}"' if group.reason else " (no reason given)"
    return f"{label}: {abridge(members)}{reason}" + (f", set by {group.by}" if group.by else "")


def _describe_jobs(hit: JobsHit) -> str:
    more = hit.user_count - len(hit.users)
    whose = f" of {', '.join(hit.users)}" + (f" and {more:,} more" if more else "") if hit.users else ""
    ids = ", ".join(hit.ids) + (", …" if len(hit.ids) < hit.id_count else "")
    return f"{abridge(expand(hit.nodes), 60)}: {words.plural(hit.jobs, 'job')}{whose} ({ids})"
