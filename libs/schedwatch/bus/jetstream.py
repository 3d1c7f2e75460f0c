"""The bus on NATS JetStream, through FastStream.

A message is acknowledged after its handler returns. An outage makes it come again; any other
failure moves it to the dead-letter stream, so that it blocks nothing.
"""

import asyncio
import ssl
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import nats.errors
import structlog
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.nats.security import NatsCredentials, NatsSecurity, NatsToken, NatsUserPassword
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import StreamConfig, StreamState
from nats.js.errors import NotFoundError
from prometheus_client import Counter, Histogram

from schedwatch.bus.layout import DEAD, SHARDS, StreamLayout
from schedwatch.bus.protocol import BusHealth, Handler
from schedwatch.bus.topics import EventT, Topic, decode_all
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.model.notice import Notice
from schedwatch.model.scrubbing import scrub
from schedwatch.model.words import clip

log = structlog.get_logger()

OBJECT_HEADER = "Schedwatch-Object"
ERROR_HEADER = "Schedwatch-Error"
# A body near the server's limit makes it drop the connection once headers are added.
_INLINE_SHARE = 0.5
_REQUEST_SECONDS = 5
_REPAIR_SECONDS = 10
_MAX_READ = 20_000
_HOW_TO_START = "is JetStream on (nats-server -js), with 1 GiB to spare? Behind a leaf node, set nats_domain"
_HOW_TO_WRITE = (
    "nats_url must look like nats://HOST:4222 or tls://USER:PASSWORD@HOST:4222, with / # ? and , percent-encoded"
)


@contextmanager
def as_outage() -> Iterator[None]:
    """Goes around every call to the client."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        yield
    except (nats.errors.Error, OSError) as error:
        raise OutageError(f"NATS: {str(error) or 'no answer'}") from None
    finally:
        # The client uses Python 3.11's wait_for, which drops a cancellation that comes with its result.
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


async def _raw_message(message: Any) -> Any:
    return message.raw_message


def _login(
    servers: Sequence[str], tls: ssl.SSLContext | None, credentials: str | None
) -> tuple[list[str], NatsSecurity | None]:
    """The servers' addresses, and how to log in."""
    urls = [urlsplit(server if "://" in server else f"nats://{server}") for server in servers]
    logins = {(url.username, url.password) for url in urls if url.username}
    bare = [url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in urls]
    if credentials:
        return bare, NatsCredentials.from_file(credentials, ssl_context=tls)
    # nats-py takes a URL's password as it stands, and does not undo percent-escapes as other clients do.
    if not any("%" in f"{user}{password}" for user, password in logins):
        return list(servers), NatsSecurity(ssl_context=tls) if tls else None
    if len(logins) > 1:
        raise ConfigError("nats_url: if a password has a percent-escape, every server must have the same one")
    ((user, password),) = logins
    if password is None:
        return bare, NatsToken(unquote(user), ssl_context=tls)
    return bare, NatsUserPassword(unquote(user), unquote(password), ssl_context=tls)


class JetStreamBus:
    def __init__(
        self,
        servers: Sequence[str],
        layout: StreamLayout,
        tls: ssl.SSLContext | None = None,
        credentials: str | None = None,
        *,
        lag: Histogram,
        dead_letters: Counter,
    ) -> None:
        self._lag, self._dead_letters = lag, dead_letters
        self.health = BusHealth()
        self._lost_up_to: dict[str, int] = {}
        self.layout = layout
        self._client: Client | None = None
        self._groups: list[tuple[str, str]] = []
        self._repairing: asyncio.Task[None] | None = None
        self._last_error = ""
        try:
            addresses, security = _login(servers, tls, credentials)
            self._broker = NatsBroker(
                addresses,
                security=security,
                js_options={"domain": layout.domain or None},
                name="schedwatch",
                # When reconnects run out, FastStream's pull loop spins and ignores SIGTERM.
                max_reconnect_attempts=-1,
                reconnect_time_wait=1,
                ping_interval=10,
                error_cb=self._report,
                graceful_timeout=3,
                apply_types=False,
                serializer=None,
                logger=None,
            )
        except ValueError:
            raise ConfigError(_HOW_TO_WRITE) from None

    @property
    def connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    @property
    def jetstream(self) -> JetStreamContext:
        if self._client is None or not self._client.is_connected:
            raise OutageError("NATS: not connected")
        return self._client.jetstream(timeout=_REQUEST_SECONDS, domain=self.layout.domain or None)

    def subscribe(self, topic: Topic[EventT], group: str, handler: Handler[EventT]) -> None:
        async def consume(message: Msg) -> None:
            await self._consume(topic, handler, message)

        self._groups.append((topic.name, group))
        for shard in range(SHARDS):
            config = self.layout.consumer(topic.name, group, shard)
            self._broker.subscriber(
                cast(str, config.filter_subject),
                stream=JStream(self.layout.stream(topic.name), declare=False),
                durable=config.durable_name,
                config=config,
                pull_sub=PullSub(batch_size=1, timeout=self.layout.ack_seconds),
                ack_policy=AckPolicy.MANUAL,
                decoder=_raw_message,
                no_reply=True,
            )(consume)

    async def connect(self) -> None:
        try:
            self._client = await self._broker.connect()
        except (nats.errors.Error, ValueError) as error:
            raise ConfigError(f"cannot use nats_url ({type(error).__name__}); {_HOW_TO_WRITE}") from None

    async def start(self) -> None:
        await self.connect()
        while True:
            try:
                await self._declare()
                with as_outage():
                    await self._broker.start()
                break
            except OutageError as error:
                await self._report(OutageError(f"{error}; {_HOW_TO_START}"))
                await asyncio.sleep(1)
        self._repairing = asyncio.create_task(self._repair_forever())

    async def _repair_forever(self) -> None:
        while True:
            try:
                await asyncio.sleep(await self._declare())
            except Exception as error:
                await self._report(error)
                await asyncio.sleep(1)

    async def close(self) -> None:
        if self._repairing:
            self._repairing.cancel()
        with suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                await self._broker.stop()
        if self._client and not self._client.is_closed:
            with suppress(nats.errors.Error, OSError):
                await self._client.close()

    async def publish(self, topic: Topic[EventT], event: EventT, encoded: bytes | None = None) -> None:
        body, jetstream = encoded or topic.encode(event), self.jetstream
        subject = self.layout.subject(topic.name, event.cluster)
        headers = {"Nats-Msg-Id": event.id} if isinstance(event, Notice) and not event.replayed else {}
        assert self._client
        with as_outage():
            if len(body) > self._client.max_payload * _INLINE_SHARE:
                headers[OBJECT_HEADER] = name = uuid.uuid4().hex
                await (await jetstream.object_store(self.layout.bucket)).put(name, body)
                body = b""
            stream = self.layout.stream(topic.name)
            await self._broker.publish(body, subject, headers=headers, stream=stream, timeout=_REQUEST_SECONDS)

    async def body_of(self, data: bytes, headers: dict[str, str] | None) -> bytes:
        name = (headers or {}).get(OBJECT_HEADER)
        if not name:
            return data
        with as_outage():
            try:
                async with asyncio.timeout(6 * _REQUEST_SECONDS):
                    return (await (await self.jetstream.object_store(self.layout.bucket)).get(name)).data or b""
            except NotFoundError:
                raise UnreadableError("its body has left the object store") from None

    async def read_after(self, topic: Topic[EventT], position: int) -> tuple[list[EventT], int]:
        stream, bodies = self.layout.stream(topic.name), []
        with as_outage():
            state = (await self.jetstream.stream_info(stream)).state
            # A position past the end is one in a stream that has been lost since.
            first = max(position + 1 if position <= state.last_seq else 1, state.first_seq, state.last_seq - _MAX_READ)
            for sequence in range(first, state.last_seq + 1):
                with suppress(NotFoundError):
                    bodies.append((await self.jetstream.get_msg(stream, sequence)).data or b"")
        return decode_all(topic, bodies), state.last_seq

    async def backlog(self, *topics: Topic[Any], group: str = "") -> int:
        with as_outage():
            found = [await self.jetstream.consumers_info(self.layout.stream(topic.name)) for topic in topics]
        durable = [consumer for consumers in found for consumer in consumers if consumer.config.durable_name]
        chosen = [consumer for consumer in durable if group in ("", consumer.name.rpartition("-")[0])]
        return sum((consumer.num_pending or 0) + (consumer.num_ack_pending or 0) for consumer in chosen)

    async def _declare(self) -> float:
        """Also repairs: a subscription whose consumer was deleted stalls without a word."""
        jetstream = self.jetstream
        with as_outage():
            states = {stream.name: await self._declare_stream(stream) for stream in self.layout.streams()}
            self.health.dead_letters = states[self.layout.stream(DEAD)].messages
            for topic, group in self._groups:
                name = self.layout.stream(topic)
                existing = {consumer.name: consumer for consumer in await jetstream.consumers_info(name)}
                reached = []
                for config in map(partial(self.layout.consumer, topic, group), range(SHARDS)):
                    if consumer := existing.get(config.durable_name or ""):
                        reached.append(consumer.delivered.stream_seq if consumer.delivered else 0)
                    else:
                        await jetstream.add_consumer(name, config)
                if reached:
                    self._note_loss(topic, max(reached), states[name].first_seq - 1)
        self._last_error = ""
        return _REPAIR_SECONDS

    async def _declare_stream(self, wanted: StreamConfig) -> StreamState:
        try:
            found = await self.jetstream.stream_info(cast(str, wanted.name))
        except NotFoundError:
            return (await self.jetstream.add_stream(wanted)).state
        # Limits are left as they are found, so that an operator can raise them.
        if (found.config.num_replicas or 1) < self.layout.replicas:
            await self.jetstream.update_stream(found.config.evolve(num_replicas=self.layout.replicas))
        return found.state

    def _note_loss(self, topic: str, reached: int, dropped: int) -> None:
        if (count := dropped - max(reached, self._lost_up_to.get(topic, 0))) > 0:
            log.error("the stream dropped messages before they were read", topic=topic, messages=count)
            self.health.lost[topic], self._lost_up_to[topic] = self.health.lost.get(topic, 0) + count, dropped

    async def _consume(self, topic: Topic[EventT], handler: Handler[EventT], message: Msg) -> None:
        self._lag.labels(topic.name).observe(max(0, time.time() - message.metadata.timestamp.timestamp()))
        extending = asyncio.create_task(_extend_deadline(message, self.layout.ack_seconds))
        try:
            try:
                await handler(topic.decode(await self.body_of(message.data, message.headers)))
            except OutageError:
                raise
            except Exception as error:
                await self._set_aside(message, error)
            with as_outage():
                await message.ack()
        except OutageError as error:
            await self._report(error)
            with suppress(nats.errors.Error):
                await message.nak(delay=1)
        finally:
            extending.cancel()

    async def _set_aside(self, message: Msg, error: Exception) -> None:
        cause = clip(scrub(str(error) or repr(error)), 300)
        expected = isinstance(error, UnreadableError)
        log.error("dead letter", subject=message.subject, error=cause, exc_info=not expected)
        self._dead_letters.inc()
        headers = {ERROR_HEADER: cause}
        if name := (message.headers or {}).get(OBJECT_HEADER):
            headers[OBJECT_HEADER] = name
        subject = message.subject.replace(".", f".{DEAD}.", 1)
        assert self._client
        fits = len(message.data) <= self._client.max_payload * _INLINE_SHARE
        with as_outage():
            await self.jetstream.publish(subject, message.data if fits else b"", headers=headers)

    async def _report(self, error: Exception) -> None:
        text = str(error) or type(error).__name__
        if text != self._last_error:
            self._last_error = text
            log.warning("waiting out an outage", task="bus", error=text)


async def _extend_deadline(message: Msg, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds / 3)
        with suppress(OutageError), as_outage():
            await message.in_progress()
