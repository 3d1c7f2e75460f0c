import pytest

from schedwatch.alerting.silences import Silence
from schedwatch.notify.routing import continue_story, route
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
        return [notice for _, notice in route(story, self._config.receivers, self._config.for_receivers, self.silences)]

    def run(self, minutes=30):
        told = []
        for notice in self.world.run(minutes):
            story = self._stories[notice.incident] = continue_story(self._stories.get(notice.incident), notice)
            told += self._route(story)
        return told

    def end_silences(self):
        self.silences = []
        return [notice for story in self._stories.values() if story.held for notice in self._route(story)]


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
    assert notice.details[0] == "It opened at 2026-09-11 06:01:00 UTC, as warning: n1 is drained"


@pytest.mark.parametrize("change", ["silence", "route"])
def test_whoever_was_told_that_it_opened_is_told_that_it_ends(change):
    """Field case 20."""
    office = Office()
    office.world.drain("n1")
    office.run()
    office.silence(cluster="alpha") if change == "silence" else office.configure('clusters = ["beta"]')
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
