"""A body that is too large for a message goes to the object store, and a header names it."""

import asyncio
import uuid

from nats.js.errors import NotFoundError

from schedwatch.bus.client import REQUEST_SECONDS, NatsClient, as_outage
from schedwatch.model.codec import UnreadableError

_OBJECT_HEADER = "Schedwatch-Object"


def object_header(headers: dict[str, str] | None) -> dict[str, str]:
    """What a copy of a message needs of its headers."""
    return {name: value for name, value in (headers or {}).items() if name == _OBJECT_HEADER}


async def put_body(client: NatsClient, bucket: str, body: bytes) -> dict[str, str]:
    """Gives the header that stands for the body."""
    name = uuid.uuid4().hex
    with as_outage():
        await (await client.jetstream.object_store(bucket)).put(name, body)
    return {_OBJECT_HEADER: name}


async def get_body(client: NatsClient, bucket: str, data: bytes, headers: dict[str, str] | None) -> bytes:
    if not (name := (headers or {}).get(_OBJECT_HEADER)):
        return data
    with as_outage():
        try:
            async with asyncio.timeout(6 * REQUEST_SECONDS):
                return (await (await client.jetstream.object_store(bucket)).get(name)).data or b""
        except NotFoundError:
            raise UnreadableError("its body has left the object store") from None
