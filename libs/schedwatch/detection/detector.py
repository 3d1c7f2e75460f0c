"""Consumes snapshots and publishes notices."""

from collections.abc import Callable
from datetime import datetime

import msgspec
import structlog

from schedwatch.alerting.judge import ClusterRecord, Judgement, SettingsByScenario, judge, retire
from schedwatch.analysis.visibility import Evidence
from schedwatch.bus import SNAPSHOTS, Bus
from schedwatch.model.snapshot import Snapshot
from schedwatch.state import snapshots as ledger
from schedwatch.state.incidents import IncidentStore, record_key
from schedwatch.state.visibility import LastJudged, judged_key
from schedwatch.store import REPLAY, Store
from schedwatch.store.records import fetch
from schedwatch.telemetry.metrics import DECISIONS

log = structlog.get_logger()


class Detector:
    def __init__(self, bus: Bus, store: Store, tunings_of: Callable[[str], SettingsByScenario]) -> None:
        self._store, self._tunings_of, self._incidents = store, tunings_of, IncidentStore(bus, store)
        bus.subscribe(SNAPSHOTS, "detect", self.handle)

    async def handle(self, snapshot: Snapshot, in_place_of: datetime | None = None) -> None:
        """If the last snapshot that was judged is from `in_place_of`, this one is judged even if it seems no newer."""
        cluster, seen_before, judged = snapshot.cluster, None, False

        def step(record: ClusterRecord) -> Judgement:
            nonlocal seen_before, judged
            if in_place_of and record.at == in_place_of:
                record.clock_steps = snapshot.clock_steps - 1
            seen_before, judgement = record.seen_at, judge(record, snapshot, self._tunings_of(cluster))
            judged = bool(judgement.decisions)
            return judgement

        async def extras(record: ClusterRecord) -> dict[str, bytes]:
            return await self._for_show(snapshot, record, seen_before) if judged and not snapshot.replayed else {}

        key = (REPLAY if snapshot.replayed else "") + record_key(cluster)
        for decision in (await self._incidents.update(key, step, extras)).decisions:
            DECISIONS.labels(decision.scenario, decision.reason).inc()
            if decision.reason != "absent":
                log.debug("decided", cluster=cluster, **msgspec.to_builtins(decision))

    async def retire(self, cluster: str, at: datetime) -> None:
        await self._incidents.update(record_key(cluster), lambda record: retire(record, cluster, at))

    async def _for_show(
        self, snapshot: Snapshot, record: ClusterRecord, seen_before: datetime | None
    ) -> dict[str, bytes]:
        """What the health checks, the dashboard and the metrics read."""
        cluster = snapshot.cluster
        shown: dict[str, object] = {judged_key(cluster): LastJudged(Evidence.of(snapshot), record.unseen_since)}
        if snapshot.state:
            shown[ledger.snapshot_key(cluster)] = snapshot
            if ledger.trend_slot(snapshot.at) != (seen_before and ledger.trend_slot(seen_before)):
                trend = await fetch(self._store, ledger.trend_key(cluster), ledger.Trend) or ledger.Trend()
                shown[ledger.trend_key(cluster)] = trend.extended(snapshot.at, snapshot.state)
        return {key: msgspec.json.encode(value) for key, value in shown.items()}
