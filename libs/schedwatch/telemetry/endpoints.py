"""The HTTP address of a process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from schedwatch.model.errors import ConfigError

# With no address configured, the usual port is tried first, so that several processes can share a host.
_DEFAULT_ADDRESSES = (("127.0.0.1", 8080), ("127.0.0.1", 0))


def health_routes() -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application()
    app.router.add_get("/healthz", alive)
    return app


@asynccontextmanager
async def listening(app: web.Application, address: tuple[str, int] | None) -> AsyncIterator[str]:
    """Serves the application, and gives its URL."""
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
