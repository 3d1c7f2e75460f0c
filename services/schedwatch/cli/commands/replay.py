import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.recordings import open_sessions
from schedwatch.config.loading import Config, load_config
from schedwatch.model.errors import ConfigError
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.publishing import publish_recording, wait_for_earlier_replay
from schedwatch.replay.recording import RecordedLine
from schedwatch.runtime.connections import open_jetstream, open_store, start_or_fail
from schedwatch.runtime.signals import run_until_stopped
from schedwatch.state.replays import clear_replay, is_polled

log = structlog.get_logger()


def replay(*, config: Path | None, file: Path, cluster: str | None, speed: str, namespace: str | None) -> int:
    loaded, factor = load_config(config), _speed(speed)
    if namespace:
        loaded = loaded.in_namespace(namespace)
    feed, lines = open_sessions(file, cluster, loaded)
    run_until_stopped(_replay(loaded, lines, factor))
    return CANNOT_SEE if feed.damaged else 0


def _speed(text: str) -> float:
    with suppress(ValueError):
        if (speed := math.inf if text == "max" else float(text.removesuffix("x"))) > 0:
            return speed
    raise ConfigError(f"--speed is {text!r}; give a number above 0, or max")


async def _replay(config: Config, lines: Iterator[RecordedLine], speed: float) -> None:
    bus, store = open_jetstream(config, "replay"), open_store(config)
    try:
        if await is_polled(store):
            raise ConfigError(
                f"a live ingest feeds the namespace {config.site.namespace}; give another with --namespace"
            )
        await start_or_fail(bus)
        await wait_for_earlier_replay(bus)
        await clear_replay(store)
        log.info("replayed", looks=await publish_recording(bus, lines, Pipeline(config.rules_of), speed))
    finally:
        await bus.close()
        await store.close()
