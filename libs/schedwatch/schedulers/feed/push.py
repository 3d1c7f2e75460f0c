"""POST /feed/CLUSTER: takes lines from a scheduler that pushes."""

import hmac
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from aiohttp import web

from schedwatch.feed import LineCheck, is_blank, parse_line, split_lines
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.schedulers.feed.inbox import INBOX, NO, SEND_FULL, YES
from schedwatch.schedulers.feed.settings import FeedSettings
from schedwatch.schedulers.feed.source import clock_problem
from schedwatch.schedulers.source import ClusterSettings, SourceState
from schedwatch.store import Change

MAX_PUSH_BYTES = 64 * 2**20
_MAX_WAITING_PUSHES = 1000
_MAX_REFUSED_LINES = 100
_MAX_LISTED = 100


def add_push_routes(
    app: web.Application, clusters: Sequence[ClusterSettings], state_of: Callable[[str], SourceState]
) -> None:
    tokens = {each.name: each.token for each in clusters if isinstance(each, FeedSettings) and each.token}
    quiet = {each.name: each.longest_quiet for each in clusters}
    checks = {name: LineCheck() for name in tokens}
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
            chunks, size = [], 0
            async for chunk in request.content.iter_any():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_PUSH_BYTES:
                    return too_large
            return await _queue(state_of(cluster), cluster, quiet[cluster], checks[cluster], b"".join(chunks))
        except (OutageError, ConfigError):
            return _refuse(503, "schedwatch cannot take it now; send it again")

    if tokens:
        app.router.add_post("/feed/{cluster}", take)


def _refuse(status: int, error: str) -> web.Response:
    headers = {"Retry-After": "5"} if status in (429, 503) else {}
    return web.json_response({"error": error}, status=status, headers=headers)


async def _queue(
    state: SourceState, cluster: str, silent_after: timedelta, check: LineCheck, body: bytes
) -> web.Response:
    """Refused lines are queued too: the poller must learn that something is missing."""
    (flag,) = await state.store.get(state.key(SEND_FULL))
    send_full, now, has_full = flag != NO, datetime.now(UTC), False
    accepted = bad_lines = 0
    refused: list[dict[str, object]] = []
    notes: list[str] = []
    for number, text in enumerate(split_lines(body), 1):
        if is_blank(text):
            continue
        try:
            line, _, line_notes, _ = parse_line(text)
            if line.cluster not in ("", cluster):
                raise UnreadableError("it names another cluster")
            problems = check.refusals(line, line_notes)
        except UnreadableError as error:
            problems, send_full, bad_lines = [str(error)], True, bad_lines + 1
            if bad_lines > _MAX_REFUSED_LINES:
                await _append(state, text[:1000], YES)
                first = refused[0]
                return _refuse(400, f"over {_MAX_REFUSED_LINES} lines are bad; line {first['line']}: {first['error']}")
        else:
            accepted += 1
            notes += filter(None, [*line_notes, clock_problem(line.at, now, silent_after)])
            if line.full and line.error is None:
                send_full, has_full = False, True
        refused += [{"line": number, "error": problem} for problem in problems[: max(1, _MAX_LISTED - len(refused))]]
    flag = (YES if send_full else NO) if has_full or bad_lines else None
    if (accepted or bad_lines) and not await _append(state, body, flag):
        return _refuse(429, f"{_MAX_WAITING_PUSHES:,} pushes await the next poll; send more lines in each")
    answer = {"accepted": accepted, "refused": refused, "notes": [*dict.fromkeys(notes)][:_MAX_LISTED]}
    return web.json_response(answer | {"send_full": send_full}, status=202 if accepted else 400)


async def _append(state: SourceState, body: bytes, flag: bytes | None) -> bool:
    if await state.store.length(state.key(INBOX)) >= _MAX_WAITING_PUSHES:
        return False
    put = {state.key(SEND_FULL): flag} if flag else {}
    return await state.store.commit(Change(append=[(state.key(INBOX), body)], put=put))
