"""Reads what schedulers' readers have stored of their clusters' privacy."""

from collections.abc import Sequence

from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.state import keys
from schedwatch.store import Store
from schedwatch.store.records import load


async def read(store: Store, clusters: Sequence[str]) -> dict[str, Privacy]:
    wanted = [keys.of_source(cluster, PRIVACY) for cluster in clusters]
    stored = zip(clusters, wanted, await store.get(*wanted), strict=True)
    return {cluster: found for cluster, key, value in stored if (found := load(key, value, Privacy))}
