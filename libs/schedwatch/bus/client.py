import asyncio
import ssl
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
import structlog
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import NotFoundError

from schedwatch.bus.layout import OBJECT_HEADER, StreamLayout
from schedwatch.model.cancellation import cancellations, raise_if_cancelled
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError

log = structlog.get_logger()

REQUEST_SECONDS = 5
_HOW_TO_WRITE = (
    "nats_url must look like nats://HOST:4222 or tls://USER:PASSWORD@HOST:4222, with / # ? and , percent-encoded"
)


@contextmanager
def as_outage() -> Iterator[None]:
    """Goes around every call to the client."""
    earlier = cancellations()
    try:
        yield
    except (nats.errors.Error, OSError) as error:
        raise OutageError(f"NATS: {str(error) or 'no answer'}") from None
    finally:
        raise_if_cancelled(earlier)


def _login(servers: Sequence[str], credentials: str | None) -> dict[str, Any]:
    """The client's options for the servers' addresses, and for logging in."""
    urls = [urlsplit(server if "://" in server else f"nats://{server}") for server in servers]
    logins = {(url.username, url.password) for url in urls if url.username}
    bare = [url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in urls]
    if credentials:
        return {"servers": bare, "user_credentials": credentials}
    # nats-py takes a URL's password as it stands, and does not undo percent-escapes as other clients do.
    if not any("%" in f"{user}{password}" for user, password in logins):
        return {"servers": list(servers)}
    if len(logins) > 1:
        raise ConfigError("nats_url: if a password has a percent-escape, every server must have the same one")
    ((user, password),) = logins
    if password is None:
        return {"servers": bare, "token": unquote(user)}
    return {"servers": bare, "user": unquote(user), "password": unquote(password)}


class NatsClient:
    """The connection to NATS."""

    def __init__(
        self, servers: Sequence[str], layout: StreamLayout, tls: ssl.SSLContext | None, credentials: str | None
    ) -> None:
        self._domain, self._bucket, self._tls = layout.domain or None, layout.bucket, tls
        self._connection: Client | None = None
        self._jetstream: JetStreamContext | None = None
        # By task: the last outage that was logged.
        self.outages: dict[str, str] = {}
        self.on_reconnect: Callable[[], None] = lambda: None
        try:
            self._login = _login(servers, credentials)
        except ValueError:
            raise ConfigError(_HOW_TO_WRITE) from None

    @property
    def connected(self) -> bool:
        return self._connection is not None and self._connection.is_connected

    @property
    def connection(self) -> Client:
        if self._connection is None or not self._connection.is_connected:
            raise OutageError("NATS: not connected")
        return self._connection

    @property
    def jetstream(self) -> JetStreamContext:
        connection = self.connection
        self._jetstream = self._jetstream or connection.jetstream(timeout=REQUEST_SECONDS, domain=self._domain)
        return self._jetstream

    @property
    def largest_body(self) -> int:
        """A body near the server's limit makes it drop the connection once headers are added."""
        return self.connection.max_payload // 2

    def fits(self, body: bytes) -> bool:
        return len(body) <= self.largest_body

    async def put_body(self, body: bytes) -> dict[str, str]:
        """Puts a body that does not fit into the object store, and gives the header that stands for it."""
        name = uuid.uuid4().hex
        chunks = ObjectMetaOptions(max_chunk_size=self.largest_body)
        meta = ObjectMeta(name=name, options=chunks)
        with as_outage():
            await (await self.jetstream.object_store(self._bucket)).put(name, body, meta)
        return {OBJECT_HEADER: name}

    async def get_body(self, data: bytes, headers: dict[str, str] | None) -> bytes:
        if not (name := (headers or {}).get(OBJECT_HEADER)):
            return data
        with as_outage():
            try:
                async with asyncio.timeout(6 * REQUEST_SECONDS):
                    return (await (await self.jetstream.object_store(self._bucket)).get(name)).data or b""
            except NotFoundError:
                raise UnreadableError("its body has left the object store") from None

    async def connect(self) -> None:
        if self._connection:
            return
        try:
            self._connection = await nats.connect(
                **self._login,
                tls=self._tls,
                name="schedwatch",
                max_reconnect_attempts=-1,
                reconnect_time_wait=1,
                ping_interval=10,
                error_cb=self._on_error,
                reconnected_cb=self._on_reconnect,
            )
        except (nats.errors.Error, ValueError) as error:
            raise ConfigError(f"cannot use nats_url ({type(error).__name__}); {_HOW_TO_WRITE}") from None
        raise_if_cancelled()

    async def close(self) -> None:
        if self._connection and not self._connection.is_closed:
            with suppress(nats.errors.Error, OSError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    await self._connection.close()

    def report(self, error: Exception, task: str = "bus") -> None:
        if (text := str(error) or type(error).__name__) != self.outages.get(task):
            self.outages[task] = text
            log.warning("waiting out an outage", task=task, error=text)

    async def _on_reconnect(self) -> None:
        self.on_reconnect()

    async def _on_error(self, error: Exception) -> None:
        if not self._connection:
            # Called between the client's tries to connect, which otherwise have no end.
            raise_if_cancelled()
        self.report(error)
