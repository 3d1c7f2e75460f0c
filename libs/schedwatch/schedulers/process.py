"""Runs a scheduler's command, and leaves nothing of it behind if it hangs."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from subprocess import DEVNULL, PIPE, Popen

import structlog

from schedwatch.model.errors import PollError
from schedwatch.model.words import clip
from schedwatch.schedulers.spool import spool

log = structlog.get_logger()

_CHUNK = 2**20
# How long a command gets to end when asked, and its children to finish writing once it has exited.
_GRACE_SECONDS = 0.25
# If we are killed, this shell script ends the commands that still run. It waits at the far end of a pipe, and is
# told their process groups whenever those change. The kernel closes the pipe when we die, however we die.
_REAPER = """
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit
for group in $groups; do kill -TERM -$group; done
sleep 1
for group in $groups; do kill -KILL -$group; done
"""

_running_groups: set[int] = set()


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
    """A command that runs in its own process group."""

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
    _running_groups.add(transport.get_pid())
    _tell_reaper()
    return Process(transport, streams)


async def end_process(process: Process) -> None:
    """With its children, unless it has exited and nothing holds its output.

    What remains then has detached itself on purpose, as the tunnel of ssh's ControlPersist does.
    """
    try:
        if process.returncode is None or process.streams.open_pipes:
            await _end_group(process)
    finally:
        _running_groups.discard(process.pid)
        _tell_reaper()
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


def _tell_reaper() -> None:
    # Without a shell, as in a minimal container, commands must still run.
    with suppress(OSError):
        pipe = _reaper().stdin
        assert pipe
        pipe.write(" ".join(map(str, _running_groups)).encode() + b"\n")


@cache
def _reaper() -> Popen[bytes]:
    argv = ["/bin/sh", "-c", _REAPER]
    # It must not hold our output open, nor get a signal that is meant for our group.
    return Popen(argv, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, start_new_session=True)


def failure_of(label: str, status: int, stderr: bytes, advice: str) -> PollError:
    last_line = (stderr.decode(errors="replace").strip() or f"exit status {status}").splitlines()[-1]
    return PollError(f"{label} failed: {clip(last_line, 200)}; {advice}")


async def run_command(
    argv: Sequence[str], *, label: str, if_missing: str, if_failed: str, environment: Mapping[str, str] | None = None
) -> bytes:
    """Its output comes through a pipe: on a full disk, a command that writes to a file can exit 0 with half of it."""
    started = time.monotonic()
    process = await start_process(argv, if_missing, environment)
    reading_stderr = asyncio.create_task(_stderr_tail(process))
    try:
        output = await spool(f"the output of {label}", _chunks(process, process.stdout))
        await process.streams.exited.wait()
        stderr = await reading_stderr
    finally:
        reading_stderr.cancel()
        await end_process(process)
        log.debug("ran command", command=label, seconds=round(time.monotonic() - started, 3))
    if process.returncode:
        raise failure_of(label, process.returncode, stderr, if_failed)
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


async def _stderr_tail(process: Process) -> bytes:
    tail = b""
    async for chunk in _chunks(process, process.stderr):
        tail = (tail + chunk)[-2000:]
    return tail
