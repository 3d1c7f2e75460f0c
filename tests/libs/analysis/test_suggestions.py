"""What would let a job start now."""

import pytest

from schedwatch.analysis.explain.diagnosis import describe_suggestion
from schedwatch.model.diagnosis import Suggestion
from schedwatch.model.observation import Dependency, Queue
from tests.support.world import GIB, World, minute

NODE = {"cpu": 8, "memory": 16 * GIB, "gpu": 4}


def busy(**used):
    return dict(NODE, used=used)


def suggested(world, **asked):
    job, analysis = world.ask(**asked), world.analysis()
    return [describe_suggestion(each) for each in analysis.suggest(job, analysis.diagnose(job))]


@pytest.mark.parametrize(
    ("nodes", "asked", "changes"),
    [
        ([NODE], {"cpu": 8}, []),
        (
            [busy(memory=10 * GIB)],
            {"cpu": 4, "ranks": 4, "gpu": 4, "per_rank": {"gpu": 1}, "memory": 8 * GIB, "memory_per": "gpu"},
            ["at most 3 CPUs (3 tasks)", "at most 1.5 GiB of memory for each GPU"],
        ),
        (
            [busy(cpu=7)] * 2,
            {"cpu": 4, "ranks": 2, "nodes": 2, "ranks_per_node": 1},
            ["at most 2 CPUs (1 for each task)"],
        ),
        ([busy(gpu=3)], {"gpu": 2}, ["at most 1 GPU"]),
        ([busy(cpu=3)], {"cpu": 8, "reason": "host_unavail"}, ["at most 5 CPUs"]),
        ([busy(cpu=3)], {"cpu": 8, "ranks": 8, "per_node": {"cpu": 2}}, []),
        ([busy(cpu=3)], {"cpu": 8, "ranks": 8, "ranks_per_node": 8, "per_node": {"cpu": 2}}, []),
        ([busy(cpu=8)], {"cpu": 8}, []),
        ([busy(cpu=7)], {"cpu": 2}, ["at most 1 CPU"]),
        ([busy(cpu=3)], {"cpu": 8, "tasks": 9, "planned_at": minute(5)}, ["at most 5 CPUs"]),
        ([busy(cpu=3)], {"cpu": 8, "reason": "limit_global"}, []),
        ([busy(cpu=3)], {"cpu": 8, "dependencies": (Dependency(job="r1"),)}, []),
        ([busy(cpu=3)], {"cpu": 8, "per_node": {"cpu": 2}}, []),
        ([busy(cpu=3)], {"cpu": 8, "gpu": 4, "cpus_per_gpu": 2}, []),
        ([busy(cpu=3)] * 2, {"cpu": 16, "nodes": 2}, []),
        ([busy(cpu=3)], {"cpu": 8, "ranks": 2}, ["at most 4 CPUs (2 for each task)", "at most 4 CPUs (1 task)"]),
        ([NODE], {"cpu": 9, "ranks": 9, "max_nodes": 9}, ["at most 8 CPUs (8 tasks)"]),
        ([NODE], {"cpu": 9, "ranks": 9}, ["at most 8 CPUs (8 tasks)"]),
        ([NODE], {"cpu": 9, "ranks": 9, "max_nodes": 2}, []),
        ([NODE], {"cpu": 10, "ranks": 2, "gpu": 1}, []),
        ([NODE], {"cpu": 9, "ranks": 1, "gpu": 1}, ["at most 8 CPUs"]),
        ([busy(cpu=5)], {"cpu": 8, "ranks": 8, "max_nodes": 2}, ["at most 3 CPUs (3 tasks)"]),
        ([busy(cpu=6)], {"cpu": 8, "ranks": 8, "max_nodes": 2}, []),
        (
            [busy(cpu=7)] * 2,
            {"cpu": 8, "ranks": 8, "nodes": 2, "ranks_per_node": 4},
            ["at most 2 CPUs (1 task on each node)"],
        ),
        (
            [busy(cpu=5), NODE, NODE],
            {"cpu": 12, "ranks": 12, "nodes": 3, "ranks_per_node": 4},
            ["at most 9 CPUs (3 tasks on each node)", "at most 2 nodes"],
        ),
        (
            [busy(cpu=8), NODE],
            {"cpu": 16, "ranks": 2, "nodes": 2, "gpu": 8, "per_node": {"gpu": 4}},
            ["at most 1 node"],
        ),
        ([NODE, busy(cpu=8)], {"cpu": 2, "ranks": 2, "nodes": 2, "required_nodes": "n1"}, []),
        ([busy(gpu=3)], {"cpu": 1, "gpu": 2}, ["at most 1 GPU"]),
        ([busy(gpu=3)], {"cpu": 1, "gpu": 2, "one_socket": True}, []),
        (
            [busy(gpu=3)] * 2,
            {"cpu": 2, "ranks": 2, "nodes": 2, "gpu": 8, "per_node": {"gpu": 4}},
            ["at most 1 GPU on each node"],
        ),
        ([busy(gpu=2)] * 2, {"cpu": 2, "ranks": 2, "nodes": 2, "gpu": 8}, ["at most 4 GPUs"]),
        ([busy(gpu=1)], {"cpu": 4, "ranks": 4, "gpu": 4, "per_rank": {"gpu": 1}}, ["at most 3 CPUs (3 tasks)"]),
        ([{**busy(gpu=1), "gpu:a": 3}], {"cpu": 1, "gpu": 4, "gpu:a": 4}, ["at most 3 GPUs"]),
        ([busy(memory=13.4 * GIB)], {"cpu": 1, "memory": 4 * GIB}, ["at most 2.5 GiB of memory"]),
        ([busy(memory=15.6 * GIB)], {"cpu": 1, "memory": GIB // 2}, ["at most 384 MiB of memory"]),
        ([busy(memory=15.8 * GIB)], {"cpu": 1, "memory": GIB}, ["at most 128 MiB of memory"]),
        ([busy(memory=13 * GIB)], {"cpu": 1, "memory": 4 * GIB, "unread": ("memory_per",)}, []),
        ([busy(memory=13 * GIB)], {"cpu": 1, "memory": 4 * GIB, "unread": ("memory",), "reason": "no_resource"}, []),
        (
            [busy(memory=13 * GIB)] * 2,
            {"cpu": 2, "nodes": 2, "memory": 8 * GIB, "memory_per": "node"},
            ["at most 3 GiB of memory on each node"],
        ),
        (
            [busy(memory=10 * GIB)],
            {"cpu": 4, "memory": 8 * GIB, "memory_per": "cpu"},
            ["at most 3 CPUs", "at most 1.5 GiB of memory for each CPU"],
        ),
        (
            [busy(memory=10 * GIB)],
            {"cpu": 1, "gpu": 4, "memory": 8 * GIB, "memory_per": "gpu"},
            ["at most 3 GPUs", "at most 1.5 GiB of memory for each GPU"],
        ),
        ([busy(cpu=1)], {"cpu": 1, "exclusive": True}, ["shared nodes, in place of whole ones"]),
        ([busy(cpu=1)], {"cpu": 1, "exclusive": True, "all_memory": True}, []),
        ([busy(cpu=8)], {"cpu": 1, "exclusive": True}, []),
    ],
)
def test_a_smaller_request(nodes, asked, changes):
    assert suggested(World.of(*nodes), **asked) == changes


@pytest.mark.parametrize(
    ("most", "tenant", "offered"), [(2, 0, True), (1.9, 9, False), (None, 2, True), (None, 1.9, False), (0, 0, True)]
)
def test_fewer_cpus_are_no_help_if_its_memory_would_bring_them_back(most, tenant, offered):
    node = {"cpu": 8, "memory": 64 * GIB, "used": {"cpu": 4, "memory": 4 * tenant * GIB}}
    world = World.of(node, policy={"max_memory_per_cpu": most and most * GIB})
    assert suggested(world, cpu=8, memory=8 * GIB) == ["at most 4 CPUs"] * offered


@pytest.mark.parametrize(
    ("maintenance", "start", "asked", "limit"),
    [(False, 60, {}, "58 min"), (True, 3, {"time_limit_seconds": 180}, "1 min"), (False, 2, {}, "1 min")],
)
def test_a_time_limit_leaves_a_minute_to_submit_it(maintenance, start, asked, limit):
    world = World.of(NODE)
    world.reserve("n1", start, 600, maintenance)
    assert suggested(world, cpu=1, **asked) == [f"a time limit of at most {limit}"]
    assert suggested(world, cpu=1, min_seconds=7200) == []


def test_a_time_limit_that_its_queue_allows():
    world = World.of(NODE, queue={"max_seconds": 3600})
    assert suggested(world, cpu=1, time_limit_seconds=3660) == ["a time limit of at most 1 h"]


def test_a_job_that_is_submitted_again_is_behind_every_plan_but_its_own():
    world = World.of(NODE, busy(cpu=8), policy={"backfills": True})
    large = {"cpu": 2, "ranks": 2, "nodes": 2, "planned_at": minute(60), "planned_nodes": "n[1-2]"}
    assert suggested(world, **large) == ["at most 1 node"]
    assert suggested(world, cpu=1) == ["a time limit of at most 57 min"]
    assert suggested(world, **large, priority=9) == []


@pytest.mark.parametrize(
    ("node", "fields", "asked", "offered"),
    [
        ({"cpu": 8}, {}, {}, True),
        ({"cpu": 8, "used": {"cpu": 8}}, {}, {}, False),
        (NODE, {}, {}, False),
        (NODE, {}, {"gpu": 1}, True),
        ({"cpu": 8}, {"state": "draining"}, {}, False),
        ({"cpu": 8}, {"restricted": True}, {}, False),
        ({"cpu": 8}, {"max_cpus_per_node": 8}, {}, False),
        ({"cpu": 8}, {"allowed_qos": ("high",)}, {}, False),
    ],
)
def test_up_to_three_other_queues(node, fields, asked, offered):
    world = World.of(busy(cpu=8), dict(node, queues=tuple("abcd")))
    world.queues |= {name: Queue(name=name, **fields) for name in "abcd"}
    assert suggested(world, cpu=1, **asked) == [f"the queue {name}" for name in "abc" if offered]


@pytest.mark.parametrize(("seconds", "told"), [(86340, "23 h 59 min"), (86400 + 7140, "1 d 1 h")])
def test_a_long_time_is_never_rounded_up(seconds, told):
    assert describe_suggestion(Suggestion("seconds", seconds)) == f"a time limit of at most {told}"
