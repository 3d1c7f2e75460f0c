"""Runs a process's work until it ends, or until a signal stops it."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    # On Python 3.11 asyncio.run takes the repr of its result, and ours can be a whole cluster.
    results = []

    async def keep() -> None:
        results.append(await work)

    if stopped_by := run_until_stopped(keep()):
        raise SystemExit(128 + stopped_by)
    return results[0]


def run_until_stopped(work: Coroutine[Any, Any, None]) -> int:
    """A signal to stop cancels the work, so that its clean-up runs. Returns that signal's number, or 0."""
    signals: list[int] = []

    async def supervise() -> None:
        task = asyncio.create_task(work)

        def stop(number: int) -> None:
            signals.append(number)
            task.cancel()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            # Under nohup, a hang-up stays ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervise())
    return signals[0] if signals else 0
