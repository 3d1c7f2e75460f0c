import asyncio
from contextlib import suppress

import pytest

from schedwatch.model.errors import OutageError
from schedwatch.telemetry.loops import forever


@pytest.mark.parametrize("outage", [False, True])
async def test_a_loop_stops_even_if_a_client_drops_the_cancellation(outage):
    steps = []

    async def step():
        steps.append(None)
        if len(steps) > 1:
            raise asyncio.CancelledError
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        if outage:
            raise OutageError("away")
        return 0

    await asyncio.wait([asyncio.create_task(forever("work", step))])
    assert len(steps) == 1
