"""Whether a cluster hides its users' jobs from each other, where only its scheduler can say.

It is stored before the observation that it describes, so whoever can read a job can read this too.
"""

from collections.abc import Sequence
from datetime import date

import msgspec
from msgspec import Struct

from schedwatch.store import Change, Store
from schedwatch.store.records import load


class Privacy(Struct, frozen=True, kw_only=True):
    version: int = 1
    private: bool = True
    # What the scheduler's configuration last said, and the last day on which it was seen to hide jobs from us.
    configured: bool | None = None
    hidden_on: date | None = None


def _key(cluster: str) -> str:
    return f"privacy:{cluster}"


async def read(store: Store, clusters: Sequence[str]) -> dict[str, Privacy]:
    keys = [_key(cluster) for cluster in clusters]
    stored = zip(clusters, keys, await store.get(*keys) if keys else (), strict=True)
    return {cluster: found for cluster, key, value in stored if (found := load(key, value, Privacy))}


async def write(store: Store, cluster: str, privacy: Privacy) -> None:
    await store.commit(Change(put={_key(cluster): msgspec.json.encode(privacy)}))
