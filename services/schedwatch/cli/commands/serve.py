"""`run` and `serve`: the same services, all in one process or one in each."""

from schedwatch.cli import parameters as p
from schedwatch.cli.constants import SERVICES, ServiceName


def run(*, listen: p.Listen = None, json: p.Json = False, config: p.Config) -> None:
    """Watch, with every service in this process.

    Example: schedwatch run -c schedwatch.toml
    """
    _run(config, SERVICES, listen, json)


def serve(service: ServiceName, /, *, listen: p.Listen = None, json: p.Json = False, config: p.Config) -> None:
    """Run one service, on NATS and Redis.

    Example: schedwatch serve detect -c schedwatch.toml
    """
    import structlog

    from schedwatch.model.errors import ConfigError

    if not config.site.nats_url:
        raise ConfigError("serve needs nats_url and redis_url in the configuration; without servers, use run")
    structlog.contextvars.bind_contextvars(service=service)
    _run(config, (service,), listen, json)


def _run(config: p.Config, names: tuple[ServiceName, ...], listen: str | None, json: bool) -> None:
    from schedwatch.detect import service as detect
    from schedwatch.ingest import service as ingest
    from schedwatch.notify import service as notify
    from schedwatch.runtime import run_until_stopped
    from schedwatch.runtime.process import run_services
    from schedwatch.snapshot import service as snapshot
    from schedwatch.web import service as web

    services = {"ingest": ingest, "snapshot": snapshot, "detect": detect, "notify": notify, "web": web}
    run_until_stopped(run_services(config, {name: services[name].start for name in names}, listen, json))
