import random
from fractions import Fraction
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.analysis.outcomes import chance_of
from schedwatch.model.observation import Hints, Needs
from tests.support.world import World, brief, minute, text

USERS = ("ada", "lin", "sam")


def ran(world, count, *nodes, state="failed", ago=1, took=0.05, submitted=None, **fields):
    """So many jobs on each node, which started `ago` minutes ago."""
    start = world.now - ago
    times = {"submitted_at": minute(world.now - (submitted or ago)), "started_at": minute(start)}
    if state != "running":
        times |= {"ended_at": minute(start + took), "exit_code": 7 if state == "failed" else 0}
    for node in nodes * count:
        world.add(state=state, **{"placement": {node: {}}} | times | fields)


def blamed(world):
    return "".join(part.nodes for part in world.state().exits.parts)


def bursts(notices):
    return [notice for notice in notices if notice.scenario == "exit_burst"]


def fed_by_an_array(nodes=8):
    world = World(nodes)
    world.extras = {"hints": Hints(node="show {}", drain="drain {}")}
    ran(world, 18, "n3", array="7")
    ran(world, 4, "n1", "n2", "n4", state="running", array="7")
    return world


def test_a_node_that_one_array_feeds_is_named_with_its_harm_and_the_command():
    (notice,) = fed_by_an_array().run()
    assert (notice.severity, notice.count, notice.evidence["culprit"]) == ("critical", 18, "n3")
    assert text(notice).splitlines() == [
        "n3 is failing jobs: 18 jobs failed there, all ada's",
        "Cause: 18 of 18 jobs failed on n3. On other nodes, 0 of 12 of the same work failed.",
        "Failed there: 18 with exit code 7",
        "Latest: 9, 8, 7, 6, 5",
        "Since: 2026-09-11 05:59:00 UTC",
        "Next: drain n3",
    ]


@pytest.mark.parametrize(
    "names",
    [["fold"] * 24, [f"fold_{index}" for index in range(24)], list("abcdefghijklmnopqrstuvwx")],
    ids=["one name", "numbered", "all different"],
)
def test_one_users_single_jobs_can_feed_it(names):
    world = World()
    for index, name in enumerate(names):
        ran(world, 1, *(["n3"] if index % 2 else ["n4"]), state="failed" if index % 2 else "completed", name=name)
    assert blamed(world) == "n3"


@pytest.mark.parametrize(("running", "expected"), [(6, "n3"), (4, "")])
def test_ten_failures_need_a_few_tasks_that_do_well_elsewhere(running, expected):
    world = World()
    ran(world, 10, "n3", array="7")
    ran(world, running, "n1", state="running", array="7")
    assert blamed(world) == expected


def test_what_the_node_did_well_before_it_broke_does_not_clear_it():
    world = fed_by_an_array()
    ran(world, 40, "n1", "n3", state="completed", ago=8, took=2, array="7")
    assert blamed(world) == "n3"


def test_it_may_fail_only_one_kind_of_work():
    world = fed_by_an_array()
    ran(world, 30, "n3", state="completed", ago=0.5, user="lin")
    assert blamed(world) == "n3"


@pytest.mark.parametrize("users", [USERS[:1], USERS])
def test_two_black_holes_do_not_excuse_each_other(users):
    world = World()
    for user in users:
        ran(world, 30 // len(users), "n3", "n5", user=user)
        ran(world, 4, "n1", "n2", "n4", state="running", user=user)
    assert world.run()[0].summary.startswith("n[3,5] are failing jobs: 60 jobs failed there")


@pytest.mark.parametrize("flooded", [("n3", "n4"), ("n5",), tuple(f"n{index}" for index in range(1, 9))])
def test_under_a_flood_it_is_news_at_once_and_is_charged_only_with_its_own(flooded):
    world = World()
    ran(world, 400 // len(flooded), *flooded, user="max", array="9")
    assert brief(world.run(2)) == [("exit_burst", "opened", "info")]
    for user in USERS:
        ran(world, 6, "n3", user=user, array=user)
    (notice,) = world.run()
    assert (notice.reason, notice.severity, notice.count) == ("severity_rose", "critical", 418)
    assert notice.summary == "n3 is failing jobs: 18 jobs failed there in the last 10 min, of 3 users"
    assert "In all: 418 have failed since the burst began" in notice.details
    assert any(line.startswith("Also: ") and "max's" in line for line in notice.details)


def test_a_flood_makes_no_page_of_a_few_tasks_on_one_node():
    world = World()
    ran(world, 6, "n3", array="7")
    ran(world, 50, "n1", state="running", array="7")
    ran(world, 50, "n4", "n5", user="max")
    assert (blamed(world), brief(world.run())) == ("n3", [("exit_burst", "opened", "info")])


def busy(world, rng, jobs, rate, users=40):
    """Everyone's work on every node, of which this share fails."""
    nodes = list(world.nodes)
    for _ in range(jobs):
        state, user = "failed" if rng.random() < rate else "completed", f"user{rng.randrange(users)}"
        ran(world, 1, rng.choice(nodes), state=state, ago=rng.uniform(1, 9), submitted=10, user=user, array=user)


def test_on_a_busy_cluster_it_needs_no_share_of_what_ended_and_resolves():
    world, rng = fed_by_an_array(200), random.Random(1)
    for _ in range(6):
        busy(world, rng, 600, 0.05)
        world.run(5, every=5)
    # One of the usual failures fell on that node too.
    assert [(notice.kind, notice.count) for notice in world.notices] == [("opened", 19), ("resolved", 19)]


@pytest.mark.parametrize(("nodes", "rate", "users"), [(2000, 0.2, 1), (1000, 0.5, 1), (1000, 0.3, 500), (20, 0.2, 9)])
def test_chance_is_not_blamed_on_a_node(nodes, rate, users):
    world = World(nodes)
    busy(world, random.Random(nodes), 12 * nodes, rate, users)
    assert blamed(world) == ""


def pinned(world):
    ran(world, 30, "n3", needs=Needs(required_nodes="n3"))
    ran(world, 10, "n1", "n2", state="completed")


def landed_on_one_node(world):
    ran(world, 30, "n3", array="7")
    ran(world, 10, "n1", "n2", state="completed", array="8")


def script_was_edited(world):
    ran(world, 10, "n1", "n2", state="running", ago=30)
    ran(world, 30, "n3")


def script_was_mended(world):
    ran(world, 30, "n3", ago=6)
    ran(world, 10, "n1", "n2", state="completed")


def others_may_yet_fail(world):
    ran(world, 16, "n3", ago=3, took=2, array="7")
    ran(world, 16, "n1", "n2", state="running", ago=3, array="7")


def first_tasks_have_bad_input(world):
    ran(world, 16, "n3", ago=3, array="7")
    ran(world, 16, "n1", "n2", "n3", state="running", ago=2, array="7")


def input_has_gone(world):
    ran(world, 50, "n1", "n2", state="running", ago=30, array="7")
    ran(world, 30, "n3", ago=2, array="7")
    ran(world, 1, "n4", "n5", "n6", array="7")


def too_little_memory(world):
    ran(world, 30, "n3", array="7", failure="out_of_memory")
    ran(world, 10, "n1", "n2", state="completed", array="7")


def beside_a_stray_failure(world):
    ran(world, 30, "n3", array="7")
    ran(world, 1, "n3", user="lin")


@pytest.mark.parametrize(
    "story",
    [
        *(pinned, landed_on_one_node, script_was_edited, script_was_mended, others_may_yet_fail),
        *(first_tasks_have_bad_input, input_has_gone, too_little_memory, beside_a_stray_failure),
    ],
)
def test_a_users_own_failures_are_not_blamed_on_a_node(story):
    world = World()
    story(world)
    (notice,) = world.run()
    assert (notice.severity, "ada's" in notice.summary, blamed(world)) == ("info", True, "")


def test_a_failure_of_the_whole_cluster_is_not_blamed_on_the_node_with_most_room():
    world = World(40)
    for index in range(30):
        ran(world, 5, "n1", state="running", ago=60, user=f"user{index}")
        ran(world, 1, "n3" if index < 12 else f"n{index}", user=f"user{index}")
    assert world.run()[0].evidence["cause"] == "exit_code"


@pytest.mark.parametrize(
    ("spans", "expected"), [([(1, 2), (1, 3), (1, 4)], "n1"), ([(1, 2)] * 3, "n[1-2]"), ([range(1, 21)] * 3, "")]
)
def test_of_the_nodes_that_wide_jobs_failed_on_only_those_in_common_are_blamed(spans, expected):
    world = World(40)
    for user in USERS:
        for span in spans * 2:
            ran(world, 1, "n1", user=user, placement={f"n{index}": {} for index in span})
    ran(world, 1, "n1")
    assert blamed(world) == expected


def test_the_node_stays_the_cause_while_its_failures_leave_the_window():
    world = World(toml='[detect]\ncooldown = "0s"')
    ran(world, 10, "n1", "n2", state="completed", ago=8, array="7")
    ran(world, 18, "n3", array="7")
    assert brief(world.run(30)) == [("exit_burst", "opened", "critical"), ("exit_burst", "resolved", "critical")]
    assert "New" not in text(world.notices[-1])


def drained_black_hole():
    world = fed_by_an_array()
    world.drain("n3")
    return world


def lost_nodes():
    world = World()
    world.drain("n2", "n3", state="down")
    ran(world, 6, "n2", "n3", failure="node_failure")
    return world


@pytest.mark.parametrize(
    ("stage", "summary", "severity"),
    [
        (drained_black_hole, "n3 was failing jobs until taken out of service: 18 jobs failed there", "warning"),
        (lost_nodes, "n[2-3] lost running jobs: 12 jobs failed there", "critical"),
    ],
)
def test_nodes_that_are_out_of_service_explain_the_burst(stage, summary, severity):
    (notice,) = bursts(stage().run(3))
    assert (notice.summary, notice.severity) == (f"{summary}, all ada's", severity)
    assert notice.explained_by
    assert not notice.details[-1].startswith("Next: drain")


@pytest.mark.parametrize("stage", [drained_black_hole, lost_nodes])
@pytest.mark.parametrize(("users", "explained"), [(["max"] * 3, True), (["max", "kim", "joe"], False)])
def test_they_explain_it_only_if_the_rest_is_no_warning(stage, users, explained):
    world = stage()
    for user in users:
        ran(world, 1, "n5", "n6", "n7", "n8", user=user)
    (notice,) = bursts(world.run(3))
    assert bool(notice.explained_by) == explained


def test_another_node_that_is_out_explains_no_black_hole():
    world = fed_by_an_array()
    world.drain("n8")
    assert [(notice.at, notice.explained_by) for notice in bursts(world.run(3))] == [(minute(0), "")]


@given(*[st.integers(0, 25)] * 4)
def test_the_chance_is_never_below_fishers_exact_test(failed, good, failed_elsewhere, good_elsewhere):
    here, failures, others = failed + good, failed + failed_elsewhere, good + good_elsewhere
    ways = sum(comb(failures, count) * comb(others, here - count) for count in range(failed, here + 1))
    exact = float(Fraction(ways, comb(failures + others, here)))
    found = chance_of(failed, here, failed_elsewhere, failed_elsewhere + good_elsewhere)
    assert found >= exact * 0.999999
    assert good or found == pytest.approx(exact)
