"""Runs a scheduler's command, and leaves nothing behind if the poll times out."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryFile

import structlog

from schedwatch.ingest.source import MAX_REPLY_BYTES
from schedwatch.model.errors import PollError
from schedwatch.model.words import clip

log = structlog.get_logger()

_CHUNK = 2**20


async def start_process(
    argv: Sequence[str],
    if_missing: str,
    environment: Mapping[str, str] | None = None,
    stdout: int = PIPE,
    stderr: int = PIPE,
) -> asyncio.subprocess.Process:
    try:
        # In its own group, so that what it starts, such as ssh, can be ended with it.
        return await asyncio.create_subprocess_exec(
            *argv, stdin=DEVNULL, stdout=stdout, stderr=stderr, env=environment, start_new_session=True, limit=_CHUNK
        )
    except OSError as error:
        raise PollError(f"cannot run {argv[0]} ({error.strerror}); {if_missing}") from None


async def end_process(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError, TimeoutError):
            os.killpg(process.pid, signal.SIGKILL)
            await asyncio.wait_for(process.wait(), 1)


def failure_of(label: str, status: int, complaint: str, advice: str) -> PollError:
    last_line = (complaint.strip() or f"exit status {status}").splitlines()[-1]
    return PollError(f"{label} failed: {clip(last_line, 200)}; {advice}")


async def run_command(
    argv: Sequence[str], *, label: str, if_missing: str, if_failed: str, environment: Mapping[str, str] | None = None
) -> bytes:
    started = time.monotonic()
    # Into files: through a pipe, the event loop would have to shovel tens of megabytes in small pieces.
    with TemporaryFile(buffering=0) as output, TemporaryFile(buffering=0) as complaint:
        process = await start_process(argv, if_missing, environment, output.fileno(), complaint.fileno())
        try:
            while process.returncode is None:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.5):
                        await process.wait()
                if output.tell() + complaint.tell() > MAX_REPLY_BYTES:
                    raise PollError(f"{label} printed more than {MAX_REPLY_BYTES >> 30} GiB, which is the limit")
        finally:
            await end_process(process)
            log.debug("ran command", command=label, seconds=round(time.monotonic() - started, 3))
        if process.returncode:
            complaint.seek(max(0, complaint.tell() - 2000))
            raise failure_of(label, process.returncode, complaint.read().decode(errors="replace"), if_failed)
        output.seek(0)
        return output.read()
