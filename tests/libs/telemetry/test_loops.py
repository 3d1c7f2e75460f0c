import asyncio
from contextlib import suppress

from schedwatch.telemetry.loops import forever


async def test_a_loop_stops_even_if_its_step_drops_the_cancellation():
    steps = []

    async def step():
        steps.append(None)
        if len(steps) > 1:
            raise asyncio.CancelledError
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        return 0

    await asyncio.wait([asyncio.create_task(forever("work", step))])
    assert len(steps) == 1
