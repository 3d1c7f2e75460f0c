"""Consumes snapshots, judges each against the stored incidents, and publishes notices and judgements.

A snapshot that comes late or twice changes nothing. Beside that, its watchdog notices clusters from which none come.
"""

from functools import partial

from schedwatch.bus import SNAPSHOTS
from schedwatch.detection import Detector, Watchdog
from schedwatch.model.hashing import settings_digest
from schedwatch.query import Query
from schedwatch.query.gauges import fleet_gauges
from schedwatch.runtime.process import Process


def start(process: Process) -> None:
    config, bus, store = process.config, process.bus, process.store
    digests = {each.name: settings_digest(config.rules_of(each.name).snapshot) for each in config.select()}
    rules_digest = (lambda name: config.rules_of(name).digest) if config.history.enabled else None
    detector = Detector(bus, store, lambda name: config.rules_of(name).scenarios, digests, rules_digest)
    bus.subscribe(SNAPSHOTS, "detect", detector.handle)
    process.work.append(Watchdog(config.select(), bus, store, detector, guessed=not config.clusters).run)
    process.metrics.append(partial(fleet_gauges, Query(config, store)))
