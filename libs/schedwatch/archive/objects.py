"""The history in JetStream's object store.

An object is a row of chunks, and a record that describes them. The client's `put` writes both at once, which would
leave an open segment in memory. So each append is published as a chunk, and the record follows when it is sealed.
"""

import asyncio
import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec
from nats.js.api import DiscardPolicy, Header, StreamConfig
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from schedwatch.archive.protocol import ArchiveError
from schedwatch.bus import JUDGEMENTS
from schedwatch.bus.client import REQUEST_SECONDS, as_outage
from schedwatch.bus.jetstream import JetStreamBus
from schedwatch.model.errors import OutageError

# The oldest segments go only once the new ones are in.
_HEADROOM, _LEAST_HEADROOM = 0.05, 16 * 2**20
# A server with no fixed limit takes three quarters of what is free each time it starts, and leaves out the streams
# that no longer fit. So that all still fit once they are full, it must have this many times their size at first.
_TO_RESTART, _LEAST_BUCKET = 1.75, 64 * 2**20
# The server's codes for: no room to reserve, of three kinds, and no room left in the stream.
_NO_ROOM = frozenset({10002, 10023, 10047, 10077})
# Its code for a subject whose last message is not the expected one.
_NOT_THE_LAST = 10071
# What it counts for a chunk beside its subject and data: its own fields, and our header.
_CHUNK_BYTES = 100


class _Object(msgspec.Struct):
    name: str
    size: int = 0
    chunks: int = 0


class ObjectArchive:
    """One bucket, which its writer makes."""

    def __init__(self, bus: JetStreamBus, max_size: int) -> None:
        self._bus, self._wanted, self._reserved = bus, max_size + _headroom(max_size), 0
        self._bucket = bus.layout.stream("history")
        self._stream, self._chunks, self._records = f"OBJ_{self._bucket}", *(f"$O.{self._bucket}.{x}." for x in "CM")
        self._is_declared, self._declaring = False, asyncio.Lock()
        # For each object that is not yet sealed, the number of its last chunk in the stream.
        self._last_chunks: dict[str, int] = {}

    async def room_for(self, wanted: int) -> int:
        with self._failing():
            await self._declare()
        return wanted if self._reserved >= self._wanted else self._reserved - _headroom(self._reserved)

    async def append(self, name: str, data: bytes, *, new: bool) -> int:
        starts, subject = range(0, len(data), most := self._bus.largest_body), self._chunks + _id_of(name)
        with self._failing():
            if not self._is_declared:
                await self._declare()
            last = None if new else self._last_chunks.get(name, 0)
            for start in starts:
                # A chunk is of no use without those before it, which may have been wiped or deleted.
                headers = None if last is None else {str(Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value): str(last)}
                last = (await self._bus.jetstream.publish(subject, data[start : start + most], headers=headers)).seq
                self._last_chunks[name] = last
        return self._room(name, len(data), len(starts))

    async def seal(self, name: str) -> None:
        await self._seal(name)
        self._last_chunks.pop(name, None)

    async def read(self, name: str) -> bytes:
        return b"".join(await self._messages(self._chunks + _id_of(name)))

    async def names(self, folder: str = "") -> list[str]:
        return list(await self._chunk_counts(folder))

    async def sizes(self) -> dict[str, int]:
        records = [msgspec.json.decode(each, type=_Object) for each in await self._messages(f"{self._records}>")]
        sealed, counts = {(each.name, each.chunks): each.size for each in records}, await self._chunk_counts("")
        return {
            name: self._room(name, sealed.get((name, chunks)) or await self._seal(name), chunks)
            for name, chunks in counts.items()
        }

    def _room(self, name: str, size: int, chunks: int) -> int:
        """As the server counts it. If we counted less, the bucket would be full before the oldest were due to go."""
        return size + chunks * (_CHUNK_BYTES + len(self._chunks + _id_of(name)))

    async def delete(self, name: str) -> None:
        with self._failing(), suppress(NotFoundError):
            for subject in (self._records + _token(name), self._chunks + _id_of(name)):
                await self._bus.jetstream.purge_stream(self._stream, subject=subject)

    async def _chunk_counts(self, folder: str) -> dict[str, int]:
        counts: dict[str, int] = {}
        wanted = self._chunks + (f"{_token(folder)}.*" if folder else "*.*")
        with self._failing(), suppress(NotFoundError):
            counts = await self._bus.subjects(self._stream, wanted)
        return {_name_of(subject.removeprefix(self._chunks)): count for subject, count in counts.items()}

    async def _seal(self, name: str) -> int:
        chunks = await self._messages(self._chunks + _id_of(name))
        data = b"".join(chunks)
        record = {
            "name": name,
            "bucket": self._bucket,
            "nuid": _id_of(name),
            "size": len(data),
            "chunks": len(chunks),
            "mtime": datetime.now(UTC),
            "digest": "SHA-256=" + urlsafe_b64encode(hashlib.sha256(data).digest()).decode(),
        }
        # Only other programs need the record, and a full bucket must still be trimmed.
        with suppress(ArchiveError), self._failing():
            if chunks:
                subject, headers = self._records + _token(name), {str(Header.ROLLUP.value): "sub"}
                await self._bus.jetstream.publish(subject, msgspec.json.encode(record), headers=headers)
        return len(data)

    async def _messages(self, subject: str) -> list[bytes]:
        bodies: list[bytes] = []
        with self._failing(), suppress(NotFoundError):
            reader = await self._bus.jetstream.subscribe(subject, stream=self._stream, ordered_consumer=True)
            try:
                held = await reader.consumer_info()
                left = (held.num_pending or 0) + (held.delivered.consumer_seq if held.delivered else 0)
                while left:
                    async with asyncio.timeout(REQUEST_SECONDS):
                        message = await reader.next_msg(timeout=None)
                    bodies.append(message.data)
                    left = message.metadata.num_pending
            finally:
                await reader.unsubscribe()
            await self._bus.jetstream.delete_consumer(self._stream, held.name)
        return bodies

    async def _declare(self) -> None:
        """The server reserves `max_bytes`, so that the history can never take the room of the bus's own streams."""
        async with self._declaring:
            if self._is_declared:
                return
            reserved = held = 0
            subjects = [f"{self._chunks}>", f"{self._records}>"]
            config = StreamConfig(
                name=self._stream,
                subjects=subjects,
                discard=DiscardPolicy.NEW,
                allow_rollup_hdrs=True,
                allow_direct=True,
            )
            with suppress(NotFoundError):
                found = await self._bus.jetstream.stream_info(self._stream)
                config, reserved, held = found.config, found.config.max_bytes or 0, found.state.bytes
            config.num_replicas = max(self._bus.layout.replicas, config.num_replicas or 1)
            others = sum(each.max_bytes or 0 for each in self._bus.layout.streams([JUDGEMENTS.name]))
            most, granted = self._wanted, min(self._wanted, max(reserved, _LEAST_BUCKET))
            while most > granted and not await self._can_reserve(config, int((most + others) * _TO_RESTART) - others):
                most = max(int(most * 0.8), granted)
            # Below what it holds, the server would drop the oldest chunks, and with them the summaries.
            await self._reserve(config, max(most, held))
            self._reserved, self._is_declared = most, True

    async def _can_reserve(self, config: StreamConfig, max_bytes: int) -> bool:
        try:
            await self._reserve(config, max_bytes)
        except APIError as error:
            if error.err_code not in _NO_ROOM:
                raise
            return False
        return True

    async def _reserve(self, config: StreamConfig, max_bytes: int) -> None:
        try:
            await self._bus.jetstream.update_stream(config.evolve(max_bytes=max_bytes))
        except NotFoundError:
            await self._bus.jetstream.add_stream(config.evolve(max_bytes=max_bytes))

    @contextmanager
    def _failing(self) -> Iterator[None]:
        with as_outage():
            try:
                yield
            except NoStreamResponseError:
                self._is_declared = False
                raise
            except APIError as error:
                if error.err_code == _NOT_THE_LAST:
                    raise OutageError("NATS has lost a segment of the history, so a new one begins") from None
                if error.code == 503 and error.err_code not in _NO_ROOM:
                    raise
                advice = "; give JetStream more room" * (error.err_code in _NO_ROOM)
                raise ArchiveError(f"NATS refuses the bucket {self._bucket}: {error.description}{advice}") from None


def _headroom(size: int) -> int:
    return max(int(size * _HEADROOM), _LEAST_HEADROOM)


def _token(text: str) -> str:
    return urlsafe_b64encode(text.encode()).decode()


def _id_of(name: str) -> str:
    """The folder is a token of its own, so that the server can list it."""
    return ".".join(map(_token, name.split("/")))


def _name_of(object_id: str) -> str:
    return "/".join(urlsafe_b64decode(token).decode() for token in object_id.split("."))
