import asyncio
from argparse import Namespace
from contextlib import aclosing
from datetime import UTC, datetime

import structlog

from schedwatch.bus import OBSERVATIONS, Handler
from schedwatch.bus.local import LocalBus
from schedwatch.config.loading import Config, load_config
from schedwatch.feed.writer import FeedWriter
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.model.observation import Observation
from schedwatch.model.typed_times import in_both_zones, read_time
from schedwatch.polling.poller import IngestService
from schedwatch.replay.anonymize import Anonymizer
from schedwatch.replay.output import FeedOutput
from schedwatch.runtime.connections import open_jetstream, scratch_store, start_or_fail
from schedwatch.runtime.signals import run_to_end, run_until_stopped
from schedwatch.state.roster import Roster

log = structlog.get_logger()


def record(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    since = None if arguments.since is None else _since(arguments.since)
    if since and not config.site.nats_url:
        raise ConfigError("--since reads from the bus, so it needs nats_url and redis_url in the configuration")
    if arguments.no_follow and not since:
        raise ConfigError("--no-follow goes with --since")
    config.select(arguments.cluster)
    writer, anonymizer = FeedWriter(), Anonymizer() if arguments.anonymize else None
    latest: dict[str, tuple[int, datetime]] = {}
    lines = 0

    async def write(observation: Observation) -> None:
        nonlocal lines
        cluster, place = observation.cluster, (observation.clock_steps, observation.at)
        # Detect ignores a look that comes late or twice, and so must its recording.
        if arguments.cluster in (None, cluster) and (cluster not in latest or place > latest[cluster]):
            latest[cluster] = place
            output.write(writer.line(anonymizer.apply(observation) if anonymizer else observation))
            lines += 1

    with FeedOutput(arguments.file) as output:
        if arguments.no_follow:
            # It has an end, so a signal cuts it off.
            run_to_end(_from_bus(config, since, False, write))
        elif config.site.nats_url:
            run_until_stopped(_from_bus(config, since, True, write))
        else:
            run_until_stopped(_by_polling(config, arguments.cluster, write))
    if not lines:
        log.warning("no look was recorded", cluster=arguments.cluster or "any")
    log.info("recorded", file=str(arguments.file), lines=lines, clusters=len(latest))
    return 0


def _since(text: str) -> datetime:
    now = datetime.now(UTC)
    try:
        since = max(read_time(text, now, None, "past"), datetime.fromtimestamp(1, UTC))
    except ValueError as error:
        raise ConfigError(f"--since: {error}") from None
    if since > now:
        raise ConfigError(f"--since is {in_both_zones(since, None)}, which is in the future")
    return since


async def _from_bus(config: Config, since: datetime | None, follow: bool, write: Handler[Observation]) -> None:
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
                    await write(observation)
    finally:
        await bus.close()


async def _by_polling(config: Config, cluster: str | None, write: Handler[Observation]) -> None:
    # Through a queue, so that a full disk ends the recording; ingest itself would retry for ever.
    polled: asyncio.Queue[Observation] = asyncio.Queue(1)
    bus = LocalBus()
    bus.subscribe(OBSERVATIONS, "record", polled.put)
    store = scratch_store()
    ingest = IngestService(config.with_exit_windows(config.select(cluster)), Roster(store, "ingest"), bus, store)
    log.info("recording by polling; stop with Ctrl-C")
    polling = asyncio.create_task(ingest.run())
    try:
        while True:
            await write(await polled.get())
    finally:
        polling.cancel()
        await asyncio.wait([polling])
