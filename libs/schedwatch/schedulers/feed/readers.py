"""How a followed file's and a command's lines arrive."""

import asyncio
import glob
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from io import FileIO
from pathlib import Path
from typing import Protocol

from schedwatch.feed import LineSplitter, is_cut_short
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import PollError
from schedwatch.model.words import duration
from schedwatch.schedulers.process import Process, end_process, failure_of, start_process

_CHUNK = 2**20
# A file that still has these many bytes at its start, and before our place in it, is the one that we read.
_SAMPLE = 256

# A line, and its number in its file, its run of the command or its push.
Numbered = tuple[int, bytes]


@dataclass(frozen=True)
class Missed:
    """Lines may have been lost at this point."""

    cause: str


class LineReader(Protocol):
    """Where a feed's lines come from: a file, a command or pushes."""

    # Why no line comes, if that is known, and what to do.
    problem: str

    def lines(self) -> AsyncIterator[Numbered | Missed]:
        """Those that have come since the last call."""

    async def close(self) -> None: ...


class _Numbering:
    def __init__(self) -> None:
        self._splitter, self._count, self._rest = LineSplitter(), 0, b""

    def feed(self, chunk: bytes) -> list[Numbered | Missed]:
        lines: list[Numbered | Missed] = []
        try:
            for text in self._splitter.feed(chunk):
                self._count += 1
                lines.append((self._count, text))
        except UnreadableError as error:
            self._splitter = LineSplitter()
            lines.append(Missed(f"line {self._count + 1} is refused: {error}"))
        return lines

    def unterminated(self, *, is_last: bool) -> list[Numbered | Missed]:
        """A line that lacks its newline, if it is whole or will never be. Taking it again later does no harm."""
        rest, seen = self._splitter.rest, self._rest
        if rest == seen or not (is_last or (rest.rstrip().endswith(b"}") and not is_cut_short(rest))):
            return []
        self._rest = rest
        return [(self._count + 1, rest)]


@dataclass
class _Position:
    """How far a file has been read."""

    offset: int = 0
    head: bytes = b""
    tail: bytes = b""
    numbering: _Numbering = field(default_factory=_Numbering)

    def read(self, file: FileIO) -> bytes | None:
        """None if the file does not hold what has been read so far."""
        data = os.pread(file.fileno(), len(self.tail) + _CHUNK, self.offset - len(self.tail))
        same = data.startswith(self.tail) and os.pread(file.fileno(), len(self.head), 0) == self.head
        return data[len(self.tail) :] if same else None

    def advance(self, chunk: bytes) -> list[Numbered | Missed]:
        self.offset += len(chunk)
        self.head, self.tail = (self.head + chunk[:_SAMPLE])[:_SAMPLE], (self.tail + chunk[-_SAMPLE:])[-_SAMPLE:]
        return self.numbering.feed(chunk)


class FileReader:
    """Follows a file. It is kept open, so that its last lines can be read after it has been renamed or removed.

    The file is touched only in threads: a hung network mount must not hold up the other clusters.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, _Position()
        self._file: FileIO | None = None
        # Whether the open file is the copy that a rotation made, before it cut the original.
        self._in_copy = False
        self.problem = ""

    async def lines(self) -> AsyncIterator[Numbered | Missed]:
        try:
            while True:
                file = self._file = self._file or await asyncio.to_thread(FileIO, self._path)
                is_superseded, chunk = await asyncio.to_thread(self._read, file)
                if chunk:
                    for line in self._position.advance(chunk):
                        yield line
                    continue
                if chunk is None and (copy := await asyncio.to_thread(self._find_copy)):
                    await self.close()
                    self._file, self._in_copy = copy, True
                    continue
                for line in self._position.numbering.unterminated(is_last=is_superseded or chunk is None):
                    yield line
                if chunk is None:
                    yield Missed(f"{self._path.name} was cut or rewritten, and no copy of it is beside it")
                elif not is_superseded:
                    return
                self._position = _Position()
                await self.close()
        except OSError as error:
            # If it can be opened again, the position shows whether it is the same file.
            await self.close()
            raise PollError(self._cannot_read(error)) from None

    def _read(self, file: FileIO) -> tuple[bool, bytes | None]:
        """A writer may go on with a renamed file for a while. It has done once the new one holds something."""
        try:
            stat, self.problem = self._path.stat(), ""
            is_superseded = stat.st_size > 0 and not os.path.samestat(stat, os.fstat(file.fileno()))
        except FileNotFoundError as error:
            is_superseded, self.problem = False, self._cannot_read(error)
        return is_superseded or self._in_copy, self._position.read(file)

    def _find_copy(self) -> FileIO | None:
        """Such as feed.jsonl.1, feed.jsonl-20260911 or feed.1.jsonl."""
        for path in sorted(self._path.parent.glob(glob.escape(self._path.stem) + "[.-]*")):
            with suppress(OSError):
                if path != self._path and path.is_file():
                    with FileIO(path) as file:
                        if self._position.read(file) is not None:
                            return FileIO(path)
        return None

    def _cannot_read(self, error: OSError) -> str:
        return f"cannot read {self._path} ({error.strerror}); check this cluster's path"

    async def close(self) -> None:
        file, self._file, self._in_copy = self._file, None, False
        if file:
            with suppress(OSError):
                file.close()


class CommandReader:
    """Takes a command's output as it comes. One that has ended, or has been quiet for too long, is run again."""

    problem = ""

    def __init__(self, argv: list[str], silent_after: timedelta) -> None:
        self._argv, self._silent_after = argv, silent_after
        self._process: Process | None = None
        self._stderr: asyncio.Task[bytes] | None = None
        self._numbering, self._has_printed_a_line, self._printed = _Numbering(), False, 0.0

    async def lines(self) -> AsyncIterator[Numbered | Missed]:
        if self._process:
            printed = self._printed
            async for line in self._output(self._process):
                yield line
            if self._printed != printed:
                return
            if self._process:
                if time.monotonic() - printed <= self._silent_after.total_seconds():
                    return
                await self.close()
                yield Missed(f"the command printed nothing for {duration(self._silent_after)}, and was run again")
        self._process = await start_process(self._argv, "correct this cluster's command")
        self._stderr = asyncio.create_task(_tail(self._process.stderr))
        self._numbering, self._has_printed_a_line = _Numbering(), False
        async for line in self._output(self._process):
            yield line

    async def _output(self, process: Process) -> AsyncIterator[Numbered | Missed]:
        assert self._stderr
        until = time.monotonic() + 1
        try:
            while not self._has_printed_a_line or time.monotonic() < until:
                try:
                    async with asyncio.timeout(0.1 if self._has_printed_a_line else None):
                        chunk = await process.stdout.read(_CHUNK)
                except TimeoutError:
                    return
                if chunk:
                    self._printed = time.monotonic()
                for line in self._numbering.feed(chunk) if chunk else self._numbering.unterminated(is_last=True):
                    self._has_printed_a_line = True
                    yield line
                if not chunk:
                    status, stderr = await process.wait(), await self._stderr
                    await self.close()
                    if status:
                        raise failure_of(self._argv[0], status, stderr, "run it by hand to see")
                    return
        except asyncio.CancelledError:
            await self.close()
            raise

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            await end_process(process)


async def _tail(stream: asyncio.StreamReader) -> bytes:
    tail = b""
    while chunk := await stream.read(_CHUNK):
        tail = (tail + chunk)[-2000:]
    return tail
