"""Creates streams and consumers, and creates them again when they are lost."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

import structlog
from nats.js.api import StreamConfig, StreamState
from nats.js.errors import NotFoundError

from schedwatch.bus.client import NatsClient, as_outage
from schedwatch.bus.layout import DEAD, SHARDS, StreamLayout
from schedwatch.bus.protocol import BusHealth
from schedwatch.model.errors import OutageError

log = structlog.get_logger()


class Streams:
    """Keeps a layout in place on the server, and notes in `health` what its streams have dropped or set aside."""

    def __init__(
        self, client: NatsClient, layout: StreamLayout, health: BusHealth, on_repaired: Callable[[], None]
    ) -> None:
        self._on_repaired, self._in_doubt = on_repaired, asyncio.Event()
        self._client, self._layout, self._health = client, layout, health
        # The topic and group of each subscription.
        self.groups: list[tuple[str, str]] = []
        self._lost_up_to: dict[str, int] = {}

    def doubt(self) -> None:
        """The server may have lost something, so the next repair does not wait for its time."""
        self._in_doubt.set()

    async def repair_forever(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._layout.repair_seconds):
                    await self._in_doubt.wait()
            was_in_doubt = self._in_doubt.is_set()
            self._in_doubt.clear()
            try:
                await self.declare()
            except OutageError as error:
                self._client.report(error, "declare streams")
                self.doubt()
            except Exception:
                log.exception("unexpected failure", task="declare streams")
            else:
                if was_in_doubt:
                    self._on_repaired()
            await asyncio.sleep(min(1, self._layout.repair_seconds) * (was_in_doubt or self._in_doubt.is_set()))

    async def declare(self) -> None:
        jetstream = self._client.jetstream
        with as_outage():
            wanted = self._layout.streams([topic for topic, _ in self.groups])
            states = {stream.name: await self._declare_stream(stream) for stream in wanted}
            self._health.dead_letters = states[self._layout.stream(DEAD)].messages
            for topic, group in self.groups:
                name = self._layout.stream(topic)
                existing = {consumer.name: consumer for consumer in await jetstream.consumers_info(name)}
                reached = []
                for config in map(partial(self._layout.consumer, topic, group), range(SHARDS)):
                    if consumer := existing.get(config.durable_name or ""):
                        reached.append(consumer.delivered.stream_seq if consumer.delivered else 0)
                    else:
                        await jetstream.add_consumer(name, config)
                        self.doubt()
                if reached:
                    self._note_loss(topic, max(reached), states[name].first_seq - 1)
        self._client.outages.clear()

    async def _declare_stream(self, wanted: StreamConfig) -> StreamState:
        try:
            found = await self._client.jetstream.stream_info(cast(str, wanted.name))
        except NotFoundError:
            return (await self._client.jetstream.add_stream(wanted)).state
        # Limits are left as they are found, so that an operator can raise them.
        if (found.config.num_replicas or 1) < self._layout.replicas:
            await self._client.jetstream.update_stream(found.config.evolve(num_replicas=self._layout.replicas))
        return found.state

    def _note_loss(self, topic: str, reached: int, dropped: int) -> None:
        if (count := dropped - max(reached, self._lost_up_to.get(topic, 0))) > 0:
            log.error("the stream dropped messages before they were read", topic=topic, messages=count)
            self._health.lost[topic] += count
            self._lost_up_to[topic] = dropped
