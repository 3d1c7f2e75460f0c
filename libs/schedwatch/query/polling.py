"""One look at some clusters, with no bus and no store."""

import asyncio
from collections.abc import Sequence

from schedwatch.model.observation import Observation
from schedwatch.schedulers.source import ClusterSettings, observe

_AT_ONCE = 32


async def poll_once(clusters: Sequence[ClusterSettings]) -> list[Observation]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def poll(cluster: ClusterSettings) -> Observation:
        async with turns:
            source = cluster.open(None)
            try:
                return (await observe(source, cluster))[-1]
            finally:
                await source.close()

    return await asyncio.gather(*map(poll, clusters))
