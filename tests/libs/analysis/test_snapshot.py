import random

import msgspec
import pytest

from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import Queue
from tests.support.world import GIB, World, minute


def queue(state, name):
    return next(found for found in state.queues if found.name == name)


def test_a_node_in_three_queues_counts_once():
    world = World(0)
    world.add_node("n1", ("batch", "short", "long"), cpu=32)
    world.start("n1", {"cpu": 8})
    state = world.state()
    usages = [state.resources["cpu"], *(each.resources["cpu"] for each in state.queues)]
    assert [(usage.allocated, usage.total) for usage in usages] == [(8, 32)] * 4


def test_a_job_in_two_queues_counts_once():
    world = World(0)
    world.add_node("n1", ("batch", "short"), cpu=4)
    world.fill()
    world.submit(other_queues=("short",), waited=90)
    state = world.state()
    assert (state.pending.jobs, state.pending.stalled, len(state.pending.most_starved)) == (1, 1, 1)
    assert [(each.pending, each.stalls[0].tasks) for each in state.queues] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("as_one_record", [True, False])
def test_an_array_counts_as_its_tasks_and_takes_one_place(as_one_record):
    world = World()
    world.fill()
    if as_one_record:
        world.submit(id="16[0-9]", array="16", tasks=10, waited=90)
    else:
        for index in range(10):
            world.submit(id=f"16[{index}]", array="16", waited=90)
    pending = world.state().pending
    assert (pending.jobs, pending.tasks, pending.stalled) == (1, 10, 10)
    assert [(job.id, job.tasks) for job in pending.most_starved] == [("16[0-9]", 10)]


def test_chosen_waits_are_listed_and_never_stall():
    """Nobody should be paged for a throttled array, or for a job that is held or waits for another."""
    world = World()
    world.submit(id="5_[5-1999%5]", array="5", tasks=1995, reason="throttled", waited=5000)
    for reason in ("held", "dependency", "deferred", "limit_user"):
        world.submit(reason=reason, waited=5000)
    assert world.state().pending.by_reason == {
        "throttled": 1995,
        "held": 1,
        "dependency": 1,
        "deferred": 1,
        "limit_user": 1,
    }
    assert world.run(3000, every=60) == []


def test_a_wait_runs_from_eligibility():
    world = World()
    world.fill()
    world.submit(waited=600, eligible_at=minute(-30))
    late = world.submit(waited=600, eligible_at=minute(-90))
    assert [(job.id, job.waited_seconds) for job in world.state().pending.most_starved] == [(late, 5400)]


def test_counts_and_hash_cover_every_job_not_only_the_top():
    world = World()
    world.fill()
    ids = [world.submit(waited=500 - index) for index in range(50)]
    before = world.state()
    del world.jobs[ids[-1]]
    after = world.state()
    assert (before.pending.stalled, len(before.pending.most_starved)) == (50, 10)
    assert before.pending.most_starved == after.pending.most_starved
    assert before.queues[0].stall_hash != after.queues[0].stall_hash


@pytest.mark.parametrize(
    ("used", "bucket"), [(0, 0), (100, 0), (109, 0), (110, 1), (209, 1), (909, 8), (910, 9), (1300, 9)]
)
def test_bucket_edges(used, bucket):
    world = World(1, cpu=1000)
    world.set("n1", allocated={"cpu": used})
    assert world.state().queues[0].buckets["cpu"] == [int(index == bucket) for index in range(10)]


def test_an_expected_drain_reason_is_maintenance():
    world = World(toml='[detect.worker_health]\nexpected_reasons = ["^patch"]')
    world.drain("n1", reason="Patching")
    world.drain("n2", reason="needs a patch cable")
    assert world.state().nodes.by_state == {"up": 6, "maintenance": 1, "drained": 1}


def test_twenty_thousand_cloud_nodes_are_quiet_and_small():
    """Nodes that a cloud has powered off are no fault, and must not fill the snapshot."""
    world = World()
    for index in range(20_000):
        world.add_node(f"cloud{index}", state="powered_off", cpu=64)
    assert len(msgspec.json.encode(world.state())) < 2048
    assert world.run(3) == []


def test_the_largest_cluster_fits_32_kib():
    rng, world = random.Random(1), World(0)
    queues = [f"partition-{index}" for index in range(20)]
    for index in range(10_000):
        world.add_node(f"node{index:05}", (queues[index % 20],), cpu=64, memory=512 * GIB, gpu=4)
    broken = rng.sample(sorted(world.nodes), 100)
    for name in broken:
        world.drain(name, reason=f"NHC: {name} " + "x" * 500)
    for index, node in enumerate(world.nodes.values()):
        world.start(node.name, {"cpu": 60, "gpu": 4}, queue=queues[index % 20])
    for _ in range(90_000):
        request = {"cpu": rng.choice((1, 8, 64, 999)), "memory": rng.randrange(1, 9) * GIB, "gpu": rng.randrange(3)}
        reason = rng.choice(("no_resource", "priority", "limit_global", "license"))
        world.submit(
            request, reason, waited=rng.randrange(600), queue=rng.choice(queues), user=f"user{rng.randrange(500)}"
        )
    snapshot = build_snapshot(world.observation(), world.pipeline.rules_of("alpha").snapshot)
    assert len(msgspec.json.encode(snapshot)) <= 32 * 1024
    assert sorted(name for group in snapshot.state.nodes.unhealthy for name in expand(group.nodes)) == sorted(broken)


def overbooked(**policy):
    world = World(2, cpu=22)
    world.queues["batch"] = Queue(name="batch", **policy)
    for index in range(5):
        world.start("n1", {"cpu": 4}, id=f"16[{index}]", array="16")
    world.start("n1", {"cpu": 6}, id="17")
    return world


@pytest.mark.parametrize("reported", [{}, {"cpu": 22}])
def test_overcommit_names_the_jobs_even_if_the_node_reports_only_full(reported):
    world = overbooked()
    world.set("n1", allocated=reported)
    (notice,) = world.run(3)
    assert (notice.scenario, notice.at, notice.details[0]) == (
        "overcommit",
        minute(1),
        "n1: 26 of 22 CPUs, held by 16[0-4]*4, 17*6",
    )


@pytest.mark.parametrize("policy", [True, None])
def test_no_overcommit_where_the_site_allows_it_or_may(policy):
    """With OverSubscribe, a partition hands out more than its nodes have on purpose."""
    assert overbooked(oversubscribe=policy).run(5) == []


def test_an_overcommitted_node_that_goes_dark_is_not_cleared():
    world = overbooked()
    world.run(3)
    world.set("n1", state="starting")
    assert world.run(25) == []


def test_a_small_disagreement_between_jobs_and_nodes_is_no_finding():
    world = World()
    world.set("n1", allocated={"cpu": 2})
    assert world.run(5) == []
    world.set("n1", allocated={"cpu": 16})
    world.end(request={"cpu": 16}, state="completed")
    assert world.state().hidden_jobs is None


def test_a_job_that_asks_for_nothing_on_a_failed_node_is_stalled_and_would_not_start():
    world = World.of({"cpu": 8, "state": "down"})
    world.ask(cpu=0, waited=90, memory_per_gpu=1)
    (queue,) = world.state().queues
    assert ([stall.cause for stall in queue.stalls], queue.would_start) == (["nodes_unhealthy"], 0)
