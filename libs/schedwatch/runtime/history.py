"""The history, for a command."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from schedwatch.archive import ClosedError, History
from schedwatch.config import Config
from schedwatch.model.errors import OutageError
from schedwatch.runtime.connections import open_archive, open_jetstream

_CONNECT_SECONDS = 3


@contextmanager
def open_history(config: Config, complain: Callable[[str], None]) -> Iterator[Callable[[], History]]:
    """Nothing is opened until it is asked for. Its loop has a thread of its own, so that the command's may block."""
    with ExitStack() as closing:

        @cache
        def history() -> History:
            if not config.site.nats_url and _is_closed(config.state_dir):
                raise ClosedError(config.state_dir)
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, daemon=True).start()
            bus = open_jetstream(config, "the history") if config.site.nats_url else None
            if bus:
                closing.callback(lambda: asyncio.run_coroutine_threadsafe(bus.close(), loop).result())
                try:
                    asyncio.run_coroutine_threadsafe(asyncio.wait_for(bus.connect(), _CONNECT_SECONDS), loop).result()
                except TimeoutError:
                    raise OutageError(
                        f"NATS, which holds the history, has not answered in {_CONNECT_SECONDS} s"
                    ) from None
            return History(open_archive(config, bus), loop, complain)

        yield history


def _is_closed(folder: Path) -> bool:
    return any(os.access(each, os.F_OK) and not os.access(each, os.X_OK) for each in (folder, *folder.parents))
