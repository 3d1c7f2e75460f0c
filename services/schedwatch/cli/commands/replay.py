import asyncio
import math
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace as replace_fields
from typing import Any

import structlog
from msgspec.structs import replace

from schedwatch.bus import NOTICES, OBSERVATIONS, SNAPSHOTS, Topic
from schedwatch.bus.jetstream import JetStreamBus
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.recordings import open_sessions
from schedwatch.config.loading import Config, load_config, require_namespace
from schedwatch.model.errors import ConfigError
from schedwatch.replay.pacing import ReplayClock
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import RecordedLine
from schedwatch.runtime.connections import open_jetstream, open_store, start_or_fail
from schedwatch.runtime.signals import run_until_stopped
from schedwatch.state import polls
from schedwatch.store import REPLAY, REPLAY_MARK, Change, Store

log = structlog.get_logger()

# Streams drop their oldest messages when full, so the replay must stay only a little ahead of the services.
_AHEAD_MESSAGES, _AHEAD_BYTES = 200, 32 * 2**20


def replay(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    try:
        speed = math.inf if arguments.speed == "max" else float(arguments.speed.removesuffix("x"))
    except ValueError:
        speed = 0
    if not speed > 0:
        raise ConfigError(f"--speed is {arguments.speed!r}; give a number above 0, or max")
    if arguments.namespace:
        try:
            require_namespace(arguments.namespace)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        config = replace_fields(config, site=replace(config.site, namespace=arguments.namespace))
    file, sessions = open_sessions(arguments, config)
    run_until_stopped(_replay(config, sessions, speed))
    return CANNOT_SEE if file.damaged else 0


async def _replay(config: Config, sessions: Iterator[RecordedLine], speed: float) -> None:
    bus, store = open_jetstream(config, "replay"), open_store(config)
    try:
        if await store.keys(polls.LEASES):
            raise ConfigError(
                f"a live ingest feeds the namespace {config.site.namespace}; give another with --namespace"
            )
        await start_or_fail(bus)
        await _start_clean(bus, store)
        log.info("replayed", looks=await _publish(bus, sessions, Pipeline(config.rules_of), speed))
    finally:
        await bus.close()
        await store.close()


async def _start_clean(bus: JetStreamBus, store: Store) -> None:
    # What an earlier replay has left on the bus would otherwise land in the new one's state.
    await _catch_up(bus, 0, OBSERVATIONS, SNAPSHOTS, NOTICES)
    earlier = [key for key in await store.keys(REPLAY) if key != REPLAY_MARK]
    await store.commit(Change(put={REPLAY_MARK: b"1"}, delete=earlier))


async def _catch_up(bus: JetStreamBus, allowed: int, *topics: Topic[Any]) -> None:
    complain_at = time.monotonic() + 10
    while (backlog := await bus.backlog(*topics)) > allowed:
        if time.monotonic() > complain_at:
            complain_at = math.inf
            log.warning("waiting for the snapshot, detect and notify services", messages=backlog)
        await asyncio.sleep(0.02)


async def _publish(bus: JetStreamBus, sessions: Iterator[RecordedLine], pipeline: Pipeline, speed: float) -> int:
    started, clock = time.monotonic(), ReplayClock()
    looks = unchecked = unchecked_bytes = 0
    for session in sessions:
        observation = replace(pipeline.add_job_history(session.observation), replayed=True)
        await asyncio.sleep(clock.advance_to(observation).total_seconds() / speed - (time.monotonic() - started))
        encoded = OBSERVATIONS.encode(observation)
        await bus.publish(OBSERVATIONS, observation, encoded)
        looks, unchecked, unchecked_bytes = looks + 1, unchecked + 1, unchecked_bytes + len(encoded)
        if unchecked >= _AHEAD_MESSAGES or unchecked_bytes >= _AHEAD_BYTES:
            await _catch_up(bus, unchecked // 2, OBSERVATIONS, SNAPSHOTS)
            unchecked = unchecked_bytes = 0
    return looks
