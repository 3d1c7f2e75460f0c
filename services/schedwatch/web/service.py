"""Serves the dashboard and its API from the store. It publishes nothing, and needs no NATS."""

from functools import partial

from schedwatch.bus import OBSERVATIONS
from schedwatch.bus.local import LocalBus
from schedwatch.query.query import Query
from schedwatch.runtime.process import Process
from schedwatch.web.mounting import announce, mount_dashboard


def start(process: Process) -> None:
    query = Query(process.config, process.store)
    # Where ingest runs in this process, its observations need not be read back from the store.
    if isinstance(process.bus, LocalBus):
        process.bus.subscribe(OBSERVATIONS, "web", query.offer)
    mount_dashboard(process.app, process.config, query, process.address, alone=len(process.services) == 1)
    process.on_listening.append(partial(announce, process.app))
