"""Silences hold notices back. They change nothing in detect, so nothing is lost when they end."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.model.hostlist import expand
from schedwatch.model.notice import Notice
from schedwatch.store import KEEP, Change, Store
from schedwatch.store.records import load

KEY = "silences"


class Silence(Struct, frozen=True, kw_only=True):
    """It matches a notice that agrees with every field that is set."""

    id: str
    cluster: str = ""
    scenario: str = ""
    queue: str = ""
    nodes: str = ""
    created_at: datetime
    ends_at: datetime
    comment: str
    by: str = ""

    def matches(self, notice: Notice) -> bool:
        pairs = ((self.cluster, notice.cluster), (self.scenario, notice.scenario), (self.queue, notice.scope))
        return all(wanted in ("", actual) for wanted, actual in pairs)


class Silences(Struct):
    version: int = 1
    silences: list[Silence] = []


def holds(silences: Sequence[Silence], notice: Notice) -> bool:
    """Silencing a rack must not hide a failure elsewhere, so node silences have to cover every node that is news."""
    matching = [silence for silence in silences if silence.matches(notice)]
    if any(not silence.nodes for silence in matching):
        return True
    named = set(expand(notice.new_nodes or notice.nodes)) if matching else set()
    return bool(named) and named <= {name for silence in matching for name in expand(silence.nodes)}


def in_force(stored: bytes | None, now: datetime) -> list[Silence]:
    return [silence for silence in (load(KEY, stored, Silences) or Silences()).silences if silence.ends_at > now]


async def edit(store: Store, now: datetime, change: Callable[[list[Silence]], list[Silence]]) -> list[Silence]:
    while True:
        (stored,) = await store.get(KEY)
        silences = change(in_force(stored, now))
        lifetime = KEEP + max((silence.ends_at - now for silence in silences), default=timedelta())
        put = {KEY: msgspec.json.encode(Silences(silences=silences))}
        if await store.commit(Change(expect={KEY: stored}, put=put, lifetimes={KEY: lifetime})):
            return silences
