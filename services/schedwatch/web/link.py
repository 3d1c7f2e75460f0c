"""Gives the link with a token that we made to the account that runs us, and to nobody else.

Not through the log or a redirected output: under systemd both are the journal, which others read.
"""

import asyncio
import os
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from schedwatch.telemetry import retry
from schedwatch.web.access import Access

log = structlog.get_logger()

_LONGEST_REST_SECONDS = 10


async def share_link(access: Access, url: str, folder: Path) -> None:
    """From when the token is first needed, which perhaps only a poll can tell, until we stop."""
    rest = 0.1
    while not await retry("dashboard", access.hides_jobs):
        # A request that is turned away need not wait for the next round.
        with suppress(TimeoutError):
            async with asyncio.timeout(rest):
                await access.turned_away.wait()
                break
        rest = min(rest * 1.2, _LONGEST_REST_SECONDS)
    file = _print_and_keep(url, access.made_token, folder)
    try:
        await asyncio.Event().wait()
    finally:
        if file:
            file.unlink(missing_ok=True)


def _print_and_keep(url: str, token: str, folder: Path) -> Path | None:
    """Gives the file that holds it, if one could be written."""
    link = f"{url}/?token={token}"
    if terminal := next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None):
        with suppress(OSError):
            print(f"The dashboard needs a token, since jobs are private here. Open {link}", file=terminal, flush=True)
    try:
        path = _keep(link, folder / f"dashboard-{socket.gethostname()}-{urlsplit(url).port}.link")
    except OSError as error:
        log.error("the dashboard needs a token, and its link cannot be kept; set web_token_env", error=error.strerror)
        return None
    log.warning("the dashboard needs a token", why="a scheduler may hide its users' jobs", link_file=str(path))
    return path


def _keep(link: str, path: Path) -> Path:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return _new_file(link, path.parent).replace(path)
    except OSError:
        # With Redis, a service needs no folder of its own.
        return _new_file(link, None)


def _new_file(link: str, folder: Path | None) -> Path:
    """It has mode 0600 from the start, and cannot be one that somebody else laid out for us."""
    descriptor, name = tempfile.mkstemp(".link", "schedwatch-", folder)
    with os.fdopen(descriptor, "w") as file:
        file.write(link + "\n")
    return Path(name)
