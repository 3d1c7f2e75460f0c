"""The latest look at each cluster: from the store if a watcher is running, and from one poll if not."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from schedwatch.alerting.judge import ClusterRecord
from schedwatch.analysis.job_history import with_job_history
from schedwatch.cli.output import warn
from schedwatch.config.loading import Config
from schedwatch.model.errors import OutageError
from schedwatch.model.observation import Observation
from schedwatch.model.packing import unpack_observation
from schedwatch.query.polling import poll_once
from schedwatch.runtime.connections import open_store, state_file
from schedwatch.schedulers.source import ClusterSettings
from schedwatch.state import keys, polls
from schedwatch.state.visibility import LastJudged
from schedwatch.store import Store
from schedwatch.store.records import fetch, load, load_with


@dataclass(frozen=True)
class Latest:
    cluster: str
    # The last good look, if there is one, and the error of the last poll, if it failed.
    observation: Observation | None
    error: str | None
    # These come from a watcher.
    stamp: polls.LastPoll | None = None
    record: ClusterRecord | None = None
    judged: LastJudged | None = None


def has_store(config: Config) -> bool:
    return config.site.redis_url is not None or state_file(config).exists()


async def latest_looks(config: Config, clusters: Sequence[ClusterSettings]) -> list[Latest]:
    found: dict[str, Latest] = {}
    if has_store(config):
        store = open_store(config)
        try:
            for cluster in clusters:
                if latest := await _watched(store, cluster.name):
                    found[cluster.name] = latest
        except OutageError as error:
            warn(f"the store cannot be read, so this is from one poll: {error}")
        finally:
            await store.close()
    for polled in await poll_once([cluster for cluster in clusters if cluster.name not in found]):
        observation = with_job_history(None, polled, config.rules_of(polled.cluster).snapshot.exit_window)
        found[polled.cluster] = Latest(polled.cluster, None if polled.error else observation, polled.error)
    return [found[cluster.name] for cluster in clusters]


async def _watched(store: Store, cluster: str) -> Latest | None:
    last_poll_key, observation_key = keys.last_poll(cluster), keys.observation(cluster)
    lease, stored = await store.get(keys.poll_lease(cluster), last_poll_key)
    stamp = load(last_poll_key, stored, polls.LastPoll)
    # With ingest dead, the watchdog still stamps, and the incidents that it keeps open still count.
    if stamp is None or not (
        lease or (stamp.by_watchdog and abs(datetime.now(UTC) - stamp.written_at) < stamp.fresh_for)
    ):
        return None
    (packed,) = await store.get(observation_key)
    observation = load_with(observation_key, packed, unpack_observation)
    record, judged = (
        await fetch(store, keys.incident_record(cluster), ClusterRecord),
        await fetch(store, keys.last_judged(cluster), LastJudged),
    )
    return Latest(cluster, observation, stamp.error, stamp, record, judged)
