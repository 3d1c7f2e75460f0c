"""POST /feed/CLUSTER: takes lines from a scheduler that pushes."""

import hmac
from collections.abc import Sequence

from aiohttp import web

from schedwatch.ingest.schedulers.feed import FeedSettings
from schedwatch.ingest.schedulers.feed.format import parse_line
from schedwatch.ingest.schedulers.feed.inlets import inbox
from schedwatch.ingest.schedulers.feed.source import require_current
from schedwatch.ingest.source import ClusterSettings
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.store import Change, Store

MAX_PUSH_BYTES = 64 * 2**20
_MAX_WAITING_PUSHES = 1000
_MAX_REFUSED_LINES = 100


def add_push_routes(app: web.Application, clusters: Sequence[ClusterSettings], store: Store) -> None:
    tokens = {each.name: each.token for each in clusters if isinstance(each, FeedSettings) and each.token}
    for token in tokens.values():
        token.reveal()

    async def take(request: web.Request) -> web.Response:
        cluster = request.match_info["cluster"]
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        try:
            # An unknown cluster gets the same answer as a wrong token.
            if cluster not in tokens or not hmac.compare_digest(offered, f"Bearer {tokens[cluster].reveal()}".encode()):
                return _refuse(401, "give this cluster's token as `Authorization: Bearer TOKEN`")
            too_large = _refuse(413, f"a push may have {MAX_PUSH_BYTES >> 20} MiB; send it in parts")
            if (request.content_length or 0) > MAX_PUSH_BYTES:
                return too_large
            body = bytearray()
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > MAX_PUSH_BYTES:
                    return too_large
            return await _queue(store, cluster, bytes(body))
        except (OutageError, ConfigError):
            return _refuse(503, "schedwatch cannot take it now; send it again")

    if tokens:
        app.router.add_post("/feed/{cluster}", take)


def _refuse(status: int, error: str) -> web.Response:
    return web.json_response(
        {"error": error}, status=status, headers={"Retry-After": "5"} if status in (429, 503) else {}
    )


async def _queue(store: Store, cluster: str, body: bytes) -> web.Response:
    accepted, refused = [], []
    for number, text in enumerate(body.split(b"\n"), 1):
        try:
            if text.strip():
                line, _ = parse_line(text)
                require_current(line)
                if line.cluster not in ("", cluster):
                    raise UnreadableError("it names another cluster")
                accepted.append(text)
        except UnreadableError as error:
            refused.append({"line": number, "error": str(error)})
            if len(refused) > _MAX_REFUSED_LINES:
                return _refuse(
                    400, f"over {_MAX_REFUSED_LINES} lines are bad; line {refused[0]['line']}: {refused[0]['error']}"
                )
    if accepted:
        if await store.length(inbox(cluster)) >= _MAX_WAITING_PUSHES:
            return _refuse(429, f"{_MAX_WAITING_PUSHES:,} pushes await the next poll; send more lines in each")
        await store.commit(Change(append=[(inbox(cluster), b"\n".join(accepted))]))
    return web.json_response({"accepted": len(accepted), "refused": refused}, status=202 if accepted else 400)
