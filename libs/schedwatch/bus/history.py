"""Reads what a stream holds, from some time on, without taking anything from the services."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import datetime

import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from schedwatch.bus.jetstream import JetStreamBus, as_outage
from schedwatch.model.errors import OutageError

log = structlog.get_logger()

_BATCH = 16


async def read_stream(
    bus: JetStreamBus, topic: str, since: datetime | None, *, follow: bool
) -> AsyncGenerator[Msg, None]:
    """In order, and across outages. With no `since`, from the present on."""
    stream, next_sequence, last_sequence = bus.layout.stream(topic), 0, None
    while True:
        try:
            with as_outage():
                if last_sequence is None:
                    last_sequence = (await bus.jetstream.stream_info(stream)).state.last_seq
                    next_sequence = 0 if since else last_sequence + 1
                config = ConsumerConfig(ack_policy=AckPolicy.NONE, inactive_threshold=30)
                if next_sequence:
                    config.deliver_policy, config.opt_start_seq = DeliverPolicy.BY_START_SEQUENCE, next_sequence
                else:
                    config.deliver_policy, config.opt_start_time = DeliverPolicy.BY_START_TIME, since
                consumer = await bus.jetstream.add_consumer(stream, config)
                reader = await bus.jetstream.pull_subscribe_bind(consumer.name, stream)
                log.debug("reading", stream=stream)
                taken = 0
                while True:
                    messages = []
                    with suppress(TimeoutError):
                        messages = await reader.fetch(_BATCH, timeout=0.5)
                    for message in messages:
                        if message.metadata.sequence.consumer != (taken := taken + 1):
                            raise OutageError("NATS: a message was lost on the way, and is asked for again")
                        next_sequence = message.metadata.sequence.stream + 1
                        yield message
                        if not follow and next_sequence > last_sequence:
                            return
                    if not messages:
                        state = await reader.consumer_info()
                        if (
                            not follow
                            and not state.num_pending
                            and state.delivered
                            and state.delivered.consumer_seq == taken
                        ):
                            return
        except OutageError as error:
            log.warning("waiting out an outage", task="read", error=str(error))
            await asyncio.sleep(1)
