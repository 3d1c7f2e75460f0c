"""Detect and notify on a real store, with a bus that loses messages and receivers that come, go and fail.

Once things have settled, each receiver's view equals the open incidents that are routed to it.
"""

import asyncio
import itertools
import sqlite3
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from msgspec.structs import replace

from schedwatch.alerting.judgement import ClusterRecord
from schedwatch.alerting.page import Pages
from schedwatch.alerting.silences import Silence
from schedwatch.alerting.wording import incident_id
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.bus import NOTICES
from schedwatch.bus.local import LocalBus
from schedwatch.delivery.notifier import Notifier
from schedwatch.delivery.worker import DeliveryWorker
from schedwatch.detection.detector import Detector
from schedwatch.model.errors import OutageError
from schedwatch.model.page import PageNotice
from schedwatch.model.severity import RANK, worst
from schedwatch.receivers.receiver import Channel, ReceiverSettings, RefusedError, RetryLaterError, Site
from schedwatch.state import keys, silences
from schedwatch.state.deliveries import count_queued
from schedwatch.store.records import fetch
from schedwatch.store.sqlite import IN_MEMORY, SqliteStore
from tests.support.world import World, minute

CLUSTERS = ("alpha", "beta")
clusters = st.sampled_from(CLUSTERS)
slots = st.integers(0, 2)
filters = st.fixed_dictionaries(
    {
        "min_severity": st.sampled_from(["info", "warning", "critical"]),
        "clusters": st.sampled_from([(), (), ("alpha",), ("beta",)]),
    }
)


class LossyBus(LocalBus):
    """Keeps what is published, and holds notices until they are passed on."""

    def __init__(self):
        super().__init__()
        self.kept, self.waiting, self.connected = defaultdict(list), [], True

    def _require_connection(self):
        if not self.connected:
            raise OutageError("NATS: not connected")

    async def publish(self, topic, event, encoded=None):
        self._require_connection()
        self.kept[topic.name].append(topic.decode(topic.encode(event)))
        self.waiting += self.kept[topic.name][-1:] if topic is NOTICES else []

    async def read_after(self, topic, position):
        self._require_connection()
        kept = self.kept[topic.name]
        return kept[position if position <= len(kept) else 0 :], len(kept)

    async def backlog(self, *topics, group=""):
        self._require_connection()
        return len(self.waiting)


class Pager(Channel):
    """One destination. It keeps two views: as a pager does, and as a program that drops repeated ids does."""

    def __init__(self):
        self.error, self.by_id, self.last, self.last_new = None, {}, {}, {}

    async def send(self, notices):
        if self.error:
            raise self.error("no")
        for notice in notices:
            if notice.id not in self.by_id:
                self.last_new[notice.incident] = notice
            assert self.by_id.setdefault(notice.id, notice) == notice or isinstance(notice, PageNotice)
            self.last[notice.incident] = notice

    def views(self):
        return [
            {incident: notice.severity for incident, notice in last.items() if notice.kind != "resolved"}
            for last in (self.last, self.last_new)
        ]


class Convergence(RuleBasedStateMachine):
    read_by_people = False

    def __init__(self):
        super().__init__()
        self.runner, self.numbers = asyncio.Runner(), itertools.count()
        self.store, self.bus, self.backup = SqliteStore(IN_MEMORY), LossyBus(), None
        self.worlds = {name: World(20, name=name) for name in CLUSTERS}
        self.pagers = pagers = defaultdict(Pager)

        class Settings(ReceiverSettings, frozen=True, kw_only=True):
            url: str

            def open(self, site, store):
                return pagers[self.url]

        Settings.read_by_people = self.read_by_people
        self.receivers = [Settings(name=f"r{slot}", type="test", url=f"first{slot}") for slot in range(3)]
        self.configured = {0}
        self.restart()

    def do(self, work):
        return self.runner.run(work)

    @initialize(cluster=clusters)
    def begin_with_an_outage(self, cluster):
        self.set_nodes(cluster, {"n1"}, 2, True)

    @rule()
    def restart(self):
        if self.backup and not self.bus.connected:
            # Copies of deliveries that wait for the bus are lost with the process.
            self.set_bus(True)
            self.reconcile()
        self.active = [self.receivers[slot] for slot in sorted(self.configured)]
        self.detect = Detector(self.bus, self.store, lambda name: self.worlds[name].pipeline.rules_of(name).scenarios)
        self.notify = Notifier(self.active, Site(), self.bus, self.store)
        self.routes = self.do(self.notify.routes())

    @rule(
        cluster=clusters,
        out=st.sampled_from([(), (), ("n1",), ("n1", "n5"), ("n1", "n2", "n3")]),
        minutes=st.sampled_from([2, 12]),
        prompt=st.booleans(),
    )
    def set_nodes(self, cluster, out, minutes, prompt):
        world = self.worlds[cluster]
        world.error = None
        world.repair(*world.nodes)
        world.drain(*out)
        self._poll(world, minutes, prompt)

    @rule(cluster=clusters, prompt=st.booleans())
    def fail_polls(self, cluster, prompt):
        self.worlds[cluster].error = "timeout"
        self._poll(self.worlds[cluster], 6, prompt)

    def _poll(self, world, minutes, prompt):
        for _ in range(0, minutes + 1, 2):
            self.do(
                self.detect.handle(build_snapshot(world.observation(), world.pipeline.rules_of(world.name).snapshot))
            )
            world.now += 2
        if prompt:
            self.pass_on(0, False)
            self.deliver(99)

    @rule(lose=st.integers(0, 2), twice=st.booleans())
    def pass_on(self, lose, twice):
        if self.bus.connected:
            waiting, self.bus.waiting = self.bus.waiting[lose:], []
            for notice in waiting * (1 + twice):
                self.do(self.notify.handle(notice))

    @rule(count=st.sampled_from([1, 99]))
    def deliver(self, count):
        keepers = self.do(self.notify.page_keepers())
        for receiver, route in zip(self.active, self.routes, strict=True):
            worker = DeliveryWorker(receiver, route.key, Site(), self.store, keepers[route.key])
            # The second round is for what a page announces after a lull.
            for minutes in (0, 1) if count > 1 else (0,):
                self.do(keepers[route.key].group(datetime.now(UTC) + timedelta(minutes=minutes)))
            self.do(self.notify._dispatcher.publish_copies())
            for _ in range(min(count, self.do(self.store.length(keys.outbox(route.key))))):
                self.do(worker.attempt(self.do(self.store.head(keys.outbox(route.key), 1))))

    @rule()
    def reconcile(self):
        self.do(self.notify.recover())
        self.do(self.notify.reconcile())

    @rule(fields=st.sampled_from([{"cluster": "alpha"}, {"nodes": "n[1-2]"}, {"scenario": "no_data"}, {}]))
    def silence(self, fields):
        added = Silence(id="s", created_at=minute(0), ends_at=datetime(2999, 1, 1, tzinfo=UTC), comment="", **fields)
        self.do(silences.edit(self.store, datetime.now(UTC), lambda in_force: [*in_force, added]))

    @rule(count=st.sampled_from([1, 99]))
    def end_silences(self, count):
        self.do(silences.edit(self.store, datetime.now(UTC), lambda in_force: in_force[:-count]))

    @rule(slot=slots, error=st.sampled_from([None, RetryLaterError, RefusedError]))
    def set_receiver_health(self, slot, error):
        self.pagers[self.receivers[slot].url].error = error

    @rule(slot=slots)
    def add_or_remove_receiver(self, slot):
        self.configured = (self.configured ^ {slot}) or {slot}
        self.restart()

    @rule(slot=slots, change=st.sampled_from(["name", "url"]) | filters)
    def change_receiver(self, slot, change):
        changes = {change: f"{change}{next(self.numbers)}"} if isinstance(change, str) else change
        self.receivers[slot] = replace(self.receivers[slot], **changes)
        self.restart()

    @rule(connected=st.booleans())
    def set_bus(self, connected):
        self.bus.connected = connected

    @rule()
    def wipe_bus(self):
        # If both the store and the bus are lost, nothing remembers what was told. So neither follows right on the other.
        if self.backup:
            self.set_bus(True)
            self.reconcile()
        self.bus.kept.clear()
        self.bus.waiting, self.backup = [], None

    @precondition(lambda self: self.bus.connected)
    @rule()
    def back_up(self):
        self.reconcile()
        self.backup = sqlite3.connect(":memory:")
        self.store._db.backup(self.backup)

    @precondition(lambda self: self.backup and self.bus.connected)
    @rule()
    def restore(self):
        self.backup.backup(self.store._db)

    def _open_incidents(self, receiver):
        for cluster in receiver.clusters or CLUSTERS:
            for each in (
                self.do(fetch(self.store, keys.incident_record(cluster), ClusterRecord)) or ClusterRecord()
            ).incidents:
                if each.notices and RANK[each.severity] >= RANK[receiver.min_severity]:
                    yield incident_id(cluster, each), each.severity

    def teardown(self):
        self.set_bus(True)
        self.end_silences(99)
        for pager in self.pagers.values():
            pager.error = None
        for _ in range(3):
            for world in self.worlds.values():
                self._poll(world, 0, True)
            self.reconcile()
            self.deliver(9999)
        for receiver, route in zip(self.active, self.routes, strict=True):
            self._check_view(receiver, route)
        # Having settled, it says nothing more.
        self.restart()
        self.reconcile()
        assert [self.do(count_queued(self.store, route.key)) for route in self.routes] == [0] * len(self.routes)
        self.runner.close()

    def _check_view(self, receiver, route):
        assert self.pagers[receiver.url].views() == [dict(self._open_incidents(receiver))] * 2


class ConvergenceOfPages(Convergence):
    """Each open incident is on one page that is open at the receiver, and no other page is."""

    read_by_people = True

    @rule(out=st.sampled_from([(), ("n1",), ("n1", "n2", "n3"), None]), prompt=st.booleans())
    def strike_all(self, out, prompt):
        now = max(world.now for world in self.worlds.values())
        for name, world in self.worlds.items():
            world.now = now
            self.fail_polls(name, prompt) if out is None else self.set_nodes(name, out, 12, prompt)

    @initialize(prompt=st.booleans())
    def begin_with_an_outage(self, prompt):
        self.strike_all(("n1",), prompt)

    def _check_view(self, receiver, route):
        pages = (self.do(fetch(self.store, keys.pages(route.key), Pages)) or Pages()).open
        members = [(name, each.severity) for page in pages.values() for name, each in page.members.items()]
        assert sorted(members) == sorted(self._open_incidents(receiver))
        expected = {key: worst(each.severity for each in page.members.values()) for key, page in pages.items()}
        assert self.pagers[receiver.url].views()[0] == expected


TestConvergence = Convergence.TestCase
TestConvergence.settings = settings(max_examples=300, stateful_step_count=30)
TestConvergenceOfPages = ConvergenceOfPages.TestCase
TestConvergenceOfPages.settings = settings(max_examples=40, stateful_step_count=30)


def test_a_page_that_a_restored_store_has_forgotten_outlives_its_first_incident_and_closes_with_its_last():
    site = ConvergenceOfPages()
    pager = site.pagers["first0"]
    site.back_up()
    site.strike_all(("n1",), prompt=True)
    (key,) = pager.views()[0]
    site.set_nodes("alpha", (), 12, prompt=True)
    site.restore()
    site.reconcile()
    site.deliver(99)
    assert ({*pager.last}, [each for each in pager.by_id.values() if each.kind == "resolved"]) == ({key}, [])
    site.set_nodes("beta", (), 12, prompt=True)
    assert [(each.incident, each.reason) for each in pager.last.values()] == [(key, "cleared")]
    site.teardown()
