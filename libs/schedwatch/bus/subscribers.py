"""FastStream's subscribers and middleware. FastStream acknowledges a message once its handler has returned."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, cast

import structlog
from faststream import AckPolicy, BaseMiddleware, ExceptionMiddleware, StreamMessage
from faststream.exceptions import NackMessage
from faststream.nats import JStream, NatsMessage, PullSub
from nats.aio.msg import Msg
from prometheus_client import Counter, Histogram

from schedwatch.bus.client import NatsClient, as_outage
from schedwatch.bus.layout import DEAD, ERROR_HEADER, SHARDS, StreamLayout, object_header
from schedwatch.bus.protocol import Handler
from schedwatch.bus.topics import EventT, Topic
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import OutageError
from schedwatch.model.scrubbing import scrub
from schedwatch.model.words import clip

log = structlog.get_logger()


class Subscribers:
    """Calls the handlers. An outage makes a message come again; any other failure makes it a dead letter."""

    def __init__(self, client: NatsClient, layout: StreamLayout, lag: Histogram, dead_letters: Counter) -> None:
        self._client, self._layout, self._lag, self._dead_letters = client, layout, lag, dead_letters
        client.broker.add_middleware(partial(_ExtendDeadline, every=layout.ack_seconds / 3))
        # What a "publish handler" returns counts as the subscriber's own result, so its message is acknowledged.
        client.broker.add_middleware(
            ExceptionMiddleware(publish_handlers={OutageError: self._redeliver, Exception: self._set_aside})
        )

    def add(self, topic: Topic[EventT], group: str, handler: Handler[EventT]) -> None:
        async def decode(message: StreamMessage[Msg]) -> EventT:
            sent = message.raw_message.metadata.timestamp.timestamp()
            self._lag.labels(topic.name).observe(max(0, time.time() - sent))
            return topic.decode(await self._client.get_body(message.body, message.headers))

        # FastStream would run a handler that is no `async def` in a thread, and never await its result.
        async def handle(event: EventT) -> None:
            await handler(event)

        for shard in range(SHARDS):
            config = self._layout.consumer(topic.name, group, shard)
            self._client.broker.subscriber(
                cast(str, config.filter_subject),
                stream=JStream(self._layout.stream(topic.name), declare=False),
                durable=config.durable_name,
                config=config,
                pull_sub=PullSub(batch_size=1, timeout=self._layout.ack_seconds),
                ack_policy=AckPolicy.NACK_ON_ERROR,
                decoder=decode,
                no_reply=True,
            )(handle)

    async def _redeliver(self, error: Exception) -> NoReturn:
        self._client.report(error)
        # The ack policy alone would redeliver at once, in a hot loop.
        raise NackMessage(delay=1)

    async def _set_aside(self, error: Exception, message: NatsMessage) -> None:
        """FastStream has no dead letters: to reject the message would keep neither a copy nor the cause."""
        subject, cause = message.raw_message.subject, clip(scrub(str(error) or repr(error)), 300)
        unexpected = None if isinstance(error, UnreadableError) else error
        log.error("dead letter", subject=subject, error=cause, exc_info=unexpected)
        self._dead_letters.inc()
        headers = {ERROR_HEADER: cause} | object_header(message.headers)
        try:
            body = message.body if self._client.fits(message.body) else b""
            with as_outage():
                await self._client.jetstream.publish(subject.replace(".", f".{DEAD}.", 1), body, headers=headers)
        except Exception as failure:
            await self._redeliver(failure)


class _ExtendDeadline(BaseMiddleware):
    """Tells the server that a slow handler is still at work, so that no other replica gets its message."""

    def __init__(self, message: Any, /, *, context: Any, every: float) -> None:
        super().__init__(message, context=context)
        self._every = every

    async def consume_scope(self, call_next: Callable[[Any], Awaitable[Any]], msg: StreamMessage[Any]) -> Any:
        extending = asyncio.create_task(self._extend(msg.raw_message))
        try:
            return await call_next(msg)
        finally:
            extending.cancel()

    async def _extend(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._every)
            with suppress(OutageError), as_outage():
                await message.in_progress()
