"""Consumes snapshots, judges each against the stored incidents, and publishes notices.

A snapshot that comes late or twice changes nothing. Beside that, its watchdog notices clusters from which none come.
"""

from functools import partial

from schedwatch.bus import SNAPSHOTS
from schedwatch.detection import Detector, Watchdog
from schedwatch.query import Query
from schedwatch.query.gauges import fleet_gauges
from schedwatch.runtime.process import Process
from schedwatch.state import settings_digest


def start(process: Process) -> None:
    config, bus, store = process.config, process.bus, process.store
    digests = {each.name: settings_digest(config.rules_of(each.name).snapshot) for each in config.select()}
    detector = Detector(bus, store, lambda name: config.rules_of(name).scenarios, digests)
    bus.subscribe(SNAPSHOTS, "detect", detector.handle)
    process.work.append(Watchdog(config.select(), bus, store, detector, guessed=not config.clusters).run)
    process.metrics.append(partial(fleet_gauges, Query(config, store)))
