import asyncio
from datetime import timedelta

from schedwatch.bus.local import LocalBus
from schedwatch.runtime.health import Health
from schedwatch.state.roster import read_losses
from schedwatch.store.sqlite import IN_MEMORY, SqliteStore


async def test_no_loss_is_forgotten_while_another_is_being_stored():
    buses = [LocalBus(), LocalBus()]

    class SlowStore(SqliteStore):
        more = 1

        async def commit(self, change):
            await asyncio.sleep(0)
            if "losses" in change.put and self.more:
                self.more -= 1
                buses[0].health.lost["notices"] += 100
            return await super().commit(change)

    store = SlowStore(IN_MEMORY)
    buses[0].health.lost["notices"], buses[1].health.lost["snapshots"] = 1, 10
    processes = [
        Health([name], {"a": timedelta(seconds=30)}, bus, store) for name, bus in zip("xy", buses, strict=True)
    ]
    for _ in range(2):
        await asyncio.gather(*(each.sign_on() for each in processes))
    assert sorted(loss.messages for loss in await read_losses(store)) == [1, 10, 100]
