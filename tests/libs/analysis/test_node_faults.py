"""Nodes that look up and are not, and the jobs that a dead node takes with it."""

import pytest
from msgspec.structs import replace

from schedwatch.model.reasons import Reason
from tests.support.world import GIB, World, brief, minute

AT_ONCE = '[detect.worker_health]\nafter = "0s"\ncooldown = "0s"\n'


def change(world, job, **fields):
    world.jobs[job] = replace(world.jobs[job], **fields)


def gpu_world(count=4):
    world = World(0, toml=AT_ONCE)
    for index in range(1, count + 1):
        world.add_node(f"g{index}", cpu=32, memory=100 * GIB, gpu=8, **{"gpu:a100": 8})
    world.run()
    return world


def resize(world, *names, **amounts):
    for name in names:
        kinds = {"gpu:a100": amounts["gpu"]} if "gpu" in amounts else {}
        world.set(name, capacity=world.nodes[name].capacity | amounts | kinds)


def test_a_node_is_stuck_once_a_job_has_been_completing_there_for_a_quarter_of_an_hour():
    world = World(2, toml=AT_ONCE)
    world.start("n1", id="7", completing_at=minute(0))
    world.start("n1", id="8", completing_at=minute(1))
    assert world.run(15) == []
    (notice,) = world.run(5)
    assert notice.summary == "n1 is stuck: job 7 of ada is still completing; batch loses 16 CPUs"
    assert notice.details[-2:] == ("Since: 2026-09-11 06:00:00 UTC", "Next: schedwatch nodes n1")
    assert world.tell(cpu=1, required_nodes="n1") == (
        "nodes_unhealthy",
        'It asks for a node that is stuck: n1 "job 7 of ada is still completing".',
    )
    world.jobs = {}
    assert brief(world.run(11)) == [("worker_health", "resolved", "warning")]


def test_a_node_is_stuck_once_it_has_been_starting_for_half_an_hour():
    world = World(2, toml=AT_ONCE)
    for state in ("starting", "up", "starting"):
        world.set("n1", state=state)
        assert world.run(30) == []
    assert world.run()[0].summary == "n1 is stuck: the boot does not finish; batch loses 16 CPUs"


def test_a_node_that_has_lost_a_gpu_is_degraded_until_it_is_back():
    world = gpu_world()
    resize(world, "g1", gpu=7)
    (notice,) = world.run(3)
    assert (notice.severity, notice.summary) == (
        "warning",
        "g1 is degraded: only 7 of 8 GPUs are left; batch loses 1 GPU",
    )
    resize(world, "g1", gpu=6)
    world.run()
    assert world.pipeline.records["alpha"].incidents[0].situation.details[1] == "Cost: batch loses 2 GPUs"
    resize(world, "g1", gpu=8)
    assert brief(world.run(11)) == [("worker_health", "resolved", "warning")]
    assert world.pipeline.last_good["alpha"].node_history == {}


@pytest.mark.parametrize(
    ("names", "amounts", "told"),
    [
        (["g1"], {"memory": 95 * GIB}, False),
        (["g1"], {"memory": 94 * GIB}, True),
        (["g1", "g2", "g3"], {"gpu": 4}, True),
        (["g1", "g2", "g3", "g4"], {"gpu": 4}, False),
        (["g1", "g2", "g3", "g4"], {"gpu": 0}, True),
        (["g1"], {"gpu": 9}, False),
        (["g1"], {"cpu": 16}, False),
    ],
)
def test_a_small_or_a_general_change_of_size_is_no_fault(names, amounts, told):
    world = gpu_world()
    resize(world, *names, **amounts)
    assert bool(world.run(2)) == told


def test_a_node_that_comes_back_smaller_is_degraded_unless_it_was_switched_off():
    for state, told in (("maintenance", True), ("powered_off", False)):
        world = gpu_world()
        world.set("g1", state=state)
        world.run()
        resize(world, "g1", gpu=4)
        world.set("g1", state="up")
        assert bool(world.run(2)) == told


def test_a_degraded_node_that_is_missing_from_one_poll_has_not_recovered():
    world = gpu_world()
    resize(world, "g1", gpu=7)
    world.run()
    node = world.nodes.pop("g1")
    world.run()
    world.nodes["g1"] = node
    assert world.run(30) == []


@pytest.mark.parametrize(("reason", "severity"), [("held", "warning"), ("no_resource", "critical")])
def test_a_job_that_its_owner_holds_is_no_work_for_a_drained_queue(reason, severity):
    world = World.of({"cpu": 8, "state": "drained", "reason": "BIOS", "reason_by": "root"})
    world.submit(reason=reason)
    assert world.run(2)[0].severity == severity


def test_a_smaller_size_is_known_after_a_week_and_usual_after_a_month():
    world = gpu_world()
    resize(world, "g1", gpu=7)
    told = [each for each in brief(world.run(32 * 1440, every=720)) if each[1] != "reminder"]
    assert [each[1:] for each in told] == [("opened", "warning"), ("updated", "info"), ("resolved", "info")]


def test_a_degraded_node_still_takes_what_it_has_room_for_and_its_loss_is_not_the_owners_fault():
    world = World.of({"cpu": 32, "gpu": 7, "gpu:a100": 7, "missing": {"gpu": 1}})
    assert [world.why(**asked).cause for asked in ({"gpu": 7}, {"gpu": 8}, {"gpu": 8, "gpu:a100": 8}, {"gpu": 9})] == [
        "not_started",
        "nodes_unhealthy",
        "nodes_unhealthy",
        "never_fits",
    ]
    world.start("n1", {"cpu": 32})
    assert (world.why(cpu=1).cause, world.state().queues[0].stranded_by) == ("full", "")


def test_a_dead_node_names_the_jobs_that_it_cut_off_and_then_those_that_it_took():
    world = World(4, toml=AT_ONCE)
    requeued, failed, gone, done = (world.start("n1", user=user) for user in ("ada", "bob", "bob", "eve"))
    world.start("n2", user="eve")
    world.run()
    world.set("n1", state="unresponsive")
    (first,) = world.run()
    assert first.summary == "n1 is unresponsive; 4 jobs are cut off"
    assert first.details[1] == "Cut off on n1: 4 jobs of bob, ada, eve (1, 2, 3, 4)"
    world.set("n1", state="down")
    change(world, requeued, state="pending", placement={}, restarts=1)
    change(world, failed, state="failed", ended_at=minute(2))
    change(world, done, state="completed", ended_at=minute(2))
    del world.jobs[gone]
    (second,) = world.run(30)
    assert (second.summary, *second.details[::2]) == (
        "n1 is down; 3 jobs were hit",
        "New: n1 took jobs with it.",
        "Lost with n1: 3 jobs of bob, ada (1, 2, 3); 1 requeued",
        "Since: 2026-09-11 06:01:00 UTC",
    )
    assert world.pipeline.records["alpha"].incidents[0].situation.summary == second.summary
    world.repair("n1")
    world.run()
    assert world.pipeline.last_good["alpha"].node_history == {}


def test_a_job_that_runs_again_elsewhere_by_the_next_poll_was_hit_too():
    world = World(2, toml=AT_ONCE)
    job = world.start("n1")
    world.run()
    world.set("n1", state="down")
    change(world, job, placement={"n2": {"cpu": 4}}, restarts=1)
    assert "Lost with n1: 1 job of ada (1); 1 requeued" in world.run()[0].details


def test_a_first_poll_tells_the_lost_jobs_by_their_failure_and_by_the_time_of_their_requeue():
    world = World(2, toml=AT_ONCE)
    world.drain("n1", state="down")
    world.end(failure="node_failure")
    world.end(node="n2", failure="node_failure")
    world.submit(restarts=1, user="bob")
    world.submit(restarts=1, waited=1)
    world.submit(restarts=1, preempted_at=minute(0))
    world.submit()
    assert "Lost with n1: 2 jobs of ada, bob (1, 3); 1 requeued" in world.run()[0].details


@pytest.mark.parametrize(
    ("jobs", "started"),
    [
        ([{"cpu": 8}] * 200, 2),
        ([{"cpu": 4, "tasks": 200}], 4),
        ([{"cpu": 12}, {"cpu": 12}, {"cpu": 4}, {"cpu": 1}], 2),
        ([{"cpu": 1, "exclusive": True}] * 3, 1),
        ([{"cpu": 3, "priority": 0}] * 9 + [{"cpu": 16, "priority": 5}], 1),
        ([{"cpu": 32, "nodes": 2}], 0),
    ],
)
def test_what_the_return_of_a_node_would_start(jobs, started):
    world = World(2)
    world.fill("n2")
    world.drain("n1")
    for job in jobs:
        world.ask(waited=90, **job)
    assert world.state().queues[0].would_start == started


def test_memory_for_each_cpu_counts_once():
    world = World.of({"cpu": 16, "memory": 16 * GIB, "state": "down"})
    world.ask(cpu=2, memory=4 * GIB, ranks=1, memory_per="cpu", tasks=9, waited=90)
    assert world.state().queues[0].would_start == 4


@pytest.mark.parametrize(("state", "started"), [("draining", 1), ("unresponsive", 4)])
def test_a_node_comes_back_with_its_jobs_only_if_it_is_alive(state, started):
    world = World(1)
    world.start("n1", {"cpu": 12})
    world.drain("n1", state=state)
    world.ask(cpu=4, tasks=9, waited=90)
    assert world.state().queues[0].would_start == started


def test_a_wide_job_may_take_the_node_that_returns_and_others_that_are_free():
    world = World(3)
    world.drain("n1")
    world.ask(cpu=40, ranks=40, may_spread=True, waited=90, tasks=2)
    assert world.state().queues[0].would_start == 1


def test_a_hold_that_nobody_chose_is_a_warning_at_once_with_its_node_and_the_command():
    world = World()
    world.set("n3", reason="Prolog error")
    for _ in range(2):
        job = world.submit(reason=Reason("system_hold", "launch failed", nodes="n3"))
    (notice,) = world.run()
    assert (notice.severity, notice.summary) == ("warning", "2 jobs in batch are held after failing to start on n3")
    assert notice.details[-1] == "Next: schedwatch why 1,2"
    assert world.diagnose(job)[:2] == (
        "system_hold",
        'It failed to start on n3 ("Prolog error"), and the scheduler holds it until an operator '
        'releases it: "launch failed".',
    )


@pytest.mark.parametrize(
    ("fields", "on_purpose"),
    [
        ({}, True),
        ({"state": "draining"}, True),
        ({"state": "down"}, False),
        ({"state": "down", "automatic": False}, True),
        ({"reason_by": ""}, False),
        ({"automatic": True}, False),
        ({"reason": "NHC: check_fs_mount: /scratch"}, False),
        ({"reason": "[Health-Check] GPU 3"}, False),
        ({"reason": "automounter upgrade"}, True),
    ],
)
def test_a_drain_is_on_purpose_if_a_person_has_set_it(fields, on_purpose):
    world = World()
    world.set("n1", **{"state": "drained", "reason": "new BIOS", "reason_by": "root"} | fields)
    assert world.state().nodes.unhealthy[0].on_purpose == on_purpose


@pytest.mark.parametrize(
    ("asked", "severity"),
    [({"gpu": 1}, "critical"), ({"gpu": 1, "waited": 0}, "warning"), ({"cpu": 1, "required_nodes": "n2"}, "warning")],
)
def test_a_drain_pages_once_it_has_left_a_stalled_job_no_node_at_all(asked, severity):
    world = World.of({"cpu": 8}, {"cpu": 8, "gpu": 4, "state": "drained", "reason": "BIOS", "reason_by": "root"})
    world.ask(**{"waited": 90} | asked)
    notice = world.run(2)[0]
    assert (notice.severity, "no node is left for some jobs in batch" in notice.summary) == (
        severity,
        severity == "critical",
    )
