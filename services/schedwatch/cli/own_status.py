"""The part of `status` that is about schedwatch itself."""

from schedwatch.cli.constants import SERVICES
from schedwatch.cli.looks import has_store
from schedwatch.config.loading import Config
from schedwatch.model.errors import OutageError
from schedwatch.report.blocks import Report
from schedwatch.report.delivery import receivers
from schedwatch.report.services import service_report
from schedwatch.runtime.connections import using_store
from schedwatch.state.deliveries import receiver_statuses
from schedwatch.state.roster import read_fleet, read_losses


async def own_status(config: Config) -> Report:
    if not has_store(config):
        return Report({"services": {}, "receivers": []}, [])
    async with using_store(config) as store:
        try:
            services = service_report(await read_fleet(store, SERVICES), await read_losses(store))
            delivery = receivers(await receiver_statuses(store, [each.name for each in config.receivers]))
        except OutageError:
            # That the store is away has been said already.
            return Report({}, [])
    return Report(services.data | delivery.data, services.blocks + delivery.blocks)
