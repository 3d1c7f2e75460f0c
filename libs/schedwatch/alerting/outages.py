"""Follows each node from poll to poll: when it failed, whether it keeps failing, and when it has recovered."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from itertools import pairwise

from msgspec import Struct

from schedwatch.alerting.timers import Timers
from schedwatch.model.hostlist import count, expand, fold
from schedwatch.model.snapshot import ClusterState, NodeGroup

_REPEAT_WINDOW, _MAX_REPEATS = timedelta(days=7), 20
# A node that fails this often within the window is flapping, however briefly it is out each time.
_FLAP_WINDOW, _FLAP_COUNT = timedelta(hours=2), 3
_LONGEST_CALM = timedelta(hours=1)


class Outage(Struct, array_like=True):
    first_seen: datetime
    # None if it had failed, at some unknown time, before we watched.
    failed_at: datetime | None
    # It has met the threshold.
    confirmed: bool = False
    healthy_since: datetime | None = None
    # How many node records were unreadable when it was last seen. It cannot be one of those.
    refused: int = 0
    # Once it is flapping: for how long it must stay up before it counts as up, and how often it has failed.
    calm_seconds: float = 0
    flaps: int = 0
    # As last seen, the reason that a person gave for it, and whether it had failed.
    planned: str | None = None
    failed: bool = True
    # When it failed within a confirmed outage, until that has met the threshold too; and whether it was the first time.
    turned_at: datetime | None = None
    has_failed: bool = True


class Outages(Timers):
    """Its timers are those of the outages that are not yet confirmed."""

    outages: dict[str, Outage] = {}
    # By node: its confirmed failures of the last week, and each time that it was seen to fail of late.
    failures: dict[str, list[datetime]] = {}
    drops: dict[str, list[datetime]] = {}

    def note_failures(self, unhealthy: Mapping[str, NodeGroup], at: datetime, *, was_watching: bool) -> list[str]:
        """Returns the nodes that have only now begun to flap."""
        recent = {name: [time for time in times if at - time < _FLAP_WINDOW] for name, times in self.drops.items()}
        self.drops = {name: times for name, times in recent.items() if times}
        began = []
        for name, group in unhealthy.items():
            known = self.outages.get(name)
            outage = self.outages[name] = known or Outage(at, at if was_watching else group.since, has_failed=False)
            is_drop = known is None or known.healthy_since is not None
            _note_state(outage, group, at, is_drop=is_drop)
            if was_watching and is_drop and not _is_planned_work(group):
                times = self.drops[name] = [*self.drops.get(name, ()), at][-_MAX_REPEATS:]
                if outage.flaps or len(times) >= _FLAP_COUNT:
                    began += [] if outage.flaps else [name]
                    gaps = (later - earlier for earlier, later in pairwise(times))
                    outage.calm_seconds = min(2 * max(gaps, default=_FLAP_WINDOW), _LONGEST_CALM).total_seconds()
                    outage.flaps = outage.flaps + 1 if outage.flaps else len(times)
        return sorted(began)

    def confirm(
        self, unhealthy: Mapping[str, NodeGroup], at: datetime, threshold: timedelta, suspected: Collection[str]
    ) -> list[str]:
        """Returns the nodes that have only now met the threshold. One that flaps, or does harm, has met it."""
        week_ago = at - _REPEAT_WINDOW
        unconfirmed = {name for name in unhealthy if not self.outages[name].confirmed}
        lasting = self.lasting(unconfirmed, at, lambda _: threshold)
        confirmed = sorted({*lasting, *(name for name in unconfirmed if self.outages[name].flaps or name in suspected)})
        for name in confirmed:
            self.outages[name].confirmed = True
            del self.since[name], self.balances[name]
        for name in unhealthy:
            outage = self.outages[name]
            if outage.turned_at and at - outage.turned_at >= threshold:
                outage.turned_at = None
                confirmed += [] if outage.has_failed else [name]
            outage.has_failed |= outage.failed and not outage.turned_at
        for name in [name for name in confirmed if not _is_planned_work(unhealthy[name])]:
            earlier = [time for time in self.failures.get(name, ()) if time > week_ago]
            self.failures[name] = [*earlier, at][-_MAX_REPEATS:]
        self.failures = {name: times for name, times in self.failures.items() if times[-1] > week_ago}
        return confirmed

    def follow_recoveries(
        self, state: ClusterState, unhealthy: Collection[str], at: datetime, resolve_after: timedelta
    ) -> list[NodeGroup]:
        """Forgets the nodes that have recovered. Returns those that are not shown as unhealthy, and are not back."""
        if not self.outages:
            return []
        unknown, unjudged = set(expand(state.nodes.unknown)), set(expand(state.nodes.unjudged))
        refused, unreported, in_maintenance, flapping = state.refused - state.refused_jobs, [], [], []
        for name, outage in list(self.outages.items()):
            if name in unhealthy:
                outage.healthy_since, outage.refused = None, refused
            elif not outage.confirmed:
                outage.healthy_since = outage.healthy_since or at
                if name not in self.since:
                    del self.outages[name]
            elif name in unjudged and name not in unknown and not (outage.healthy_since or outage.flaps):
                in_maintenance.append(name)
            elif name in unknown or (refused > outage.refused and not outage.healthy_since):
                outage.healthy_since = None
                unreported.append(name)
            else:
                outage.healthy_since = outage.healthy_since or at
                up_for = at - outage.healthy_since - timedelta(seconds=outage.calm_seconds)
                if up_for < timedelta():
                    flapping.append(name)
                elif up_for >= resolve_after:
                    del self.outages[name]
        return [
            NodeGroup(nodes=fold(flapping), state="up"),
            NodeGroup(nodes=fold(unreported), state="unknown"),
            NodeGroup(nodes=fold(in_maintenance), state="maintenance", known=True),
        ]


def _note_state(outage: Outage, group: NodeGroup, at: datetime, *, is_drop: bool) -> None:
    # A node that was drained for some work may then be switched off for it.
    same_work = not is_drop and bool(group.reason) and group.reason == outage.planned
    outage.planned = group.reason if group.on_purpose or same_work else None
    failed = outage.planned is None and group.state != "degraded"
    if not failed:
        outage.turned_at = None
    elif outage.confirmed and (is_drop or not outage.failed):
        # One that is resumed may not answer for a moment, so this has a threshold of its own.
        outage.failed_at, outage.turned_at = at, None if outage.flaps else at
    outage.failed = failed


def _is_planned_work(group: NodeGroup) -> bool:
    """One node that is drained again and again has a fault, whoever drains it."""
    return group.on_purpose and count(group.nodes) > 1
