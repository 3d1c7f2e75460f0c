import pytest

from schedwatch.model.observation import Queue
from schedwatch.model.reasons import Reason
from tests.support.world import GIB, World, brief, minute, text


def gpu_world(nodes=8):
    world = World(0)
    for index in range(1, nodes + 1):
        world.add_node(f"gpu{index:02}", cpu=32, gpu=4, memory=256 * GIB)
    return world


@pytest.mark.parametrize(
    ("request_", "needs", "why"),
    [
        ({"gpu": 8}, {}, "it needs 8 GPUs on one node, and the largest has 4."),
        ({"memory": 512 * GIB}, {}, "it needs 512 GiB of memory on one node, and the largest has 256 GiB."),
        ({"gpu": 33}, {"may_spread": True}, "it needs 33 GPUs, and all its nodes together have 32."),
        ({"gpu": 9}, {"nodes": 2}, "it needs 9 GPUs on 2 nodes, and the largest 2 have 8."),
        ({"gpu": 1, "gpu:h100": 1}, {}, "it needs 1 h100 GPU on one node, and the largest has 0."),
        ({"cpu": 9}, {"nodes": 9}, "it needs 9 nodes, and its queue has 8 that it may use."),
        ({"cpu": 1}, {"features": (("ib",),)}, "it needs 1 node with ib, and its queue has none that it may use."),
        ({"cpu": 1}, {"required_nodes": "n1"}, "it asks for n1, which its queue lacks."),
    ],
)
def test_never_fits(request_, needs, why):
    world = gpu_world()
    assert world.diagnose(world.submit(request_, needs=needs))[:2] == ("never_fits", f"It can never fit: {why}")


def test_a_queue_limit_counts_only_if_the_scheduler_refuses_the_job():
    world = gpu_world()
    world.fill()
    world.queues["batch"] = Queue(name="batch", max_seconds=1800)
    assert world.diagnose(world.submit(time_limit_seconds=7200))[0] == "full"
    assert (
        "it asks for 2 h, and batch allows 30 min"
        in world.diagnose(world.submit(reason="bad_resreq", time_limit_seconds=7200))[1]
    )


def test_a_stall_and_its_nodes_name_each_other():
    world = gpu_world()
    world.fill("gpu01", "gpu02")
    world.drain(*(f"gpu0{index}" for index in range(3, 9)), reason="Xid 79")
    world.submit({"gpu": 4}, waited=190)
    health, stall = world.run(2)
    assert (stall.severity, stall.summary) == (
        "warning",
        "1 job in batch has waited 3 h 10 min, waiting for gpu[03-08]",
    )
    assert (
        stall.details[0] == 'Cause: 6 of the 8 nodes that could take it are drained: gpu[03-08] "Xid 79". '
        "The 2 that are up have no room for it."
    )
    assert "Cost: batch loses 192 CPUs, 24 GPUs, 1,536 GiB of memory" in health.details
    assert "Their return would start 1 of the 1 stalled job in batch." in health.details


def test_one_node_out_of_many_is_not_why_a_queue_is_full():
    world = gpu_world(40)
    world.fill(*list(world.nodes)[1:])
    world.drain("gpu01")
    assert world.diagnose(world.submit({"gpu": 1}))[:2] == (
        "full",
        "The queue is full: 0 of 156 GPUs free, and it needs 1. Out of service: gpu01.",
    )
    assert world.diagnose(world.submit({"gpu": 1}, needs={"required_nodes": "gpu01"}))[0] == "nodes_unhealthy"
    assert world.diagnose(world.submit({"gpu": 40}, needs={"nodes": 40}))[0] == "nodes_unhealthy"


def test_a_failed_node_that_could_not_have_taken_it_is_not_blamed():
    world = gpu_world(2)
    world.fill()
    world.add_node("cpu1", cpu=32)
    world.drain("cpu1")
    assert world.diagnose(world.submit({"gpu": 1}))[0] == "full"


@pytest.mark.parametrize(("busy", "cause"), [(True, "full"), (False, "cannot_tell")])
def test_nodes_that_are_up_are_not_blamed(busy, cause):
    """Slurm can say ReqNodeNotAvail while every node is up."""
    world = gpu_world()
    if busy:
        world.fill()
    job = world.submit(reason=Reason("host_unavail", "ReqNodeNotAvail"), waited=90)
    assert world.diagnose(job)[0] == cause
    assert brief(world.run(30)) == [("pend_stall", "opened", "info")]


def test_free_but_in_pieces():
    world = gpu_world(4)
    for name in world.nodes:
        world.start(name, {"gpu": 1, "cpu": 1})
    why = "Enough is free, but in pieces: 12 GPUs free, at most 3 on a node, and it needs 4."
    assert world.diagnose(world.submit({"gpu": 4, "cpu": 4}))[:2] == ("fragmented", why)


@pytest.mark.parametrize(
    ("reason", "cause"), [("limit_global", "quota"), ("license", "license"), ("bad_resreq", "bad_request")]
)
def test_what_cannot_be_checked_is_put_as_the_schedulers_word(reason, cause):
    world = World()
    found, why, _ = world.diagnose(world.submit(reason=reason))
    assert (found, why.startswith("The scheduler says that it waits because")) == (cause, True)


def test_a_closed_queue_is_seen_whatever_the_reason_says():
    world = World()
    world.queues["batch"] = Queue(name="batch", state="closed")
    world.submit(reason="priority", waited=90)
    _, notice = world.run()
    assert (notice.severity, notice.details[0]) == ("warning", "Cause: batch is closed.")


def test_a_closed_queue_is_not_the_cause_if_the_job_has_an_open_one():
    world = World()
    world.fill()
    world.queues["old"] = Queue(name="old", state="closed")
    assert world.diagnose(world.submit(reason="queue_closed", other_queues=("old",)))[0] == "full"


def test_work_that_stands_still_beside_free_nodes_is_critical():
    world = World()
    world.submit(reason=None)
    (notice,) = world.run(62)
    assert (notice.at, notice.severity) == (minute(60), "critical")
    assert "It fits now on n[1-8], and is not being started." in text(notice)


@pytest.mark.parametrize(
    ("extras", "unchecked"), [({"reservations": None}, "reservations"), ({"unseen_rules": ("topology",)}, "topology")]
)
def test_it_is_never_critical_if_something_could_not_be_checked(extras, unchecked):
    world = World()
    world.extras = extras
    world.submit(waited=90)
    (notice,) = world.run(30)
    assert notice.severity == "warning"
    assert f"Not considered: {unchecked}." in text(notice)


@pytest.mark.parametrize("flagged", [True, False])
def test_nodes_kept_for_a_larger_job_are_no_fault(flagged):
    world = World()
    world.fill("n1", "n2")
    world.set(*list(world.nodes)[2:], planned=flagged)
    world.submit({"cpu": 128}, needs={"nodes": 8}, priority=9, waited=100)
    small = world.submit(reason="priority", waited=90)
    assert world.diagnose(small)[0] == "backfill"
    assert brief(world.run(60)) == [("pend_stall", "opened", "info")]


def test_a_larger_job_that_is_behind_keeps_nothing():
    world = World()
    world.fill("n1")
    world.submit({"cpu": 128}, needs={"nodes": 8}, priority=1)
    assert world.diagnose(world.submit(reason="priority", priority=9))[::2] == ("not_started", True)


def test_a_reservation_is_no_fault_however_long():
    world = World()
    world.reserve("n[1-8]", 600, 9000)
    assert world.diagnose(world.submit(time_limit_seconds=60))[0] == "not_started"
    world.jobs.clear()
    assert (
        "Reservation booked takes n[1-8] from 16:00 UTC"
        in world.diagnose(world.submit(waited=90, time_limit_seconds=86400))[1]
    )
    assert brief(world.run(3000, every=30)) == [("pend_stall", "opened", "info")]


def test_a_poll_between_a_repair_and_the_next_dispatch_pages_nobody():
    world = World(toml="[detect.worker_health]\nenabled = false")
    world.fill(*list(world.nodes)[1:])
    world.drain("n1")
    job = world.submit(waited=90)
    assert brief(world.run(40)) == [("pend_stall", "opened", "warning")]
    world.repair("n1")
    assert world.run(2) == []
    del world.jobs[job]
    assert brief(world.run(20)) == [("pend_stall", "resolved", "warning")]


@pytest.mark.parametrize(
    ("request_", "lack"),
    [({}, "nothing that it asks for"), ({"fpga": 1}, "nothing that it asks for"), ({"cpu": 1, "fpga": 1}, "fpga")],
)
def test_cannot_tell_is_said(request_, lack):
    world = World()
    job = world.submit(request_)
    cause, why, _ = world.diagnose(job)
    doubts = world.analysis().diagnose(world.jobs[job]).not_considered
    assert (cause, lack in " ".join((why, *doubts))) == ("cannot_tell", True)


def test_a_maintenance_day_gives_no_warning():
    world = World()
    world.reserve("n[1-8]", 600, 2400, maintenance=True)
    for reason in (Reason("reservation", "Reserved for maintenance", maintenance=True), "priority", "no_resource"):
        world.submit({"cpu": 16}, reason=reason, time_limit_seconds=86400)
    world.fill("n1", "n2", "n3")
    world.run(600, every=10)
    world.jobs = {key: job for key, job in world.jobs.items() if job.state == "pending"}
    world.set(*world.nodes, state="maintenance")
    world.queues["batch"] = Queue(name="batch", state="closed")
    world.run(1800, every=10)
    assert world.notices == []
    world.repair(*world.nodes)
    world.queues["batch"] = Queue(name="batch")
    world.run(1)
    world.fill()
    world.run(120)
    assert {notice.severity for notice in world.notices} == {"info"}


def test_a_rolling_reboot_gives_no_notice():
    world = World()
    for name in world.nodes:
        for state in ("maintenance", "starting", "up"):
            world.set(name, state=state)
            assert world.run(10) == []
