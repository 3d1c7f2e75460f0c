"""How far each watched cluster is seen, from what ingest and detect have stored."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from schedwatch.analysis import Evidence, Visibility, assess_visibility
from schedwatch.state import keys, polls
from schedwatch.store import Store, load


class LastJudged(Struct, frozen=True):
    """The last snapshot of a cluster that detect judged. It is small, since every health check reads it."""

    evidence: Evidence
    unseen_since: datetime | None
    version: int = 1
    # The `settings_digest` with which the watcher analyses the cluster.
    analysed_with: str = ""


def visibility_now(last_poll: polls.LastPoll | None, judged: LastJudged | None, now: datetime) -> Visibility:
    if judged is None:
        return assess_visibility(None)
    fresh_for = last_poll.fresh_for if last_poll else timedelta()
    return assess_visibility(judged.evidence, judged.unseen_since, now=now, fresh_for=fresh_for)


async def read_visibility(store: Store, clusters: Sequence[str], now: datetime) -> dict[str, Visibility]:
    wanted = [key_of(cluster) for cluster in clusters for key_of in (keys.last_poll, keys.last_judged)]
    stored = iter(zip(wanted, await store.get(*wanted), strict=True))
    return {
        cluster: visibility_now(load(*next(stored), polls.LastPoll), load(*next(stored), LastJudged), now)
        for cluster in clusters
    }
