"""Where `record` gets its observations: from the bus, or by polling."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime

import structlog

from schedwatch.bus import OBSERVATIONS, LocalBus
from schedwatch.config import Config
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.model.observation import Observation
from schedwatch.model.typed_times import in_both_zones, read_time
from schedwatch.polling import poll_clusters
from schedwatch.replay import Recorder
from schedwatch.runtime import open_jetstream, scratch_store, start_or_fail
from schedwatch.state import Roster

log = structlog.get_logger()


def parse_since(text: str) -> datetime:
    now = datetime.now(UTC)
    try:
        since = max(read_time(text, now, None, "past"), datetime.fromtimestamp(1, UTC))
    except ValueError as error:
        raise ConfigError(f"--since: {error}") from None
    if since > now:
        raise ConfigError(f"--since is {in_both_zones(since, None)}, which is in the future")
    return since


async def record_from_bus(config: Config, since: datetime | None, recorder: Recorder, *, follow: bool) -> None:
    from schedwatch.bus.stream_reader import read_stream

    bus = open_jetstream(config, "record")
    try:
        await start_or_fail(bus)
        start = in_both_zones(since, None) if since else "now"
        log.info("recording from the bus" + ("; stop with Ctrl-C" if follow else ""), since=start)
        async with aclosing(read_stream(bus, OBSERVATIONS.name, since, follow=follow)) as messages:
            async for message in messages:
                try:
                    observation = OBSERVATIONS.decode(await bus.body_of(message.data, message.headers))
                except (UnreadableError, OutageError) as error:
                    log.warning("a message is left out", subject=message.subject, error=str(error))
                    continue
                if not observation.replayed:
                    recorder.write(observation)
    finally:
        await bus.close()


async def record_by_polling(config: Config, cluster: str | None, recorder: Recorder) -> None:
    # Through a queue, so that a full disk ends the recording; ingest itself would retry for ever.
    polled: asyncio.Queue[Observation] = asyncio.Queue(1)
    bus = LocalBus()
    bus.subscribe(OBSERVATIONS, "record", polled.put)
    store = scratch_store()
    clusters = config.with_exit_windows(config.select(cluster))
    log.info("recording by polling; stop with Ctrl-C")
    polling = asyncio.create_task(poll_clusters(clusters, Roster(store, "ingest"), bus, store))
    try:
        while True:
            recorder.write(await polled.get())
    finally:
        polling.cancel()
        await asyncio.wait([polling])
