"""Reads what a stream holds, from some time on, without taking anything from the services."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import datetime

import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, StreamState

from schedwatch.bus.client import as_outage
from schedwatch.bus.jetstream import JetStreamBus
from schedwatch.model.cancellation import raise_if_cancelled
from schedwatch.model.errors import OutageError
from schedwatch.model.words import moment

log = structlog.get_logger()

_BATCH = 16


async def read_stream(
    bus: JetStreamBus, topic: str, since: datetime | None, *, follow: bool
) -> AsyncGenerator[Msg, None]:
    """In order, and across outages. With no `since`, from the present on. What the stream has lost is logged."""
    stream, next_sequence, last_sequence = bus.layout.stream(topic), 0, None
    while True:
        try:
            with as_outage():
                held = await bus.jetstream.stream_info(stream)
                if last_sequence is None:
                    last_sequence = held.state.last_seq
                    next_sequence = 0 if since else last_sequence + 1
                elif held.state.last_seq + 1 < next_sequence:
                    log.warning("the bus has been wiped, so there is a gap here")
                    next_sequence, last_sequence = held.state.first_seq or 1, held.state.last_seq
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
                    raise_if_cancelled()
                    messages = []
                    with suppress(TimeoutError):
                        messages = await reader.fetch(_BATCH, timeout=0.5)
                    for message in messages:
                        if message.metadata.sequence.consumer != (taken := taken + 1):
                            raise OutageError("NATS: a message was lost on the way, and is asked for again")
                        _warn_of_gap(message, next_sequence, held.state, since)
                        next_sequence = message.metadata.sequence.stream + 1
                        yield message
                        if not follow and next_sequence > last_sequence:
                            return
                    if not messages:
                        state = await reader.consumer_info()
                        all_taken = not state.num_pending and state.delivered and state.delivered.consumer_seq == taken
                        if all_taken and not follow:
                            return
        except OutageError as error:
            log.warning("waiting out an outage", task="read", error=str(error))
            await asyncio.sleep(1)


def _warn_of_gap(message: Msg, expected: int, held: StreamState, since: datetime | None) -> None:
    """`expected` is 0 for the first message from `since` on."""
    sequence, at = message.metadata.sequence.stream, message.metadata.timestamp
    if expected and sequence > expected:
        log.warning("the bus has dropped messages before they were read", count=sequence - expected, before=moment(at))
    elif not expected and since and sequence <= max(held.first_seq, 1):
        log.warning("the bus does not reach back that far", asked_for=moment(since), starts_at=moment(at))
