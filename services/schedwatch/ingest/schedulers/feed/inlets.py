"""The three ways in which a live feed's lines arrive."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from schedwatch.ingest.process import end_process, failure_of, start_process
from schedwatch.ingest.schedulers.feed.lines import LineSplitter
from schedwatch.model.errors import PollError
from schedwatch.model.observation import Observation
from schedwatch.model.packing import unpack_observation
from schedwatch.store import Change, Store, polls
from schedwatch.store.records import load_with

_CHUNK = 2**20
_HEAD = 256
_PUSHES_AT_ONCE = 1000

# A line, and its number in its file, its run of the command or its push.
Numbered = tuple[int, bytes]


class Inlet(Protocol):
    # How old the lines of the last call were, in seconds.
    age: float

    def lines(self) -> AsyncIterator[Numbered]:
        """Those that have come since the last call."""

    async def last_known(self) -> Observation | None:
        """What to start from, where the feed cannot be read again from its beginning."""

    async def close(self) -> None: ...


class _Numbering:
    def __init__(self) -> None:
        self._splitter, self._count, self._rest = LineSplitter(), 0, b""

    def feed(self, chunk: bytes) -> list[Numbered]:
        lines = list(enumerate(self._splitter.feed(chunk), self._count + 1))
        self._count += len(lines)
        return lines

    def unterminated(self) -> list[Numbered]:
        """A last line that lacks only its newline. Should that come later, taking it again does no harm."""
        rest, seen = self._splitter.rest, self._rest
        self._rest = rest
        with suppress(ValueError, RecursionError):
            if rest != seen and msgspec.json.decode(rest.decode("utf-8-sig", "replace")):
                return [(self._count + 1, rest)]
        return []


class FileInlet:
    """Follows a file, and starts again when it is rotated, cut or rewritten."""

    def __init__(self, path: Path) -> None:
        self._path, self._numbering = path, _Numbering()
        self._inode, self._head, self._offset = 0, b"", 0
        self.age = 0.0

    async def lines(self) -> AsyncIterator[Numbered]:
        while True:
            try:
                # In a thread: a hung network mount must not hold up the other clusters.
                stat, head, offset, chunk = await asyncio.to_thread(self._read)
            except OSError as error:
                raise PollError(f"cannot read {self._path} ({error.strerror}); check this cluster's path") from None
            if offset == 0:
                self._numbering = _Numbering()
            self._inode, self._head, self._offset = stat.st_ino, head, offset + len(chunk)
            self.age = time.time() - stat.st_mtime
            for line in self._numbering.feed(chunk) if chunk else self._numbering.unterminated():
                yield line
            if not chunk:
                return

    def _read(self) -> tuple[os.stat_result, bytes, int, bytes]:
        with self._path.open("rb") as file:
            stat, head = os.fstat(file.fileno()), file.read(_HEAD)
            same = stat.st_ino == self._inode and stat.st_size >= self._offset and head.startswith(self._head)
            offset = file.seek(self._offset if same else 0)
            return stat, head, offset, file.read(_CHUNK)

    async def last_known(self) -> None:
        return None

    async def close(self) -> None:
        pass


class CommandInlet:
    """Takes a command's output as it comes. A command that has ended is run again at the next poll."""

    age = 0.0

    def __init__(self, argv: list[str]) -> None:
        self._argv = argv
        self._process: asyncio.subprocess.Process | None = None
        self._complaint: asyncio.Task[bytes] | None = None
        self._numbering, self._has_spoken = _Numbering(), False

    async def lines(self) -> AsyncIterator[Numbered]:
        if self._process is None:
            self._process = await start_process(self._argv, "correct this cluster's command")
            self._complaint = asyncio.create_task(_tail(self._process.stderr))
            self._numbering, self._has_spoken = _Numbering(), False
        process, until = self._process, time.monotonic() + 1
        assert process.stdout
        assert self._complaint
        try:
            while not self._has_spoken or time.monotonic() < until:
                try:
                    chunk = await asyncio.wait_for(process.stdout.read(_CHUNK), 0.1 if self._has_spoken else None)
                except TimeoutError:
                    return
                for line in self._numbering.feed(chunk) if chunk else self._numbering.unterminated():
                    self._has_spoken = True
                    yield line
                if not chunk:
                    status, complaint = await process.wait(), await self._complaint
                    await self.close()
                    if status:
                        raise failure_of(
                            self._argv[0], status, complaint.decode(errors="replace"), "run it by hand to see"
                        )
                    return
        except asyncio.CancelledError:
            await self.close()
            raise

    async def last_known(self) -> None:
        return None

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            await end_process(process)


async def _tail(stream: asyncio.StreamReader | None) -> bytes:
    tail = b""
    while stream and (chunk := await stream.read(_CHUNK)):
        tail = (tail + chunk)[-2000:]
    return tail


def inbox(cluster: str) -> str:
    return f"inbox:{cluster}"


class PushInlet:
    """Pushes wait in the store, because any replica may take one and only one replica polls."""

    age = 0.0

    def __init__(self, cluster: str, store: Store | None) -> None:
        self._cluster, self._store = cluster, store
        self._taken: list[bytes] = []

    async def lines(self) -> AsyncIterator[Numbered]:
        if self._store is None:
            raise PollError("it is pushed to, so only a running watcher can see it; start schedwatch run")
        # Removed a poll late, once their observation has been stored: a crash repeats a push, and loses none.
        queue = inbox(self._cluster)
        await self._store.commit(Change(remove=[(queue, push) for push in self._taken]))
        self._taken = []
        for push in await self._store.head(queue, _PUSHES_AT_ONCE):
            for line in enumerate(push.split(b"\n"), 1):
                yield line
            self._taken.append(push)

    async def last_known(self) -> Observation | None:
        key = polls.observation_key(self._cluster)
        return load_with(key, (await self._store.get(key))[0], unpack_observation) if self._store else None

    async def close(self) -> None:
        pass
