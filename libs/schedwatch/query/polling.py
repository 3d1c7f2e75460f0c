"""One poll of some clusters, with no bus and no store, and what `check` makes of it."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, convert

from schedwatch.alerting import situations_now
from schedwatch.analysis import Evidence, Visibility, assess_visibility, build_snapshot
from schedwatch.config import Config
from schedwatch.model.observation import Observation
from schedwatch.model.severity import RANK, Severity
from schedwatch.model.snapshot import ClusterState
from schedwatch.schedulers import ClusterSettings, observe

_AT_ONCE = 32


class Finding(Struct):
    scenario: str
    scope: str
    severity: Severity
    count: int
    summary: str
    details: tuple[str, ...]
    evidence: dict[str, Any]


class ClusterCheck(Struct):
    """What one poll shows of a cluster, worst first."""

    cluster: str
    at: datetime
    error: str | None
    visibility: Visibility
    snapshot: ClusterState | None
    situations: list[Finding]


async def poll_once(
    clusters: Sequence[ClusterSettings], about: Mapping[str, Collection[str]] | None = None
) -> list[Observation]:
    """`about` has, by cluster, the jobs that were asked about."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def poll(cluster: ClusterSettings) -> Observation:
        async with turns:
            jobs = about and about.get(cluster.name)
            source = cluster.open_for(jobs) if jobs else cluster.open(None)
            try:
                return (await observe(source, cluster))[-1]
            finally:
                await source.close()

    return await asyncio.gather(*map(poll, clusters))


def check_observation(observation: Observation, config: Config) -> ClusterCheck:
    rules = config.rules_of(observation.cluster)
    snapshot = build_snapshot(observation, rules.snapshot)
    situations = sorted(situations_now(snapshot, rules.scenarios), key=lambda found: -RANK[found.severity])
    seen, findings = assess_visibility(Evidence.of(snapshot)), convert(situations, list[Finding], from_attributes=True)
    return ClusterCheck(snapshot.cluster, snapshot.at, snapshot.error, seen, snapshot.state, findings)
