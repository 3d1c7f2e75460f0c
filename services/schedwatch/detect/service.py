"""Consumes snapshots and publishes notices.

The new state and its notices are stored in one compare-and-set, and published afterwards. A crash
in between repeats a notice under the same id; nothing is decided twice, and nothing is lost.
"""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.alerting.judge import ClusterRecord, Judgement, Tunings, judge, retire
from schedwatch.bus import NOTICES, SNAPSHOTS, Bus
from schedwatch.detect import ledger
from schedwatch.model.snapshot import Snapshot
from schedwatch.store import REPLAY, Change, Store
from schedwatch.store.records import fetch, load
from schedwatch.telemetry.metrics import DECISIONS

log = structlog.get_logger()


class DetectService:
    def __init__(self, bus: Bus, store: Store, tunings_of: Callable[[str], Tunings]) -> None:
        self._bus, self._store, self._tunings_of = bus, store, tunings_of
        self.judged_at: datetime | None = None
        bus.subscribe(SNAPSHOTS, "detect", self.handle)

    async def handle(self, snapshot: Snapshot) -> None:
        tunings = self._tunings_of(snapshot.cluster)
        await self._update(snapshot.cluster, lambda record: judge(record, snapshot, tunings), snapshot)
        self.judged_at = datetime.now(UTC)

    async def retire(self, cluster: str, at: datetime) -> None:
        await self._update(cluster, lambda record: Judgement() if record.retired else retire(record, cluster, at))

    async def _for_show(self, snapshot: Snapshot, seen_before: datetime | None) -> dict[str, bytes]:
        """What the dashboard and the metrics read."""
        if snapshot.state is None or snapshot.replayed:
            return {}
        shown = {ledger.snapshot_key(snapshot.cluster): msgspec.json.encode(snapshot)}
        if ledger.trend_slot(snapshot.at) != (seen_before and ledger.trend_slot(seen_before)):
            key = ledger.trend_key(snapshot.cluster)
            trend = await fetch(self._store, key, ledger.Trend) or ledger.Trend()
            shown[key] = msgspec.json.encode(trend.extended(snapshot.at, snapshot.state))
        return shown

    async def _update(
        self, cluster: str, step: Callable[[ClusterRecord], Judgement], snapshot: Snapshot | None = None
    ) -> None:
        replayed = snapshot is not None and snapshot.replayed
        key = (REPLAY if replayed else "") + ledger.record_key(cluster)
        while True:
            (stored,) = await self._store.get(key)
            record = load(key, stored, ClusterRecord) or ClusterRecord()
            seen_before, judgement = record.seen_at, step(record)
            record.unsent += [replace(notice, replayed=replayed) for notice in judgement.notices]
            written = msgspec.json.encode(record)
            shown = await self._for_show(snapshot, seen_before) if snapshot and record.seen_at != seen_before else {}
            if await self._store.commit(Change(expect={key: stored}, put={key: written, **shown})):
                break
        for decision in judgement.decisions:
            DECISIONS.labels(decision.scenario, decision.reason).inc()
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
