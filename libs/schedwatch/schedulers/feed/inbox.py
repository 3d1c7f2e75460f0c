"""A pushed feed. Pushes wait in the store, because any replica may take one and only one replica polls.

A push cannot be read again, so after a restart the feed goes on from the stored observation, if that lacks nothing.
"""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.feed.format import ParsedLine
from schedwatch.feed.order import Place
from schedwatch.model.errors import PollError
from schedwatch.model.observation import Observation
from schedwatch.schedulers.feed.inlets import Missed, Numbered
from schedwatch.schedulers.feed.source import FeedSource
from schedwatch.state import polls
from schedwatch.store import Change, Store
from schedwatch.store.records import load

_PUSHES_AT_ONCE = 1000
YES, NO = b"1", b"0"


def inbox(cluster: str) -> str:
    return f"inbox:{cluster}"


def wish_key(cluster: str) -> str:
    """Whether the sender is to be asked for a full line. It is, unless this holds NO."""
    return f"feed:send_full:{cluster}"


class Progress(Struct, frozen=True):
    """Of the pushes that have left the inbox."""

    version: int = 1
    last_line_at: datetime | None = None
    # Whether the stored observation holds all that they said.
    is_stored: bool = True


class _Pushes:
    trouble = ""

    def __init__(self) -> None:
        self.taken: list[bytes] = []

    async def lines(self) -> AsyncIterator[Numbered | Missed]:
        for push in self.taken:
            for line in enumerate(push.split(b"\n"), 1):
                yield line

    async def close(self) -> None:
        pass


class PushedSource(FeedSource):
    def __init__(self, cluster: str, poll: timedelta, silent_after: timedelta, store: Store | None) -> None:
        self._pushes = _Pushes()
        super().__init__(cluster, self._pushes, poll, silent_after, store)
        self._progress_key = f"feed:progress:{cluster}"
        # What the store may hold under that key: two values while a write is in doubt.
        self._written: set[bytes | None] = set()
        # The state's revision in the stored observation, and the revision and time of the last good look.
        self._stored_revision = 0
        self._offered: tuple[int, datetime] | None = None
        # The time of a restart, until the lines have caught up with it.
        self._restarted_at: datetime | None = None
        self._has_had_full = False

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        if self._store is None:
            raise PollError("it is pushed to, so only a running watcher can see it; start schedwatch run")
        return await super().read(cluster, at)

    async def _start(self, store: Store, now: datetime) -> Observation | None:
        (stored,) = await store.get(self._progress_key)
        progress = load(self._progress_key, stored, Progress) if stored else Progress()
        last = await super()._start(store, now)
        self._written = {stored}
        if last and progress and progress.is_stored:
            self._state.resume(last, progress.last_line_at)
            self._last_look = last.at
        self._restarted_at = now if last or stored else None
        return last

    async def _read(self, at: datetime, started: float) -> list[Observation]:
        assert self._store
        await self._release(self._store)
        self._pushes.taken = await self._store.head(inbox(self._cluster), _PUSHES_AT_ONCE)
        return await super()._read(at, started)

    async def _release(self, store: Store) -> None:
        """Pushes are removed a poll late, when their look has been stored: a crash repeats a push, and loses none."""
        state, last_poll_key = self._state, polls.last_poll_key(self._cluster)
        stored, stored_stamp = await store.get(self._progress_key, last_poll_key)
        if stored not in self._written:
            state.note_lost_lines("the store has been wiped or restored, with any pushes that waited in it")
        stamp, offered, self._offered = load(last_poll_key, stored_stamp, polls.LastPoll), self._offered, None
        if offered and stamp and stamp.error is None and stamp.at >= offered[1]:
            self._stored_revision = offered[0]
        is_stored = state.has_base and self._stored_revision == state.revision
        progress = msgspec.json.encode(Progress(last_line_at=state.order.latest, is_stored=is_stored))
        self._written = {stored, progress}
        if self._pushes.taken or progress != stored:
            removed = [(inbox(self._cluster), push) for push in self._pushes.taken]
            await store.commit(Change(remove=removed, put={self._progress_key: progress}))
        self._written, self._pushes.taken = {progress}, []

    async def _save(self, store: Store) -> None:
        # A resumed feed asks too: a store that was restored a moment ago cannot be told from the right one.
        is_sure = self._has_had_full and self._state.has_base and not self._state.missing_data
        key, wish = wish_key(self._cluster), NO if is_sure else YES
        if await store.get(key) != [wish]:
            await store.commit(Change(put={key: wish}))

    def _take(self, parsed: ParsedLine, number: int, now: datetime) -> Place:
        line, latest = parsed.line, self._state.order.latest
        if self._restarted_at:
            # A sender speaks within silent_after. So a longer gap had lines, which nobody took or the store forgot.
            if latest and line.at - latest > self._silent_after:
                self._state.has_base = False
            if line.at >= self._restarted_at:
                self._restarted_at = None
        # Unlike a file that is read again, a push that is sent again says nothing of those before it.
        self._admit_losses()
        self._has_had_full |= line.full
        return super()._take(parsed, number, now)

    def _was_read_before(self, at: datetime) -> bool:
        """The inbox holds only what may not have been shown yet."""
        return False

    def _look(self, at: datetime) -> Observation:
        look = super()._look(at)
        if look.error is None:
            self._offered = self._state.revision, at
        return look
