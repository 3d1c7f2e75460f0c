"""Slack with a bot token: one message per page, edited as it changes, with the news in its thread.

Pages that open together share a message. Each step is stored as soon as Slack has taken it, so
a batch that fails half way does not repeat its first half.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.notice import Notice
from schedwatch.model.page import MEMBERS_CHANGED
from schedwatch.model.settings import Secret
from schedwatch.receivers.http import HttpChannel, header_value
from schedwatch.receivers.receiver import ChannelState, ReceiverSettings, RefusedError, RetryLaterError, Site
from schedwatch.receivers.slack_blocks import message
from schedwatch.store import Change, fetch
from schedwatch.telemetry import retry

# chat.update allows about 50 calls a minute, and chat.postMessage 60.
_EDIT_PACE = 1.2
_FINAL_ERRORS = ("invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long", "no_text")
_GONE_ERRORS = (
    *("message_not_found", "edit_window_closed", "cant_update_message"),
    *("channel_not_found", "is_archived", "is_inactive", "not_in_channel"),
)


class Answer(Struct):
    ok: bool
    error: str = ""
    channel: str = ""
    ts: str = ""


class Post(Struct, kw_only=True):
    """A message in the channel, and the latest notice of each incident in it."""

    version: int = 1
    channel: str
    ts: str
    notices: dict[str, Notice]
    # The `channel` of the configuration when it was posted.
    configured: str = ""

    def is_behind(self, notice: Notice) -> bool:
        return notice.incident not in self.notices or self.notices[notice.incident].ordinal < notice.ordinal


class Bot(HttpChannel):
    """A channel through Slack's Web API."""

    def __init__(
        self, settings: ReceiverSettings, api_url: str, token: Secret, channel: str, site: Site, state: ChannelState
    ) -> None:
        super().__init__(settings)
        self._api_url, self._token, self._channel, self._pace = api_url, token, channel, settings.pace
        self._site, self._state = site, state
        self._last_call: dict[str, float] = defaultdict(float)
        header_value(token)

    async def send(self, notices: Sequence[Notice]) -> None:
        # The first notice of an incident that has no message opens one, whatever its kind.
        firsts = {notice.incident: notice for notice in reversed(notices)}.values()
        if openings := [notice for notice in firsts if await self._opens(notice)]:
            await self._save(await self._post(openings[::-1]))
        threads: dict[str, tuple[Post, list[Notice]]] = {}
        for notice in notices:
            if (post := await self._post_at(self._state.key(notice.incident, notice))) and post.is_behind(notice):
                threads.setdefault(post.ts, (post, []))[1].append(notice)
        for post, news in threads.values():
            await self._continue(post, news)

    async def _opens(self, notice: Notice) -> bool:
        post = await self._post_at(self._state.key(notice.incident, notice))
        # An incident that had fallen below this receiver's severity, and has risen again, is news again.
        return post is None or (notice.kind == "opened" and post.is_behind(notice))

    async def _continue(self, post: Post, news: list[Notice]) -> None:
        if not await self._edit(post, news):
            await self._save(post := await self._post(list(post.notices.values())))
        # A reply reaches only those who follow the thread, and a rise concerns everyone.
        rose = any(notice.reason == "severity_rose" for notice in news)
        reply = {"channel": post.channel, "thread_ts": post.ts, "reply_broadcast": rose}
        if announced := [notice for notice in news if notice.reason != MEMBERS_CHANGED]:
            await self._call("chat.postMessage", message(announced, self._site) | reply)
        await self._save(post)

    async def _post(self, notices: list[Notice]) -> Post:
        answer = await self._call("chat.postMessage", message(notices, self._site) | {"channel": self._channel})
        by_incident = {notice.incident: notice for notice in notices}
        return Post(channel=answer.channel, ts=answer.ts, notices=by_incident, configured=self._channel)

    async def _edit(self, post: Post, news: list[Notice]) -> bool:
        """False if the message is gone, or can no longer be edited."""
        for notice in news:
            # A resolved message still says what it was that went wrong.
            was = post.notices.get(notice.incident) if notice.kind == "resolved" else None
            details = (f"Was: {was.summary}", *notice.details) if was else notice.details
            post.notices[notice.incident] = replace(notice, details=details)
        content = message(list(post.notices.values()), self._site)
        return (await self._call("chat.update", content | {"channel": post.channel, "ts": post.ts})).ok

    async def _call(self, method: str, content: dict[str, Any]) -> Answer:
        pace = self._pace.total_seconds() * (_EDIT_PACE if method == "chat.update" else 1)
        await asyncio.sleep(self._last_call[method] + pace - time.monotonic())
        url = f"{self._api_url.rstrip('/')}/{method}"
        headers = {"Authorization": f"Bearer {header_value(self._token)}"}
        try:
            reply = await self._poster.post(url, msgspec.json.encode(content), headers, read=True)
            answer = msgspec.json.decode(reply, type=Answer)
        except ValueError:
            raise RetryLaterError("the answer is not Slack's; check api_url") from None
        finally:
            self._last_call[method] = time.monotonic()
        if answer.ok or (method == "chat.update" and answer.error in _GONE_ERRORS):
            return answer
        problem = f"Slack answered {answer.error if re.fullmatch(r'[a-z_]{1,60}', answer.error) else 'an error'}"
        raise RefusedError(problem) if answer.error in _FINAL_ERRORS else RetryLaterError(problem)

    async def _post_at(self, pointer: str) -> Post | None:
        (key,) = await self._state.store.get(pointer)
        post = await fetch(self._state.store, key.decode(), Post) if key else None
        # Nobody may be reading the channel that was configured before.
        return post if post and post.configured in ("", self._channel) else None

    async def _save(self, post: Post) -> None:
        notices = list(post.notices.values())
        key = self._state.key(f"post:{post.ts}", notices[0])
        pointers = [self._state.key(notice.incident, notice) for notice in notices]
        # An incident that has moved on to a newer message keeps that one.
        current = [await self._post_at(pointer) for pointer in pointers]
        ours = [
            pointer
            for pointer, notice, other in zip(pointers, notices, current, strict=True)
            if other is None or other.notices[notice.incident].ordinal <= notice.ordinal
        ]
        brief = {name: replace(notice, evidence={}, nodes="", new_nodes="") for name, notice in post.notices.items()}
        put = {key: msgspec.json.encode(replace(post, notices=brief))} | dict.fromkeys(ours, key.encode())
        lifetimes = dict.fromkeys(put, max(map(self._state.lifetime, notices)))
        await retry("record a Slack message", lambda: self._state.store.commit(Change(put=put, lifetimes=lifetimes)))
