"""Consumes snapshots and publishes notices.

The new state and its notices are stored in one compare-and-set, and published afterwards. A crash
in between repeats a notice under the same id; nothing is decided twice, and nothing is lost.
"""

from collections.abc import Callable
from datetime import datetime

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.bus import NOTICES, SNAPSHOTS, Bus
from schedwatch.detect.judge import ClusterRecord, Judgement, Tunings, judge, retire
from schedwatch.model.snapshot import Snapshot
from schedwatch.store import REPLAY, Change, Store
from schedwatch.store.records import load

log = structlog.get_logger()

RECORDS = "detect:"


async def load_record(store: Store, cluster: str) -> ClusterRecord | None:
    (stored,) = await store.get(RECORDS + cluster)
    return load(RECORDS + cluster, stored, ClusterRecord)


class DetectService:
    def __init__(self, bus: Bus, store: Store, tunings_of: Callable[[str], Tunings]) -> None:
        self._bus, self._store, self._tunings_of = bus, store, tunings_of
        bus.subscribe(SNAPSHOTS, "detect", self.handle)

    async def handle(self, snapshot: Snapshot) -> None:
        tunings = self._tunings_of(snapshot.cluster)
        await self._update(snapshot.cluster, lambda record: judge(record, snapshot, tunings), snapshot.replayed)

    async def retire(self, cluster: str, at: datetime) -> None:
        await self._update(cluster, lambda record: Judgement() if record.retired else retire(record, cluster, at))

    async def _update(self, cluster: str, step: Callable[[ClusterRecord], Judgement], replayed: bool = False) -> None:
        key = (REPLAY if replayed else "") + RECORDS + cluster
        while True:
            (stored,) = await self._store.get(key)
            record = load(key, stored, ClusterRecord) or ClusterRecord()
            judgement = step(record)
            record.unsent += [replace(notice, replayed=replayed) for notice in judgement.notices]
            written = msgspec.json.encode(record)
            if await self._store.commit(Change(expect={key: stored}, put={key: written})):
                break
        for decision in judgement.decisions:
            if decision.reason != "absent":
                log.debug("decided", cluster=cluster, **msgspec.to_builtins(decision))
        if not record.unsent:
            return
        for notice in record.unsent:
            await self._bus.publish(NOTICES, notice)
            log.info("notice", id=notice.id, cluster=cluster, scenario=notice.scenario, reason=notice.reason)
        # If another replica has written since, it has published these too.
        await self._store.commit(
            Change(expect={key: written}, put={key: msgspec.json.encode(replace(record, unsent=[]))})
        )
