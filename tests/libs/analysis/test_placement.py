"""Whether nodes have room for a request."""

import pytest

from schedwatch.model.observation import Needs
from tests.support.world import World

FITS, NEVER, PIECES, FULL, UNSURE = "not_started", "never_fits", "fragmented", "full", "cannot_tell"
CPU = {"cpu": 8, "memory": 16}
GPU = {"cpu": 8, "memory": 16, "gpu": 4}
THREADS = dict(CPU, cpus_per_core=2)
SOCKETS = dict(GPU, cpus_per_socket=4)
CORES = {"policy": {"unit": "core"}}
NO_MEMORY = {"policy": {"counts_memory": False}}
CAP = {"queue": {"max_cpus_per_node": 5}}


def busy(node=CPU, **used):
    return dict(node, used=used)


def spread(**asked):
    return dict(may_spread=True, **asked)


@pytest.mark.parametrize(
    ("nodes", "site", "asked", "resource", "most", "beyond"),
    [
        ([CPU], {}, {}, "cpu", 8, NEVER),
        ([busy(cpu=7)], {}, {}, "cpu", 1, FULL),
        ([busy(cpu=3)] * 2, {}, {}, "cpu", 5, PIECES),
        ([dict(CPU, overhead={"cpu": 2})], {}, {}, "cpu", 6, NEVER),
        ([dict(CPU, foreign={"cpu": 2})], {}, {}, "cpu", 6, FULL),
        ([dict(GPU, blocked={"gpu": 1}), CPU], {}, {}, "gpu", 3, FULL),
        ([dict(GPU, uncertain={"gpu": 1}), CPU], {}, {}, "gpu", 3, UNSURE),
        ([busy(memory=10)], {}, {"cpu": 1}, "memory", 6, FULL),
        ([dict(busy(memory=10), overhead={"memory": 2}, uncertain={"memory": 2})], NO_MEMORY, {}, "memory", 16, NEVER),
        # Where the split is not known, only an even one is sure.
        ([busy(cpu=5), CPU], {}, {"nodes": 2}, "cpu", 6, UNSURE),
        ([busy(cpu=5), CPU], {}, {"nodes": 2, "reason": "no_resource"}, "cpu", 6, PIECES),
        ([CPU] * 2, {}, spread(), "cpu", 8, UNSURE),
        ([CPU] * 3, {}, {"nodes": 2}, "cpu", 16, NEVER),
        ([busy(memory=4)] * 2, {}, {"nodes": 2, "cpu": 2, "memory_per": "node"}, "memory", 24, FULL),
        ([busy(memory=4), CPU], {}, {"nodes": 2, "cpu": 2, "ranks": 2, "memory_per": "node"}, "memory", 24, PIECES),
        ([busy(cpu=5), CPU, {"cpu": 2}], {}, spread(ranks=13), "cpu", 13, FULL),
        ([busy(GPU, gpu=1), GPU], {}, {"nodes": 2, "cpu": 2, "ranks": 2}, "gpu", 7, FULL),
        ([GPU] * 3, {}, spread(cpu=2, ranks=2), "gpu", 8, NEVER),
        ([GPU] * 3, {}, spread(cpu=1, ranks=1, max_nodes=2), "gpu", 8, NEVER),
        # A GPU is of use only with its CPUs and its memory.
        ([busy(GPU, cpu=3)], {}, {"cpu": 1, "cpus_per_gpu": 2}, "gpu", 2, FULL),
        ([busy(GPU, cpu=3)] * 2, {}, {"cpu": 2, "ranks": 2, "nodes": 2, "cpus_per_gpu": 2}, "gpu", 4, PIECES),
        ([busy(GPU, memory=5)] * 2, {}, {"cpu": 2, "ranks": 2, "nodes": 2, "memory_per_gpu": 4}, "gpu", 4, PIECES),
        ([GPU], {}, {"cpu": 1, "memory_per_gpu": 5}, "gpu", 3, NEVER),
        ([GPU], NO_MEMORY, {"cpu": 1, "memory_per_gpu": 5}, "gpu", 4, NEVER),
        ([SOCKETS], {}, {"cpu": 1, "one_socket": True}, "gpu", 2, UNSURE),
        ([SOCKETS], {}, {"one_socket": True}, "cpu", 4, UNSURE),
        ([GPU], {}, {"one_socket": True}, "cpu", 8, NEVER),
        ([busy(dict(SOCKETS, cpus_per_core=2), cpu=2)], CORES, {"one_socket": True}, "cpu", 2, UNSURE),
        ([THREADS], CORES, {"ranks": 1, "one_cpu_per_core": True}, "cpu", 4, NEVER),
        ([CPU], CAP, {"ranks": 1}, "cpu", 5, NEVER),
        ([busy(cpu=2)], CAP, {"ranks": 1}, "cpu", 3, FULL),
        ([THREADS], CAP | CORES, {}, "cpu", 4, UNSURE),
        ([THREADS], CAP, {}, "cpu", 4, UNSURE),
        ([SOCKETS], dict(CAP, policy={"unit": "socket"}), {}, "cpu", 4, UNSURE),
    ],
)
def test_the_most_that_fits(nodes, site, asked, resource, most, beyond):
    world = World.of(*nodes, **site)
    assert [world.why(**asked, **{resource: amount}).cause for amount in (most, most + 1)] == [FITS, beyond]


@pytest.mark.parametrize(
    ("nodes", "site", "asked", "cause"),
    [
        ([busy(cpu=7.5)], {}, {"cpu": 0.5}, FITS),
        ([busy(cpu=7.5)], {}, {"cpu": 0.6}, FULL),
        ([busy(cpu=7.5)] * 2, {}, {"cpu": 0.9, "nodes": 2}, FITS),
        ([busy(cpu=7.5)] * 2, {}, spread(cpu=1, ranks=2), FITS),
        ([busy(cpu=7.5)] * 2, {}, spread(cpu=1.2, ranks=2), FULL),
        ([busy(cpu=7.7)], {}, {"cpu": 0.3, "ranks": 3}, FITS),
        ([busy(cpu=7.7)], {}, {"cpu": 0.3}, FITS),
        ([busy(cpu=5.5)], {}, {"cpu": 2.5, "ranks": 2}, FITS),
        ([CPU], {}, {"cpu": 8, "nodes": 0}, FITS),
        ([CPU], {}, {"cpu": 7, "ranks": 2}, UNSURE),
        ([CPU], {}, {"cpu": 9, "ranks": 5}, NEVER),
        ([CPU], {}, {"cpu": 1, "same_features": True}, FITS),
        ([GPU], {}, {"cpu": 1, "ranks": 1, "gpu": 1, "per_rank": {"gpu": 0}}, FITS),
        ([GPU] * 3, {}, {"ranks": 3, "nodes": 2, "gpu": 2}, FITS),
        ([CPU], {}, {"cpu": 1, "gpu": 0}, FITS),
        ([CPU], {}, {"cpu": 1, "gpu": 1}, NEVER),
        ([CPU], {}, {"cpu": 1, "fpga": 1}, UNSURE),
        ([CPU], {"nodes_complete": True}, {"cpu": 1, "fpga": 1}, NEVER),
        # Ranks cannot span nodes.
        ([busy(cpu=3)] * 2, {}, spread(cpu=8, ranks=4), FITS),
        ([busy(cpu=3)] * 2, {}, spread(cpu=10, ranks=5), UNSURE),
        ([busy(cpu=3)] * 2, {}, spread(cpu=10, ranks=5, reason="no_resource"), PIECES),
        ([CPU] * 3, {}, spread(cpu=17, ranks=17), FITS),
        ([CPU] * 3, {}, spread(cpu=17, ranks=17, max_nodes=2), NEVER),
        ([CPU] * 3, {"queue": {"max_nodes": 2}}, spread(cpu=17, ranks=17), NEVER),
        ([CPU] * 3, {"queue": {"max_nodes": 2}}, spread(cpu=16, ranks=16), FITS),
        ([CPU] * 3, {"policy": {"shuns_spreading": True}}, spread(cpu=9, ranks=9), UNSURE),
        ([CPU] * 3, {}, {"cpu": 17, "ranks": 17, "max_nodes": 2, "unread": ("max_nodes",)}, UNSURE),
        ([busy(cpu=5), CPU], {}, {"cpu": 11, "ranks": 11, "nodes": 2}, FITS),
        ([busy(cpu=5), CPU], {}, {"cpu": 8, "ranks": 8, "nodes": 2, "ranks_per_node": 4}, PIECES),
        ([busy(cpu=4), CPU], {}, {"cpu": 8, "ranks": 8, "nodes": 2, "ranks_per_node": 4}, FITS),
        ([CPU] * 2, {}, spread(cpu=6, ranks=6, ranks_per_node=2), NEVER),
        ([CPU] * 3, {}, spread(cpu=6, ranks=6, ranks_per_node=2), FITS),
        ([busy(cpu=5), CPU], {}, {"cpu": 8, "ranks": 8, "nodes": 2, "per_node": {"cpu": 4}}, PIECES),
        ([busy(cpu=5), CPU], {}, {"cpu": 2, "nodes": 2, "per_node": {"cpu": 4}}, PIECES),
        ([CPU], {}, {"cpu": 1, "per_node": {"cpu": 9}}, NEVER),
        ([busy(GPU, gpu=1), GPU], {}, {"cpu": 2, "ranks": 2, "gpu": 8, "per_rank": {"gpu": 4}, "nodes": 2}, FULL),
        ([busy(GPU, gpu=1)] * 2, {}, spread(cpu=3, ranks=3, gpu=6, per_rank={"gpu": 2}), PIECES),
        ([busy(GPU, gpu=1), GPU], {}, spread(cpu=3, ranks=3, gpu=6, per_rank={"gpu": 2}), FITS),
        ([GPU, CPU], {}, {"cpu": 2, "ranks": 2, "gpu": 2, "nodes": 2}, NEVER),
        ([GPU, dict(GPU, gpu=1)], {}, {"cpu": 2, "ranks": 2, "gpu": 5, "nodes": 2}, FITS),
        ([GPU] * 2, {}, spread(cpu=9, ranks=9, gpu=1), UNSURE),
        ([GPU] * 2, {}, spread(cpu=9, ranks=9, gpu=2), FITS),
        ([GPU], {}, {"cpu": 4, "ranks": 2, "gpu": 2, "cpus_per_gpu": 2}, FITS),
        ([GPU], {}, {"cpu": 4, "ranks": 2, "gpu": 1, "cpus_per_gpu": 3}, UNSURE),
        # One node is best for its CPUs, and another for its GPUs.
        ([{"cpu": 8, "gpu": 1}, {"cpu": 1, "gpu": 4}] * 2, {}, {"cpu": 16, "ranks": 16, "gpu": 8, "nodes": 2}, UNSURE),
        ([{"cpu": 8, "gpu": 1}, {"cpu": 1, "gpu": 4}] * 2, {}, {"cpu": 16, "ranks": 16, "gpu": 2, "nodes": 2}, FITS),
        ([{"cpu": 8, "gpu": 1}, {"cpu": 1, "gpu": 4}] * 2, {}, {"cpu": 16, "ranks": 16, "gpu": 9, "nodes": 2}, NEVER),
        # A CPU is of use only with its memory.
        ([busy(memory=9)] * 2, {}, spread(cpu=6, ranks=6, memory=12, memory_per="cpu"), FITS),
        ([busy(memory=9)] * 2, {}, spread(cpu=7, ranks=7, memory=14, memory_per="cpu"), PIECES),
        ([busy(THREADS, memory=9)] * 2, CORES, spread(cpu=4, ranks=4, memory=8, memory_per="cpu"), FITS),
        ([busy(THREADS, memory=9)] * 2, CORES, spread(cpu=5, ranks=5, memory=10, memory_per="cpu"), PIECES),
        ([THREADS], CORES, {"cpu": 3, "ranks": 3, "memory": 15, "memory_per": "cpu", "one_cpu_per_core": True}, FITS),
        ([CPU], NO_MEMORY, {"cpu": 4, "memory": 64, "memory_per": "cpu"}, FITS),
        ([CPU], {}, {"cpu": 1, "memory": 2, "memory_per": "cpu", "exclusive": True}, FITS),
        ([CPU], {}, {"cpu": 1, "ranks": 1, "memory": 3, "memory_per": "cpu", "exclusive": True}, NEVER),
        ([CPU], {}, {"cpu": 1, "memory": 3, "memory_per": "node", "exclusive": True}, FITS),
        (
            [CPU],
            {},
            {"cpu": 1, "memory": 3, "memory_per": "node", "exclusive": True, "unread": ("memory_per",)},
            UNSURE,
        ),
        ([CPU], {}, {"cpu": 1, "memory": 17, "unread": ("memory",)}, UNSURE),
        ([busy(memory=1)], {}, {"cpu": 1, "all_memory": True, "unread": ("memory",)}, UNSURE),
        ([THREADS], CORES, {"cpu": 4, "ranks": 4, "rank_per_core": True}, FITS),
        ([THREADS], CORES, {"cpu": 5, "ranks": 5, "rank_per_core": True}, NEVER),
        ([THREADS], CORES, {"cpu": 8, "ranks": 4, "rank_per_core": True}, FITS),
        ([dict(THREADS, cpu=10)], CORES, {"cpu": 9, "ranks": 3, "rank_per_core": True}, NEVER),
        ([THREADS], CORES, {"cpu": 4, "ranks": 4, "rank_per_core": True, "one_cpu_per_core": True}, FITS),
        ([busy(memory=1)], {}, {"cpu": 1, "nodes": 0, "memory": 16, "memory_per": "node"}, FULL),
        ([GPU], {}, {"cpu": 9, "gpu": 1, "cpus_per_gpu": 2}, NEVER),
        ([GPU], {}, {"cpu": 1, "cpus_per_gpu": 9}, FITS),
        ([GPU], {}, {"cpu": 1, "memory_per_gpu": 17}, FITS),
        ([GPU], {}, {"gpu": 1, "cpus_per_gpu": 2}, FITS),
        ([GPU] * 2, {}, {"cpu": 8, "ranks": 8, "nodes": 2, "gpu": 4, "cpus_per_gpu": 2}, FITS),
        ([busy(GPU, cpu=8)], {}, {"gpu": 1, "ranks": 1}, FITS),
        ([busy(cpu=7.5)] * 2, {}, {"cpu": 1, "nodes": 2}, UNSURE),
        # Whole nodes.
        ([busy(cpu=1)], {}, {"cpu": 1, "exclusive": True, "all_memory": True}, PIECES),
        ([busy(cpu=1)], {}, {"cpu": 1, "exclusive": True, "user_exclusive": True, "user": "bob"}, PIECES),
        ([busy(cpu=1)], {}, {"cpu": 1, "exclusive": True}, PIECES),
        ([dict(CPU, foreign={"cpu": 1})], {}, {"cpu": 1, "exclusive": True}, PIECES),
        ([busy(cpu=1)], {"queue": {"exclusive": True}}, {"cpu": 1}, PIECES),
        ([busy(cpu=1)], {}, {"cpu": 1, "unread": ("exclusive",)}, UNSURE),
        ([busy(memory=1)], {}, {"cpu": 1, "all_memory": True}, PIECES),
        ([busy(cpu=1)], {}, {"cpu": 1, "all_memory": True}, FITS),
        ([CPU], CAP, {"cpu": 1, "exclusive": True}, NEVER),
        ([{"cpu": 5}], CAP, {"cpu": 1, "exclusive": True}, FITS),
        ([CPU], CAP, {"cpu": 1, "ranks": 1, "per_node": {"cpu": 6}}, UNSURE),
        # Named nodes, and features.
        ([dict(CPU, features=("a",), used={"cpu": 8}), CPU], {}, {"cpu": 1, "features": (("a",),)}, FULL),
        ([dict(CPU, features=("a",), uncertain={"cpu": 8}), CPU], {}, {"cpu": 1, "features": (("a",),)}, UNSURE),
        ([dict(CPU, features=("a",))], {}, {"cpu": 1, "features": (("a",),), "excluded_nodes": "n1"}, NEVER),
        ([CPU], {}, {"cpu": 1, "allowed_nodes": "n1", "excluded_nodes": "n1"}, NEVER),
        ([busy(cpu=8), CPU], {}, {"cpu": 1, "required_nodes": "n1"}, FULL),
        ([busy(cpu=8), CPU], {}, {"cpu": 1, "allowed_nodes": "n1"}, FULL),
        ([busy(cpu=8), CPU], {}, {"cpu": 1, "allowed_nodes": "n[2-99]"}, FITS),
        ([busy(cpu=8), CPU], {}, {"cpu": 1, "excluded_nodes": "n2"}, FULL),
        ([busy(cpu=8), CPU, CPU], {}, {"cpu": 2, "nodes": 2, "required_nodes": "n1"}, PIECES),
        ([busy(cpu=6), CPU, CPU], {}, {"cpu": 10, "ranks": 10, "nodes": 2, "required_nodes": "n1"}, FITS),
        ([busy(cpu=6), CPU, CPU], {}, {"cpu": 11, "ranks": 11, "nodes": 2, "required_nodes": "n1"}, PIECES),
        ([CPU] * 2, {}, {"cpu": 16, "required_nodes": "n[1-2]"}, FITS),
        ([CPU] * 2, {}, spread(cpu=16, ranks=16, required_nodes="n1"), FITS),
        ([busy(cpu=8), CPU], {}, spread(cpu=1, ranks=1, required_nodes="n1"), FULL),
        ([GPU] * 2, {}, spread(cpu=1, ranks=1, gpu=8, max_nodes=2, required_nodes="n1"), FITS),
        ([dict(CPU, features=("a",))], {}, {"cpu": 1, "features": (("a", "b"),)}, NEVER),
        ([dict(CPU, features=(f,)) for f in "ab"], {}, {"cpu": 2, "nodes": 2, "features": (("a",), ("b",))}, FITS),
        (
            [dict(CPU, features=(f,)) for f in "ab"],
            {},
            {"cpu": 2, "nodes": 2, "features": (("a",), ("b",)), "same_features": True},
            NEVER,
        ),
        ([dict(CPU, features=("b",))], {}, {"cpu": 1, "features": (("a",), ("b",)), "same_features": True}, FITS),
    ],
)
def test_a_request_on_nodes(nodes, site, asked, cause):
    assert World.of(*nodes, **site).why(**asked).cause == cause


@pytest.mark.parametrize(
    ("tenant", "asked", "cause"),
    [
        ({"user_exclusive": True}, {}, FULL),
        ({"user_exclusive": True}, {"user": "bob"}, FITS),
        ({}, {"user_exclusive": True}, PIECES),
        ({}, {"user_exclusive": True, "user": "bob"}, FITS),
        ({"exclusive_label": "x"}, {}, FULL),
        ({"exclusive_label": "x"}, {"exclusive_label": "x"}, FITS),
        ({"exclusive_label": "x"}, {"exclusive_label": "y"}, FULL),
        ({}, {"exclusive_label": "x"}, PIECES),
    ],
)
def test_who_shares_a_node(tenant, asked, cause):
    world = World.of(CPU)
    assert world.why(cpu=1, **asked).cause == FITS
    world.start("n1", user="bob", needs=Needs(**tenant))
    assert world.why(cpu=1, **asked).cause == cause


@pytest.mark.parametrize(
    ("ours", "needs", "theirs", "sure", "possible"),
    [
        ({"cpu": 2}, {}, {"cpu": 4}, 6, 6),
        # The queue's job has 4 CPUs on two nodes, and the other job's share is not shown either.
        ({}, {}, {}, 3, 7),
        ({}, {"ranks": 2}, {}, 3, 6),
        ({}, {"ranks": 4, "ranks_per_node": 2}, {}, 3, 6),
        ({}, {}, None, 2, 2),
        (None, {}, {}, 2, 8),
    ],
)
def test_a_queues_cap_counts_its_own_jobs(ours, needs, theirs, sure, possible):
    world = World.of({"cpu": 32, "allocated": {"cpu": 6}}, queue={"max_cpus_per_node": 8})
    for queue, share, layout in (("batch", ours, needs), ("other", theirs, {})):
        if share is not None:
            placement = {"n1": share, "gone": {}}
            world.add(state="running", queue=queue, request={"cpu": 4}, needs=Needs(**layout), placement=placement)
    causes = [world.why(cpu=cpu, ranks=1).cause for cpu in range(1, 9)]
    assert causes == [FITS] * sure + [UNSURE] * (possible - sure) + [FULL] * (8 - possible)


@pytest.mark.parametrize(("held", "cause"), [(2, UNSURE), (4, FULL)])
def test_a_jobs_least_cpus_may_pass_a_cap_that_is_not_used_up(held, cause):
    world = World.of({"cpu": 16, "allocated": {"cpu": held}}, queue={"max_cpus_per_node": 4})
    world.add(state="running", request={"cpu": held}, placement={"n1": {"cpu": held}})
    assert world.why(cpu=4, ranks=1, per_node={"cpu": 4}).cause == cause


def test_jobs_that_differ_in_size_alone_each_get_their_own_verdict():
    world = World.of(*[busy(cpu=5, memory=10)] * 2, policy={"backfills": True})
    sizes = {(cpu, memory): world.ask(cpu=cpu, memory=memory) for cpu in (1, 3, 4, 7, 9) for memory in (6, 1, 7, 17)}
    found = world.analysis().causes(list(sizes.values()))
    for (cpu, memory), job in sizes.items():
        expected = NEVER if cpu > 8 or memory > 16 else FULL if cpu > 6 else PIECES if cpu > 3 or memory > 6 else FITS
        assert found[job.id].cause == expected
