"""How far each watched cluster is seen, from what ingest and detect have stored."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.analysis import Evidence, Visibility, assess_visibility
from schedwatch.model.hashing import digest
from schedwatch.model.settings import SnapshotSettings
from schedwatch.state import keys, polls
from schedwatch.store import Store, load


class LastJudged(Struct, frozen=True):
    """The last snapshot of a cluster that detect judged. It is small, since every health check reads it."""

    evidence: Evidence
    unseen_since: datetime | None
    version: int = 1
    # The `settings_digest` with which the watcher analyses the cluster.
    analysed_with: str = ""


def settings_digest(settings: SnapshotSettings) -> str:
    """A command may have other settings than the watcher, and must then analyse the cluster for itself."""
    return digest(msgspec.json.encode(settings, enc_hook=_as_text, order="deterministic").decode())


def _as_text(value: object) -> str:
    return str(value.pattern if isinstance(value, re.Pattern) else value)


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
