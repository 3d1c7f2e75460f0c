"""`run` and `serve`: the same services, all in one process or one in each."""

from pathlib import Path

import structlog

from schedwatch.config.loading import load_config
from schedwatch.detect import service as detect
from schedwatch.ingest import service as ingest
from schedwatch.model.errors import ConfigError
from schedwatch.notify import service as notify
from schedwatch.runtime.process import run_services
from schedwatch.runtime.signals import run_until_stopped
from schedwatch.snapshot import service as snapshot
from schedwatch.web import service as web

_SERVICES = {
    "ingest": ingest.start,
    "snapshot": snapshot.start,
    "detect": detect.start,
    "notify": notify.start,
    "web": web.start,
}


def run(config: Path | None, listen: str | None, json: bool) -> int:
    run_until_stopped(run_services(load_config(config), _SERVICES, listen, json))
    return 0


def serve(service: str, config: Path | None, listen: str | None, json: bool) -> int:
    loaded = load_config(config)
    if not loaded.site.nats_url:
        raise ConfigError("serve needs nats_url and redis_url in the configuration; without servers, use run")
    structlog.contextvars.bind_contextvars(service=service)
    run_until_stopped(run_services(loaded, {service: _SERVICES[service]}, listen, json))
    return 0
