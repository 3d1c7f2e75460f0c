"""Detect keeps each record that it has written, and must decide as if it had read it again."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from schedwatch.alerting import Silence
from schedwatch.analysis import build_snapshot
from schedwatch.bus import NOTICES, LocalBus
from schedwatch.detection import Detector
from schedwatch.state import keys, silences
from schedwatch.store import IN_MEMORY, Change, SqliteStore
from tests.support.world import World


class Site:
    def __init__(self, rules):
        self.rules, self.bus, self.store, self.notices = rules, LocalBus(), SqliteStore(IN_MEMORY), []
        self.bus.subscribe(NOTICES, "test", self.hear)

    async def hear(self, notice):
        self.notices.append(msgspec.json.encode(notice))

    def detector(self):
        return Detector(self.bus, self.store, lambda _: self.rules.scenarios)


@pytest.mark.parametrize("seed", range(10))
async def test_replicas_that_remember_decide_as_one_that_starts_afresh_each_time(seed):
    rng, world = random.Random(seed), World(20)
    rules = world.pipeline.rules_of(world.name)
    remembering, afresh = Site(rules), Site(rules)
    replicas, now = [remembering.detector() for _ in range(2)], datetime.now(UTC)
    for _ in range(60):
        world.now += rng.choice((1, 2, 7))
        world.error = "timeout" if rng.random() < 0.1 else None
        if rng.random() < 0.3:
            world.repair(*world.nodes)
            for name in rng.sample(sorted(world.nodes), rng.choice((0, 1, 4))):
                world.set(name, state="down")
        nodes = ",".join(rng.sample(sorted(world.nodes), 12))
        silence, chance = (
            Silence(id="s", nodes=nodes, created_at=now, ends_at=now + timedelta(days=1), comment=""),
            rng.random(),
        )
        for site in (remembering, afresh):
            if chance < 0.2:
                await silences.edit(site.store, now, lambda _: [silence] * (chance < 0.1))
            elif chance < 0.23:
                await site.store.commit(Change(delete=[keys.incident_record(world.name)]))
        snapshot = build_snapshot(world.observation(), rules.snapshot)
        await replicas[rng.random() < 0.2].handle(snapshot)
        await afresh.detector().handle(snapshot)
    assert remembering.notices == afresh.notices != []
