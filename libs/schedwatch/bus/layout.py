from collections.abc import Container
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote
from zlib import crc32

from nats.js.api import AckPolicy, ConsumerConfig, DiscardPolicy, StreamConfig

from schedwatch.bus.topics import DELIVERIES, JUDGEMENTS, NOTICES, OBSERVATIONS, SNAPSHOTS

SHARDS = 16
DEAD = "dead"
# Says why a dead letter is one.
ERROR_HEADER = "Schedwatch-Error"
# Names a body that is in the object store.
OBJECT_HEADER = "Schedwatch-Object"
_DEAD_AGE, _DEAD_BYTES = timedelta(days=14), 32 * 2**20
_LARGE_BYTES = 256 * 2**20


def object_header(headers: dict[str, str] | None) -> dict[str, str]:
    """What a copy of a message needs of its headers."""
    return {name: value for name, value in (headers or {}).items() if name == OBJECT_HEADER}


def shard_of(cluster: str) -> int:
    return crc32(cluster.encode()) % SHARDS


@dataclass(frozen=True)
class StreamLayout:
    """The names and limits of the subjects, streams and consumers that one namespace has on NATS."""

    namespace: str
    replicas: int = 1
    # The JetStream domain, where the streams are on another server than the one that we connect to.
    domain: str = ""
    # How long a silent replica keeps a message, before another gets it.
    ack_seconds: float = 5
    # How soon a pull that the server has forgotten is made again, and a consumer that was deleted.
    repair_seconds: float = 5

    def stream(self, topic: str) -> str:
        return f"{self.namespace}_{topic}"

    @property
    def bucket(self) -> str:
        """The object store, for messages that are too large to publish."""
        return self.stream("large")

    def subject(self, topic: str, cluster: str) -> str:
        token = quote(cluster, safe="").replace(".", "%2E")
        return f"{self.namespace}.{topic}.{shard_of(cluster)}.{token}"

    def api(self, request: str) -> str:
        return f"$JS.{self.domain}.API.{request}" if self.domain else f"$JS.API.{request}"

    def pull_subject(self, topic: str, consumer: str) -> str:
        return self.api(f"CONSUMER.MSG.NEXT.{self.stream(topic)}.{consumer}")

    def consumer(self, topic: str, group: str, shard: int) -> ConsumerConfig:
        return ConsumerConfig(
            durable_name=f"{group}-{shard}",
            filter_subject=f"{self.namespace}.{topic}.{shard}.*",
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=self.ack_seconds,
            # One at a time keeps a cluster's messages in order across replicas.
            max_ack_pending=1,
        )

    def streams(self, consumed: Container[str] = ()) -> list[StreamConfig]:
        topics = (OBSERVATIONS, SNAPSHOTS, NOTICES, DELIVERIES, JUDGEMENTS)
        bounds = [(one.name, one.max_age, one.max_bytes) for one in topics if not one.optional or one.name in consumed]
        streams = [
            self._bounded(self.stream(name), [f"{self.namespace}.{name}.>"], age, size)
            for name, age, size in (*bounds, (DEAD, _DEAD_AGE, _DEAD_BYTES))
        ]
        # Declared by hand: an object store as the client makes it refuses new objects once it is full.
        subjects = [f"$O.{self.bucket}.C.>", f"$O.{self.bucket}.M.>"]
        large = self._bounded(f"OBJ_{self.bucket}", subjects, OBSERVATIONS.max_age, _LARGE_BYTES)
        large.allow_rollup_hdrs = True
        return [*streams, large]

    def _bounded(self, name: str, subjects: list[str], age: timedelta, size: int) -> StreamConfig:
        return StreamConfig(
            name=name,
            subjects=subjects,
            max_age=age.total_seconds(),
            max_bytes=size,
            discard=DiscardPolicy.OLD,
            num_replicas=self.replicas,
            duplicate_window=120,
        )
