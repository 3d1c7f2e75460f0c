"""The part of `status` that is about schedwatch itself."""

from contextlib import suppress

from schedwatch.cli.config import Config
from schedwatch.cli.looks import has_store
from schedwatch.cli.wiring import using_store
from schedwatch.model.errors import OutageError
from schedwatch.notify.ledger import receiver_status
from schedwatch.report.blocks import Report
from schedwatch.report.delivery import receivers


async def own_status(config: Config) -> Report:
    statuses = []
    if has_store(config):
        # That the store is away has been said already.
        with suppress(OutageError):
            async with using_store(config) as store:
                statuses = [await receiver_status(store, each.name) for each in config.receivers]
    return receivers(statuses)
