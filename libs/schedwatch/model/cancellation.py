"""The NATS and Redis clients use Python 3.11's wait_for, which drops a cancellation that comes with its result."""

import asyncio


def cancellations() -> int:
    """How often the running task has been cancelled."""
    return task.cancelling() if (task := asyncio.current_task()) else 0


def raise_if_cancelled(earlier: int = 0) -> None:
    """The `earlier` cancellations do not count, so that a task that was cancelled before a call may still clean up."""
    if cancellations() > earlier:
        raise asyncio.CancelledError
