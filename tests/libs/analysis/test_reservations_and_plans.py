"""Where the nodes alone would give the wrong cause: reservations of several kinds, old plans, and preemption."""

import pytest
from msgspec.structs import replace

from tests.support.world import World, minute


def reserved(used=0, **fields):
    world = World.of({"cpu": 16, "reserved": True, "used": {"cpu": used} if used else None})
    world.reserve("n1", -10, 60)
    world.reservations["booked"] = replace(world.reservations["booked"], **fields)
    return world


@pytest.mark.parametrize(
    ("world", "seconds", "cause"),
    [
        (reserved(), 600, "not_started"),
        (reserved(16), 600, "full"),
        (reserved(16), 3600, "reserved"),
        (reserved(16, flexible=True), 600, "reserved"),
        (reserved(16, cpus=8), 600, "reserved"),
        (reserved(16, cpus=16), 600, "full"),
        (reserved(16, starts_at=minute(1)), 600, "reserved"),
    ],
)
def test_a_job_is_tried_in_its_own_reservation_if_that_is_plain_and_lasts(world, seconds, cause):
    assert world.why(cpu=4, reservation="booked", time_limit_seconds=seconds).cause == cause


def test_a_job_in_a_reservation_has_no_use_for_other_nodes():
    world = reserved(16)
    world.add_node("n2", cpu=16)
    assert world.why(cpu=4, reservation="booked", time_limit_seconds=60).cause == "full"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "reserved"),
        ({"cpus": 1}, "full"),
        ({"magnetic": True, "users": ("ada",)}, "full"),
        ({"magnetic": True, "users": ("bob",)}, "reserved"),
        ({"magnetic": True, "users": ("-bob",)}, "full"),
        ({"magnetic": True, "accounts": ("optics",)}, "full"),
    ],
)
def test_a_reservation_that_may_leave_room_is_not_blamed_for_a_full_node(fields, cause):
    assert reserved(15, **fields).why(cpu=2).cause == cause


@pytest.mark.parametrize(
    ("age", "ended", "started", "cause"),
    [
        (None, -1, -9, "backfill"),
        (600, -11, -20, "backfill"),
        (601, -11, -20, "not_started"),
        (120, -1, -9, "not_started"),
        (120, -1, -1, "backfill"),
    ],
)
def test_a_plan_counts_only_if_the_scheduler_has_worked_since_room_came_free(age, ended, started, cause):
    world = World.of({"cpu": 16}, diagnostics={} if age is None else {"backfill_age_seconds": age})
    world.start("n1", started_at=minute(started))
    world.add(state="completed", ended_at=minute(ended), placement={"n1": {}})
    assert world.why(cpu=4, planned_at=minute(600)).cause == cause


@pytest.mark.parametrize("site", [{"policy": {"preempts": True}}, {"queue": {"oversubscribe": True}}])
def test_where_jobs_may_be_displaced_a_node_is_full_only_once_the_scheduler_has_looked(site):
    world = World.of({"cpu": 16}, **site)
    world.start("n1", {"cpu": 16}, started_at=minute(-5))
    asked = [{"reason": None}, {"reason": None, "waited": 6}, {"reason": "priority"}]
    assert [world.why(cpu=4, **each).cause for each in asked] == ["cannot_tell", "full", "full"]
