import pytest

from schedwatch.alerting.routing import route, with_notice
from schedwatch.alerting.silences import Silence
from tests.support.world import World, configure, minute, text

CLUSTER = '[[cluster]]\nname = "alpha"\nscheduler = "slurm"\nlabels = { site = "east" }\n'


class Office:
    """Notify's decisions for one receiver, over a world's notices."""

    def __init__(self, keys="", nodes=100):
        self.world, self.silences, self._stories = World(nodes), [], {}
        self.configure(keys)

    def configure(self, keys):
        self._config = configure(f'{CLUSTER}[[receiver]]\nname = "ops"\ntype = "terminal"\n{keys}')

    def silence(self, **fields):
        self.silences.append(Silence(id="s", created_at=minute(0), ends_at=minute(9999), comment="", **fields))

    def _route(self, story):
        routes = [each.route(self._config.for_receivers) for each in self._config.receivers]
        return [notice for _, notice in route(story, routes, self.silences)]

    def run(self, minutes=30):
        told = []
        for notice in self.world.run(minutes):
            story = self._stories[notice.incident] = with_notice(self._stories.get(notice.incident), notice)
            told += self._route(story)
        return told

    def reconcile(self):
        return [notice for story in self._stories.values() for notice in self._route(story)]

    def end_silences(self, keep=0):
        del self.silences[keep:]
        return self.reconcile()


@pytest.mark.parametrize(
    ("keys", "scenarios"),
    [
        ("", {"worker_health", "pend_stall"}),
        ('clusters = ["al*"]\nlabels = { site = "east" }', {"worker_health", "pend_stall"}),
        ('clusters = ["beta"]', set()),
        ('labels = { site = "west" }', set()),
        ('scenarios = ["pend_stall"]', {"pend_stall"}),
        ('queues = ["*"]', {"pend_stall"}),
        ('queues = ["gpu"]', set()),
        ('min_severity = "warning"', {"worker_health"}),
    ],
)
def test_a_receiver_gets_what_it_asks_for(keys, scenarios):
    office = Office(keys)
    office.world.drain("n1")
    office.world.submit(reason="license", waited=90)
    assert {notice.scenario for notice in office.run()} == scenarios


def test_one_who_joins_at_an_escalation_gets_the_whole_story():
    office = Office('min_severity = "critical"', nodes=20)
    office.world.drain("n1")
    assert office.run() == []
    office.world.drain("n2", "n3")
    (notice,) = office.run()
    assert (notice.kind, notice.new_nodes) == ("opened", "n[1-3]")
    assert notice.details[0].startswith("It opened at 2026-09-11 06:01:00 UTC, as warning: n1 is drained")


def test_whoever_was_told_that_it_opened_is_told_that_it_ends():
    office = Office()
    office.world.drain("n1")
    office.run()
    office.silence(cluster="alpha")
    office.world.drain("n2")
    assert office.run() == []
    office.world.repair("n1", "n2")
    assert [notice.kind for notice in office.run()] == ["resolved"]
    assert office.end_silences() == []


def test_what_came_and_went_inside_a_silence_is_never_told():
    office = Office()
    office.silence(scenario="worker_health")
    office.world.drain("n1")
    office.run()
    office.world.repair("n1")
    assert office.run() + office.end_silences() == []


def test_what_is_still_wrong_is_told_when_the_silence_ends_and_only_the_difference():
    office = Office()
    office.world.drain("n1")
    office.run()
    office.silence(cluster="alpha")
    assert office.run() + office.end_silences() == []
    office.silence(cluster="alpha")
    for name in ("n2", "n3"):
        office.world.drain(name)
        assert office.run() == []
    (notice,) = office.end_silences()
    assert (notice.kind, notice.new_nodes, "In it, n[2-3] failed" in text(notice)) == ("updated", "n[2-3]", True)
    assert office.end_silences() == []


def test_silencing_a_rack_does_not_hide_a_failure_elsewhere():
    office = Office()
    office.silence(nodes="n[1-2]")
    office.silence(nodes="n[3-4]")
    office.world.drain("n1", "n3")
    assert office.run(2000) == []
    office.world.drain("n2", "n50")
    office.world.submit(reason="license", waited=90)
    assert sorted((notice.scenario, notice.kind) for notice in office.run()) == [
        ("pend_stall", "opened"),
        ("worker_health", "opened"),
    ]
    office.world.drain("n4")
    assert office.run(5) == []


def test_a_silence_is_judged_by_all_that_is_untold():
    office = Office()
    office.world.drain("n50")
    office.run()
    office.silence(nodes="n[1-4]")
    office.silence(cluster="alpha")
    for name in ("n30", "n1"):
        office.world.drain(name)
        assert office.run() == []
    (notice,) = office.end_silences(keep=1)
    assert (notice.kind, notice.new_nodes) == ("updated", "n[1,30]")


def test_a_reminder_that_was_held_is_not_lost_behind_a_silenced_node():
    office = Office()
    office.world.drain("n50")
    office.run()
    office.silence(nodes="n1")
    office.silence(cluster="alpha")
    office.run(1500)
    office.world.drain("n1")
    assert office.run() == []
    assert [notice.nodes for notice in office.end_silences(keep=1)] == ["n[1,50]"]


def test_a_receiver_that_is_routed_away_and_back_is_told_each_time_under_a_new_id_and_ordinal():
    office = Office()
    office.world.drain("n1")
    told = office.run()
    for keys in ('clusters = ["beta"]', "", 'clusters = ["beta"]', ""):
        office.configure(keys)
        told += office.reconcile() + office.reconcile()
    office.world.repair("n1")
    told += office.run()
    assert [(notice.kind, notice.ordinal) for notice in told] == list(
        zip(["opened", "resolved"] * 3, range(1, 7), strict=True)
    )
    assert (len({notice.id for notice in told}), told[1].reason) == (6, "no_longer_routed")


def test_a_new_receiver_gets_what_was_let_through_and_not_what_is_silenced():
    office = Office('clusters = ["beta"]')
    office.world.drain("n50")
    office.run()
    office.silence(nodes="n1")
    office.world.drain("n1")
    office.run()
    office.silence(cluster="alpha")
    office.configure("")
    assert office.reconcile() == []
    assert [(notice.kind, notice.nodes) for notice in office.end_silences(keep=1)] == [("opened", "n50")]
    assert [(notice.kind, notice.new_nodes) for notice in office.end_silences()] == [("updated", "n1")]


def test_nodes_that_a_lost_notice_named_are_named_in_the_next():
    office = Office()
    office.world.drain("n1")
    office.run()
    office.world.drain("n2")
    office.world.run(30)
    office.silence(nodes="n3")
    office.world.drain("n3")
    (notice,) = office.run()
    assert (notice.new_nodes, notice.details[0]) == ("n[2-3]", "Not told before: n2 failed.")
