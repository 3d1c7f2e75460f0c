"""The HTTP address of a process."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import generate_latest

from schedwatch.model.errors import ConfigError
from schedwatch.model.scrubbing import scrub

# With no address configured, the usual port is tried first, so that several processes can share a host.
_DEFAULT_ADDRESSES = (("127.0.0.1", 8080), ("127.0.0.1", 0))


def health_routes(
    readiness: Callable[[], Awaitable[tuple[str, list[str]]]], more_metrics: Sequence[Callable[[], Awaitable[bytes]]]
) -> web.Application:
    """`readiness` says what is missing, if anything is, and gives further lines to show."""

    async def alive(_: web.Request) -> web.Response:
        # A failed background task ends the process, so to answer at all is to be alive.
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        missing, lines = await readiness()
        return web.Response(text=scrub("\n".join([missing or "ok", *lines, ""])), status=503 if missing else 200)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest() + b"".join([await each() for each in more_metrics])
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    return app


def _without_request(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it cannot parse, and that may be a header with anybody's credentials."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg = f"{record.getMessage()}: it is not valid HTTP ({type(error).__name__})"
        record.args = record.exc_info = None
    return True


@asynccontextmanager
async def listening(app: web.Application, address: tuple[str, int] | None) -> AsyncIterator[str]:
    """Serves the application, and gives its URL."""
    logging.getLogger("aiohttp.server").addFilter(_without_request)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        for host, port in [address] if address else _DEFAULT_ADDRESSES:
            try:
                await web.TCPSite(runner, host, port).start()
                break
            except OSError as error:
                problem = f"cannot listen on {host}:{port} ({error.strerror}); choose another with --listen"
        else:
            raise ConfigError(problem)
        host, port = runner.addresses[0][:2]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()
