"""The messages that a service has set aside."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from nats.js.api import RawStreamMsg
from nats.js.errors import NotFoundError

from schedwatch.bus.client import as_outage
from schedwatch.bus.jetstream import JetStreamBus
from schedwatch.bus.large_bodies import object_header
from schedwatch.bus.layout import DEAD, ERROR_HEADER


class DeadLetter(Struct, frozen=True):
    """A message that could not be handled, and why."""

    id: int
    at: datetime | None
    subject: str
    error: str
    size: int


async def _messages(bus: JetStreamBus) -> AsyncIterator[tuple[DeadLetter, RawStreamMsg]]:
    stream = bus.layout.stream(DEAD)
    state = (await bus.jetstream.stream_info(stream)).state
    for sequence in range(state.first_seq, state.last_seq + 1) if state.messages else ():
        with suppress(NotFoundError):
            message = await bus.jetstream.get_msg(stream, sequence)
            subject, error = (
                (message.subject or "").replace(f".{DEAD}.", ".", 1),
                (message.headers or {}).get(ERROR_HEADER, ""),
            )
            yield DeadLetter(sequence, message.time, subject, error, len(message.data or b"")), message


async def handle_dead_letters(
    bus: JetStreamBus, ids: list[int], *, republish: bool = False, delete: bool = False
) -> list[DeadLetter]:
    """Those with these ids, or all."""
    handled = []
    with as_outage():
        async for letter, message in _messages(bus):
            if ids and letter.id not in ids:
                continue
            if republish:
                headers = object_header(message.headers)
                await bus.jetstream.publish(letter.subject, message.data or b"", headers=headers or None)
            if delete:
                await bus.jetstream.delete_msg(bus.layout.stream(DEAD), letter.id)
            handled.append(letter)
    return handled
