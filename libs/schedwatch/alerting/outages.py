"""Follows each node from poll to poll: when it failed, whether it keeps failing, and when it has recovered."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from itertools import pairwise

from msgspec import Struct

from schedwatch.alerting.timers import Timers
from schedwatch.model.hostlist import expand, fold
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
    # When it was last seen drained on purpose.
    planned_at: datetime | None = None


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
            outage = self.outages[name] = known or Outage(at, at if was_watching else group.since)
            outage.planned_at = at if group.on_purpose else outage.planned_at
            if was_watching and (known is None or known.healthy_since):
                times = self.drops[name] = [*self.drops.get(name, ()), at][-_MAX_REPEATS:]
                if outage.flaps or len(times) >= _FLAP_COUNT:
                    began += [] if outage.flaps else [name]
                    gaps = (later - earlier for earlier, later in pairwise(times))
                    outage.calm_seconds = min(2 * max(gaps, default=_FLAP_WINDOW), _LONGEST_CALM).total_seconds()
                    outage.flaps = outage.flaps + 1 if outage.flaps else len(times)
        return sorted(began)

    def confirm(
        self, unhealthy: Collection[str], at: datetime, threshold: timedelta, suspected: Collection[str]
    ) -> list[str]:
        """Returns the nodes that have only now met the threshold. One that flaps, or does harm, has met it."""
        week_ago = at - _REPEAT_WINDOW
        unconfirmed = {name for name in unhealthy if not self.outages[name].confirmed}
        lasting = self.lasting(unconfirmed, at, lambda _: threshold)
        confirmed = sorted({*lasting, *(name for name in unconfirmed if self.outages[name].flaps or name in suspected)})
        for name in confirmed:
            self.outages[name].confirmed = True
            del self.since[name], self.balances[name]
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
