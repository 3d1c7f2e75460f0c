"""Serves each view twice: as a page, and under /api as JSON."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec
from aiohttp import web

from schedwatch.model import words
from schedwatch.model.errors import OutageError
from schedwatch.model.observation import UNHEALTHY
from schedwatch.query import BUCKET_NAMES, Query
from schedwatch.report import status
from schedwatch.web import charts, views
from schedwatch.web.access import Access

_HERE = Path(__file__).parent
_ROUTES: dict[str, Callable[..., Awaitable[views.View]]] = {
    "/fleet": views.fleet,
    "/cluster/{cluster}": views.cluster,
    "/cluster/{cluster}/job/{job}": views.job,
    "/cluster/{cluster}/node/{node}": views.node,
    "/incident/{incident}": views.incident,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        words=words, status=status, charts=charts, UNHEALTHY=UNHEALTHY, BUCKET_NAMES=BUCKET_NAMES
    )
    environment.filters.update(
        segment=partial(quote, safe=""),
        kind=lambda block: type(block).__name__,
        pretty=lambda data: msgspec.json.format(msgspec.json.encode(data)).decode(),
    )
    return environment


def _is_private(view: views.View) -> bool:
    """Its cluster may have left the configuration, which then no longer tells."""
    return bool(view.cluster and view.cluster.state and view.cluster.state.private)


def add_dashboard(app: web.Application, query: Query, access: Access) -> None:
    templates = _templates()
    for name in templates.list_templates():
        templates.get_template(name)

    def page(request: web.Request, template: str, code: int = 200, **context: object) -> web.Response:
        # Links are relative, so that a proxy may serve the dashboard under any path.
        root = "../" * (request.raw_path.partition("?")[0].count("/") - 1) or "./"
        html = templates.get_template(f"{template}.html").render(root=root, frozen_at=query.frozen_at, **context)
        return web.Response(text=html, status=code, content_type="text/html", headers=_HEADERS)

    def as_json(data: object, code: int = 200) -> web.Response:
        return web.Response(
            body=msgspec.json.encode(data), status=code, content_type="application/json", headers=_HEADERS
        )

    async def handle(make: Callable[..., Awaitable[views.View]], api: bool, request: web.Request) -> web.Response:
        try:
            await access.require(request)
            view = await make(query, **request.match_info)
            # Again, because the first poll of a private cluster may have come in meanwhile.
            await access.require(request, private=_is_private(view))
            response = as_json(view.data) if api else page(request, view.template, cluster=view.cluster, **view.context)
        except (web.HTTPNotFound, OutageError) as error:
            code, message = (
                (404, error.text) if isinstance(error, web.HTTPNotFound) else (503, "The store cannot be read.")
            )
            response = as_json({"error": message}, code) if api else page(request, "error", code, message=message)
        access.remember(request, response)
        return response

    for route, make in _ROUTES.items():
        route = route.replace("}", ":[^/]+}")
        app.router.add_get("/" if route == "/fleet" else route, partial(handle, make, False))
        app.router.add_get(f"/api{route}", partial(handle, make, True))
    app.router.add_static("/static", _HERE / "static")
