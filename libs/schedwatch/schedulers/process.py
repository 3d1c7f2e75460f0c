"""Runs a scheduler's command, and leaves nothing of it behind if it hangs."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL

import structlog

from schedwatch.model.errors import PollError
from schedwatch.model.words import clip
from schedwatch.schedulers import reaper
from schedwatch.schedulers.spool import spool

log = structlog.get_logger()

_CHUNK = 2**20
# How long a command gets to end when asked, and its children to finish writing once it has exited.
_GRACE_SECONDS = 0.25


class _Streams(asyncio.subprocess.SubprocessStreamProtocol):
    """`Process.wait` also waits for the pipes, which a child can hold for ever. This tells the two apart."""

    def __init__(self) -> None:
        super().__init__(_CHUNK, asyncio.get_running_loop())
        self.exited, self.open_pipes = asyncio.Event(), {1, 2}

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        self.open_pipes.discard(fd)


class Process(asyncio.subprocess.Process):
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self, transport: asyncio.SubprocessTransport, streams: _Streams) -> None:
        super().__init__(transport, streams, asyncio.get_running_loop())
        self.transport, self.streams = transport, streams


async def start_process(argv: Sequence[str], if_missing: str, environment: Mapping[str, str] | None = None) -> Process:
    """Every process that is started must be given to `end_process`."""
    starting = asyncio.create_task(_start(argv, environment))
    try:
        # If its start is cancelled, asyncio kills the command but not its children, and then waits for those.
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        with suppress(OSError):
            await end_process(await starting)
        raise
    except OSError as error:
        raise PollError(f"cannot run {argv[0]} ({error.strerror}); {if_missing}") from None


async def _start(argv: Sequence[str], environment: Mapping[str, str] | None) -> Process:
    # In its own group, so that what it starts, such as ssh, can be ended with it.
    transport, streams = await asyncio.get_running_loop().subprocess_exec(
        _Streams, *argv, stdin=DEVNULL, env=environment, start_new_session=True
    )
    reaper.watch(transport.get_pid())
    return Process(transport, streams)


async def end_process(process: asyncio.subprocess.Process) -> None:
    """With its children, unless it has exited and nothing holds its output.

    What remains then has detached itself on purpose, as the tunnel of ssh's ControlPersist does.
    """
    assert isinstance(process, Process)
    try:
        if process.returncode is None or process.streams.open_pipes:
            await _end_group(process)
    finally:
        reaper.forget(process.pid)
        process.transport.close()


async def _end_group(process: Process) -> None:
    # sudo passes this one on, to a command that we may not signal ourselves.
    _signal(process.pid, signal.SIGTERM)
    try:
        await _exit_or_grace(process)
    finally:
        _signal(process.pid, signal.SIGKILL)
    await _exit_or_grace(process)


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _exit_or_grace(process: Process) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_SECONDS):
            await process.streams.exited.wait()


def failure_of(label: str, status: int, complaint: str, advice: str) -> PollError:
    last_line = (complaint.strip() or f"exit status {status}").splitlines()[-1]
    return PollError(f"{label} failed: {clip(last_line, 200)}; {advice}")


async def run_command(
    argv: Sequence[str], *, label: str, if_missing: str, if_failed: str, environment: Mapping[str, str] | None = None
) -> bytes:
    """Its output comes through a pipe: on a full disk, a command that writes to a file can exit 0 with half of it."""
    started = time.monotonic()
    process = await start_process(argv, if_missing, environment)
    complaint = asyncio.create_task(_last_words(process))
    try:
        output = await spool(f"the output of {label}", _chunks(process, process.stdout))
        await process.streams.exited.wait()
        last_words = await complaint
    finally:
        complaint.cancel()
        await end_process(process)
        log.debug("ran command", command=label, seconds=round(time.monotonic() - started, 3))
    if process.returncode:
        raise failure_of(label, process.returncode, last_words.decode(errors="replace"), if_failed)
    return bytes(output)


async def _chunks(process: Process, stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Until the stream ends, or the command has exited and a child that it left only holds the stream open."""
    quiet = 0
    while not stream.at_eof():
        exited = process.returncode is not None
        try:
            async with asyncio.timeout(_GRACE_SECONDS):
                chunk = await stream.read(_CHUNK)
        except TimeoutError:
            # If our own loop was held up, output may have come in the same instant as the timeout.
            quiet = quiet + 1 if exited else 0
            if quiet == 2:
                return
        else:
            quiet = 0
            yield chunk


async def _last_words(process: Process) -> bytes:
    tail = b""
    async for chunk in _chunks(process, process.stderr):
        tail = (tail + chunk)[-2000:]
    return tail
