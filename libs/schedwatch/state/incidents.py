"""The stored incidents, and the one way in which they change.

A record and its new notices are stored in one compare-and-set, and published afterwards. A crash in between
repeats a notice under the same id; nothing is decided twice, and nothing is lost.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.alerting import ClusterRecord, Judgement, catch_up, restate, self_health
from schedwatch.bus import NOTICES, Bus
from schedwatch.model.errors import OutageError
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.state import keys
from schedwatch.state.journal import unchecked
from schedwatch.store import AsRead, Change, Store, fetch, fetch_for_update, load, save

log = structlog.get_logger()

# What belongs to a finished incident is kept until the bus can no longer repeat any of its notices.
KEEP_FINISHED, KEEP_OPEN = NOTICES.max_age + timedelta(days=1), timedelta(days=3650)

# What else to store with a record, given the judgement that it has just had.
Extras = Callable[[ClusterRecord], Awaitable[Mapping[str, bytes]]]


def record_key_of(notice: Notice) -> str:
    return keys.SELF_RECORD if notice.scenario == self_health.SCENARIO.name else keys.incident_record(notice.cluster)


def lifetime(last: Notice) -> timedelta:
    """Of whatever is stored about an incident."""
    return KEEP_FINISHED if last.kind == "resolved" else KEEP_OPEN


class StoredNotice(NamedTuple):
    """An incident's last notice, as the store has it."""

    notice: Notice
    # Its bytes, for a compare-and-set.
    stored: bytes | None
    # Those of its incident that the bus has yet to take.
    unsent: list[Notice]


class IncidentStore:
    """Updates a cluster's incidents, and publishes the notices that follow."""

    def __init__(self, bus: Bus, store: Store) -> None:
        self._bus, self._store = bus, store

    async def update(
        self, key: str, step: Callable[[ClusterRecord], Judgement], extras: Extras | None = None
    ) -> Judgement:
        """Applies `step` to a record. If NATS is away, the notices stay in the record's `unsent`."""
        replayed, recovered = key.startswith(keys.REPLAY), False
        while True:
            record, as_read = await self._read(key)
            judgement = step(record)
            if judgement.notices and not (replayed or recovered):
                # Nothing is announced on the word of a record that has forgotten what was announced before.
                recovered = True
                with suppress(OutageError):
                    await self.recover()
            record.unsent += [within_limit(replace(notice, replayed=replayed)) for notice in judgement.notices]
            written = msgspec.json.encode(record)
            put = {key: written, **(await extras(record) if extras else {})}
            if await self._write(put, [] if replayed else judgement.notices, as_read):
                break
        if record.unsent and self._bus.connected:
            for notice in record.unsent:
                await self._bus.publish(NOTICES, notice)
                log.info("notice", id=notice.id, cluster=notice.cluster, scenario=notice.scenario, reason=notice.reason)
            # If another replica has written since, it has published these too.
            await save(self._store, {key: replace(record, unsent=[])}, expect={key: written})
        return judgement

    async def recover(self) -> bool:
        """Takes back the published notices that the store has forgotten. Returns whether there were any."""
        found = False
        async with unchecked(self._bus, self._store, NOTICES) as published:
            ordered = sorted(published, key=lambda each: each.ordinal)
            last = {each.incident: each for each in ordered if not each.replayed}
            # An incident that has ended makes way for the one after it.
            for notice in sorted(last.values(), key=lambda each: (each.kind != "resolved", each.opened_at)):
                found |= await self._take_back(notice)
        return found

    async def _take_back(self, notice: Notice) -> bool:
        key, last_key = record_key_of(notice), keys.last_notice(notice.incident)
        while True:
            last, last_as_read = await fetch_for_update(self._store, last_key, Notice)
            if last and last.ordinal >= notice.ordinal:
                return False
            record, as_read = await self._read(key)
            caught_up = catch_up(record, notice)
            put = {key: msgspec.json.encode(record)}
            if await self._write(put, [caught_up], as_read | last_as_read, mark_resolved=False):
                log.debug("took back a notice from the bus", id=notice.id)
                return True

    async def last_notice(self, incident: str, last_heard: Notice | None) -> StoredNotice | None:
        """An incident's last notice, given the last that notify has heard. None if it has just changed."""
        last_key = keys.last_notice(incident)
        if (found := last_heard or await fetch(self._store, last_key, Notice)) is None:
            await self._store.commit(Change(expect={last_key: None}, delete=[keys.unsettled(incident)]))
            return None
        key = record_key_of(found)
        stored_last, stored = await self._store.get(last_key, key)
        last, record = load(last_key, stored_last, Notice), load(key, stored, ClusterRecord) or ClusterRecord()
        known = record.incident(found.scenario, found.scope)
        unsent = [each for each in record.unsent if each.incident == incident]
        if last and last.ordinal >= found.ordinal:
            if last.kind == "resolved" or (known and known.opened_at == last.opened_at):
                return StoredNotice(last, stored_last, unsent)
            found = last
        # The record was lost, or is older than the notice.
        found = catch_up(record, found)
        saved = await self._write({key: msgspec.json.encode(record)}, [found], {key: stored, last_key: stored_last})
        return StoredNotice(found, msgspec.json.encode(found), unsent) if saved else None

    async def add_missing_last_notices(self) -> None:
        """The open incidents of format 1 have none."""
        for key in await self._store.keys(keys.incident_record.prefix):
            record, _ = await self._read(key)
            cluster = key.removeprefix(keys.incident_record.prefix) or self_health.CLUSTER
            for incident in record.incidents:
                notice = restate(cluster, incident) if incident.notices else None
                if notice and not await fetch(self._store, keys.last_notice(notice.incident), Notice):
                    await self._write({}, [notice], {keys.last_notice(notice.incident): None})

    async def _read(self, key: str) -> tuple[ClusterRecord, AsRead]:
        record, as_read = await fetch_for_update(self._store, key, ClusterRecord)
        return record or ClusterRecord(), as_read

    async def _write(
        self, put: dict[str, bytes], notices: Sequence[Notice], expect: AsRead, *, mark_resolved: bool = True
    ) -> bool:
        """In the same step, each notice becomes the last of its incident, which is marked as unsettled."""
        lifetimes: dict[str, timedelta] = {}
        for notice in notices:
            marker = {keys.unsettled(notice.incident): b""} if mark_resolved or notice.kind != "resolved" else {}
            entries = {keys.last_notice(notice.incident): msgspec.json.encode(notice), **marker}
            put |= entries
            lifetimes |= dict.fromkeys(entries, lifetime(notice))
        return await self._store.commit(Change(expect=expect, put=put, lifetimes=lifetimes))
