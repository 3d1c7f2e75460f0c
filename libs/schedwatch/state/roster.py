"""Which replicas of each service are at work. Ingest shares the clusters by it, and `status` shows it."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from schedwatch.model.errors import OutageError
from schedwatch.state import keys
from schedwatch.store import Change, Store
from schedwatch.store.records import fetch, load

ESSENTIAL = ("ingest", "snapshot", "detect", "notify")
LONGEST_ENTRY = timedelta(seconds=30)

_LOSS_LIFETIME = timedelta(days=7)


class Member(Struct, frozen=True):
    """One replica's entry in the roster."""

    until: datetime
    # Higher than that of every replica that was there when it started.
    generation: int = 0
    dead_letters: int = 0


class Members(Struct):
    version: int = 1
    members: dict[str, Member] = {}


class Loss(Struct, frozen=True):
    """Messages that the bus dropped before they were handled."""

    at: datetime
    topic: str
    messages: int


class Losses(Struct):
    version: int = 1
    losses: list[Loss] = []


def _present(service: str, stored: bytes | None) -> dict[str, Member]:
    now, listed = datetime.now(UTC), load(keys.roster(service), stored, Members) or Members()
    # An entry that lasts too long was written before the clock was set back.
    return {name: member for name, member in listed.members.items() if now < member.until < now + 2 * LONGEST_ENTRY}


class Roster:
    """This replica's part in the list of a service's replicas."""

    def __init__(self, store: Store, service: str) -> None:
        self._store, self._service, self._name = store, service, secrets.token_hex(6)
        self._names, self._generation, self._is_newest = [self._name], 0, False

    def is_newest(self) -> bool:
        return self._is_newest

    def is_ours(self, index: int) -> bool:
        return self._names[index % len(self._names)] == self._name

    async def report(self, lifetime: timedelta | None, dead_letters: int = 0) -> None:
        """With no lifetime, it signs off."""
        key = keys.roster(self._service)
        while True:
            (stored,) = await self._store.get(key)
            members = _present(self._service, stored)
            members.pop(self._name, None)
            self._names = sorted([*members, self._name])
            newest = max(((each.generation, name) for name, each in members.items()), default=(0, ""))
            self._generation = self._generation or newest[0] + 1
            self._is_newest = (self._generation, self._name) > newest
            if lifetime:
                members[self._name] = Member(datetime.now(UTC) + lifetime, self._generation, dead_letters)
            written = Members(members=members)
            if await self._store.commit(Change(expect={key: stored}, put={key: msgspec.json.encode(written)})):
                return

    async def leave(self) -> None:
        with suppress(OutageError, TimeoutError):
            async with asyncio.timeout(1):
                await self.report(None)


async def read_fleet(store: Store, services: Iterable[str]) -> dict[str, list[Member]]:
    names = list(services)
    stored = await store.get(*map(keys.roster, names))
    return {name: list(_present(name, value).values()) for name, value in zip(names, stored, strict=True)}


async def read_losses(store: Store) -> list[Loss]:
    listed = await fetch(store, keys.LOSSES, Losses) or Losses()
    return [loss for loss in listed.losses if datetime.now(UTC) - loss.at < _LOSS_LIFETIME]


async def add_losses(store: Store, lost: Mapping[str, int]) -> None:
    losses = await read_losses(store) + [Loss(datetime.now(UTC), topic, count) for topic, count in lost.items()]
    await store.commit(Change(put={keys.LOSSES: msgspec.json.encode(Losses(losses=losses[-10:]))}))
