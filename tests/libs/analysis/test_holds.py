"""Nodes that are kept for the jobs ahead."""

import pytest

from tests.support.world import START, World, minute

IDLE, BUSY = {"cpu": 8}, {"cpu": 8, "used": {"cpu": 8}}
BACKFILLS = {"policy": {"backfills": True}}
PLAN = {"planned_at": minute(60), "planned_nodes": "n[1-2]"}
FITS = ("not_started", "It fits now on n1, and is not being started.")
KEPT = "There is room on n1, but it is kept for a job that is ahead and needs more"
FOR_IT, FOR_ITS_PLAN = (
    ("backfill", f"{KEPT}: 5 (eve)."),
    ("backfill", f"{KEPT}: 5 (eve, planned to start at 07:00 UTC)."),
)


def behind_a_large_job(site, large, *more):
    world = World.of(IDLE, BUSY, *more, **site)
    world.ask(**{"cpu": 16, "nodes": 2, "id": "5", "user": "eve", "priority": 5, "waited": 10, **large})
    return world


@pytest.mark.parametrize(
    ("site", "large", "asked", "answer"),
    [
        ({}, {}, {"time_limit_seconds": 1}, FOR_IT),
        ({}, {"user": ""}, {}, ("backfill", f"{KEPT}: 5.")),
        ({}, {}, {"priority": 6}, FITS),
        ({}, {}, {"priority": 5, "waited": 11}, FITS),
        ({}, {}, {"priority": 5, "waited": 9}, FOR_IT),
        ({}, {}, {"priority": 5, "waited": 10, "id": "4"}, FITS),
        ({}, {}, {"priority": 5, "waited": 10, "id": "10"}, FOR_IT),
        ({}, dict(reason="held", **PLAN), {}, FITS),
        ({}, {"reason": "limit_global"}, {}, FITS),
        ({}, {"eligible_at": minute(1)}, {}, FITS),
        ({}, {"cpu": 17}, {}, FITS),
        (BACKFILLS, {}, {}, FITS),
        (BACKFILLS, PLAN, {}, FOR_ITS_PLAN),
        (BACKFILLS, PLAN, {"time_limit_seconds": 3480}, FITS),
        (BACKFILLS, PLAN, {"min_seconds": 3480}, FITS),
        (BACKFILLS, PLAN, {"time_limit_seconds": 3481}, FOR_ITS_PLAN),
        (BACKFILLS, {"planned_at": minute(60)}, {}, FOR_ITS_PLAN),
        (BACKFILLS, dict(PLAN, planned_at=START), {}, FITS),
        (BACKFILLS, dict(PLAN, planned_nodes="n2"), {}, FITS),
    ],
)
def test_a_job_behind_a_large_one(site, large, asked, answer):
    assert behind_a_large_job(site, large).tell(cpu=1, **asked) == answer


def test_only_the_nodes_that_are_left_are_named():
    world = behind_a_large_job(BACKFILLS, dict(PLAN, planned_nodes="n[2-3]"), IDLE)
    assert world.tell(cpu=1) == FITS


def test_a_job_that_needs_a_failed_node_keeps_nothing():
    assert behind_a_large_job({}, {"cpu": 24, "nodes": 3}, dict(IDLE, state="down")).tell(cpu=1) == FITS


@pytest.mark.parametrize("cpu", [16, 15])
@pytest.mark.parametrize(
    ("other", "first"), [({"priority": 6}, "10"), ({"priority": 4}, "5"), ({"waited": 11}, "10"), ({}, "5")]
)
def test_nodes_are_kept_for_the_first_in_line(cpu, other, first):
    world = behind_a_large_job({}, {})
    world.ask(**{"cpu": cpu, "nodes": 2, "ranks": cpu % 2 * cpu, "id": "10", "priority": 5, "waited": 10, **other})
    assert world.why(cpu=1).evidence[0].job == first


def test_each_job_is_held_by_the_plans_that_are_ahead_of_it_and_begin_before_it_ends():
    world = World.of(IDLE, IDLE, BUSY, **BACKFILLS)
    world.ask(cpu=24, nodes=3, priority=8, planned_at=minute(62), planned_nodes="n[1,3]")
    world.ask(cpu=24, nodes=3, priority=4, planned_at=minute(122), planned_nodes="n[2-3]")
    jobs = {
        (nodes, priority, hours): world.ask(cpu=nodes, nodes=nodes, priority=priority, time_limit_seconds=hours * 3600)
        for nodes in (1, 2)
        for priority in (9, 6, 1)
        for hours in (1, 2, 3)
    }
    found = world.analysis().causes(list(jobs.values()))
    kept = {key for key, job in jobs.items() if found[job.id].cause == "backfill"}
    assert kept == {(1, 1, 3), (2, 6, 2), (2, 6, 3), (2, 1, 2), (2, 1, 3)}


@pytest.mark.parametrize(
    ("site", "answer"),
    [({}, ("backfill", f"{KEPT}.")), (dict(BACKFILLS, refused=1), ("backfill", f"{KEPT}.")), (BACKFILLS, FITS)],
)
def test_a_node_that_is_marked_as_kept_for_a_job_that_is_not_seen(site, answer):
    assert World.of(dict(IDLE, planned=True), **site).tell(cpu=1) == answer


def test_a_mark_that_a_plan_explains_lets_a_short_job_in():
    world = behind_a_large_job(dict(BACKFILLS, refused=1), PLAN)
    world.set("n1", planned=True)
    assert world.why(cpu=1, time_limit_seconds=60).cause == "cannot_tell"


@pytest.mark.parametrize(("started", "waited", "passed_over"), [(4, 5, True), (5, 9, False), (4, 4, False)])
def test_a_scheduler_that_is_at_work_has_passed_it_over(started, waited, passed_over):
    world = behind_a_large_job(BACKFILLS, {}, {"cpu": 1, "queues": ("other",)})
    world.start("n3", {"cpu": 1}, started_at=minute(-started))
    passed = "There is room on n1, but job 5 (eve) is ahead, and the scheduler has not let this one pass it."
    assert world.tell(cpu=1, waited=waited) == (("backfill", passed) if passed_over else FITS)
    assert [world.why(cpu=1, waited=waited, priority=each, id="9").proven for each in (0, 6)] == [False, True]


def test_jobs_that_wait_for_different_nodes_each_keep_their_own():
    world = World.of(*[{"cpu": 8, "used": {"cpu": 4}}] * 2)
    for name in world.nodes:
        world.ask(cpu=8, required_nodes=name, priority=5)
    assert [world.why(cpu=1, allowed_nodes=name).cause for name in world.nodes] == ["backfill"] * 2


def test_a_job_that_one_queue_refuses_keeps_nodes_in_another():
    world = behind_a_large_job({}, {"reason": "match_fail", "queue": "small", "other_queues": ("batch",)})
    world.add_node("s1", ("small",), cpu=1)
    assert world.tell(cpu=1) == FOR_IT


def test_a_planned_start_keeps_nodes_that_a_job_further_ahead_wants_too():
    world = behind_a_large_job(BACKFILLS, {"planned_at": minute(60)})
    world.ask(cpu=16, nodes=2, id="4", priority=6, reason="no_resource")
    assert world.tell(cpu=1) == FOR_ITS_PLAN
