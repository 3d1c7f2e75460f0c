"""The messages that a service has set aside."""

from datetime import datetime

from msgspec import Struct
from nats.js.errors import NotFoundError

from schedwatch.bus.client import as_outage
from schedwatch.bus.jetstream import JetStreamBus
from schedwatch.bus.layout import DEAD, ERROR_HEADER, object_header


class DeadLetter(Struct, frozen=True):
    """A message that could not be handled, and why."""

    id: int
    at: datetime | None
    subject: str
    error: str
    size: int


async def handle_dead_letters(
    bus: JetStreamBus, ids: list[int], *, republish: bool = False, delete: bool = False
) -> list[DeadLetter]:
    """Those with these ids, or all."""
    stream, handled = bus.layout.stream(DEAD), []
    with as_outage():
        state = (await bus.jetstream.stream_info(stream)).state
        for sequence in range(state.first_seq, state.last_seq + 1) if state.messages else ():
            try:
                message = await bus.jetstream.get_msg(stream, sequence)
            except NotFoundError:
                continue
            if ids and sequence not in ids:
                continue
            subject, body = (message.subject or "").replace(f".{DEAD}.", ".", 1), message.data or b""
            if republish:
                await bus.jetstream.publish(subject, body, headers=object_header(message.headers) or None)
            if delete:
                await bus.jetstream.delete_msg(stream, sequence)
            error = (message.headers or {}).get(ERROR_HEADER, "")
            handled.append(DeadLetter(sequence, message.time, subject, error, len(body)))
    return handled
