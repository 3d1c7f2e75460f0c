"""Cancels a call to a client at every point at which it waits."""

import asyncio


async def dropped_cancellations(call):
    """After how many turns of the event loop a cancelled `call` carried on regardless."""
    dropped, turns = [], 0
    while True:
        task = asyncio.create_task(call())
        for _ in range(turns):
            await asyncio.sleep(0)
        if not task.cancel():
            task.result()
            return dropped
        await asyncio.wait([task])
        if not task.cancelled():
            dropped.append(turns)
        turns += 1
