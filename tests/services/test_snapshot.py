from pathlib import Path

from msgspec.structs import replace

from schedwatch.bus import OBSERVATIONS, SNAPSHOTS
from schedwatch.bus.local import LocalBus
from schedwatch.config.loading import parse_config
from schedwatch.runtime.connections import scratch_store
from schedwatch.runtime.process import Process
from schedwatch.snapshot import service
from tests.support.world import World


async def test_a_failure_to_analyse_is_a_failed_poll():
    bus, heard = LocalBus(), []

    async def hear(snapshot):
        heard.append(snapshot)

    bus.subscribe(SNAPSHOTS, "detect", hear)
    service.start(Process(parse_config({}, Path(), Path()), ["snapshot"], bus, scratch_store()))
    await bus.publish(OBSERVATIONS, replace(World().observation(), jobs={"1": None}))
    assert "failed to analyse" in heard[0].error
