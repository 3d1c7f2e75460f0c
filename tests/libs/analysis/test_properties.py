"""What holds for any cluster and any request, tried on random ones."""

from itertools import product
from random import Random

import pytest
from msgspec.structs import replace

from schedwatch.analysis.explain.diagnosis import advise, describe_cause, describe_holding, describe_suggestion
from schedwatch.model.observation import Needs, Queue
from schedwatch.model.words import Clock
from tests.support.world import GIB, START, World, minute

pytestmark = pytest.mark.filterwarnings("error")

STATES = ["up"] * 9 + ["down", "draining", "maintenance", "powered_off", "unknown"]
REASONS = ["priority"] * 4 + [None, "no_resource", "match_fail", "bad_resreq", "limit_global", "held", "host_unavail"]
NODES = {
    "cpus_per_core": [0, 2],
    "cpus_per_socket": [2, 4],
    "features": [("a",), ("a", "b")],
    "reserved": [True],
    "planned": [True],
}
NODES |= {name: [{"cpu": 1}, {"gpu": 1}, {"memory": GIB}] for name in ("overhead", "blocked", "uncertain", "foreign")}
QUEUES = {"state": ["closed", "draining", "unknown"], "max_seconds": [0, 3600], "max_nodes": [0, 2], "min_nodes": [2]}
QUEUES |= {"max_cpus_per_node": [0, 3], "exclusive": [True], "tier": [1]}
POLICIES = {"unit": ["core", "socket", None], "counts_memory": [False], "backfills": [True], "shuns_spreading": [True]}
NEEDS = {"nodes": [0, 2, 3], "may_spread": [True], "max_nodes": [0, 1, 3], "ranks": [1, 2, 5], "ranks_per_node": [1, 2]}
NEEDS |= {"cpus_per_gpu": [2], "memory_per_gpu": [GIB], "memory_per": ["node", "cpu", "gpu"], "min_seconds": [0, 60]}
NEEDS |= {"features": [(("a",),), (("a",), ("b",)), ((),), ()], "exclusive_label": ["x"], "reservation": ["booked"]}
NEEDS |= {"unread": [("max_nodes",), ("memory_per",), ("memory",), ("exclusive",)]}
NEEDS |= {name: [{"cpu": 2}, {"gpu": 1}, {"gpu": 0}, {"cpu": 0}, {"memory": GIB}] for name in ("per_node", "per_rank")}
NEEDS |= {f"{name}_nodes": ["n1", "n[2-3]", "n9"] for name in ("required", "allowed", "excluded")}
NEEDS |= {name: [True] for name in ("one_socket", "all_memory", "rank_per_core", "one_cpu_per_core", "exclusive")}
NEEDS |= {"user_exclusive": [True], "same_features": [True]}
AMOUNTS = {
    "cpu": [0, 0.5, 1, 2, 3, 4, 7, 8, 12],
    "memory": [0, GIB, 3 * GIB, 8 * GIB, 20 * GIB],
    "gpu": [0, 0.5, 1, 2, 5],
}
JOBS = {"priority": [1, 2], "time_limit_seconds": [0, 600, 7200], "user": ["bob"], "qos": ["high"], "waited": [3, 30]}
JOBS |= {"planned_at": [minute(-1), minute(30)], "planned_nodes": ["n1", "n[2-3]"]}
SEEDS = range(40)


def some(random, choices, chance):
    return {name: random.choice(values) for name, values in choices.items() if random.random() < chance}


def any_world(random):
    nodes = [
        {"cpu": random.choice([0, 4, 8, 8, 8]), "memory": 16 * GIB, "gpu": random.choice([0, 4])}
        | {"state": random.choice(STATES), "queues": random.choice([("batch",), ("other",), ("batch", "other")])}
        | some(random, NODES, 0.1)
        for _ in range(random.randrange(7))
    ]
    world = World.of(*nodes, policy=some(random, POLICIES, 0.4), nodes_complete=random.random() < 0.5)
    world.queues = {name: Queue(name=name, **some(random, QUEUES, 0.08)) for name in ("batch", "other")}
    for name in world.nodes:
        if random.random() < 0.5:
            needs = Needs(**some(random, NEEDS, 0.05))
            world.start(name, some(random, AMOUNTS, 0.7), user="bob", needs=needs, started_at=minute(-4))
    if random.random() < 0.3:
        world.reserve("n[1-2]", random.choice([-5, 60]), 600, maintenance=random.random() < 0.5)
    return world


@pytest.mark.parametrize("seed", SEEDS)
def test_any_job_has_one_verdict_alone_or_among_others_and_words_for_it(seed):
    random = Random(seed)
    world, jobs = any_world(random), []
    for _ in range(8):
        kind = some(random, NEEDS, random.choice([0.05, 0.15, 0.4])) | {"reason": random.choice(REASONS)}
        kind |= random.choice([{}, {}, {"queue": "other"}, {"other_queues": ("other",)}])
        sizes = {name: amounts for name, amounts in AMOUNTS.items() if random.random() < 0.7}
        jobs += [world.ask(**kind, **some(random, sizes, 1), **some(random, JOBS, 0.2)) for _ in range(5)]
    together, alone = world.analysis().causes(jobs), world.analysis()
    for job in jobs:
        assert alone.verdicts.of_one(job)[0] == together[job.id], job
        found = alone.diagnose(job, in_full=True)
        assert describe_cause(found, Clock(START)).endswith(".")
        assert advise(found).endswith(".")
        assert "None" not in describe_holding(found, Clock(START))
        assert all(map(describe_suggestion, alone.suggest(job, found)))


def plain_world(random):
    sizes = [{"cpu": random.choice([4, 8]), "memory": 16 * GIB, "gpu": random.choice([0, 4])} for _ in range(3)]
    used = [{name: random.choice([0, 0, 1, 2, 3, 4]) * each // 4 for name, each in size.items()} for size in sizes]
    return World.of(*(dict(size, used=each) for size, each in zip(sizes, used, strict=True)))


def layout(ranks, nodes, cpus, gpus, memory, per_cpu, **needs):
    """A job with `cpus` for each rank, `gpus` on each node, and `memory` for each CPU or each node."""
    asked = {
        "ranks": ranks,
        "nodes": nodes,
        "cpu": ranks * cpus,
        "memory": memory * (ranks * cpus if per_cpu else nodes),
    }
    asked |= {"gpu": gpus * nodes, "per_node": {"gpu": gpus}} if gpus else {}
    return dict(asked, memory_per="cpu" if per_cpu else "node", **needs)


def any_layout(random):
    nodes, on_each = random.randint(1, 3), random.choice([0, 0, 1, 2])
    return {
        "ranks": nodes * on_each or random.randint(nodes, 6),
        "nodes": nodes,
        "cpus": random.randint(1, 4),
        "gpus": random.choice([0, 0, 1, 3]),
        "memory": random.choice([1, 2, 6]) * GIB,
        "per_cpu": random.random() < 0.5,
        "ranks_per_node": on_each,
        "may_spread": not on_each and random.random() < 0.5,
        "required_nodes": random.choice(["", "", "n1"]),
    }


def can_be_placed(nodes, job, *, empty):
    """By trying every number of ranks on every node."""

    def has_room(node, ranks):
        cpus = ranks * job["cpus"]
        wanted = {"cpu": cpus, "gpu": job["gpus"], "memory": job["memory"] * (cpus if job["per_cpu"] else 1)}
        used = {} if empty else node.allocated
        enough = all(amount <= node.capacity[name] - used.get(name, 0) for name, amount in wanted.items())
        return enough and job["ranks_per_node"] in (0, ranks)

    for split in product(range(job["ranks"] + 1), repeat=len(nodes)):
        taken = [(node, ranks) for node, ranks in zip(nodes, split, strict=True) if ranks]
        counted = len(taken) == job["nodes"] or (job["may_spread"] and len(taken) > job["nodes"])
        named = split[0] or not job["required_nodes"]
        if sum(split) == job["ranks"] and counted and named and all(has_room(*each) for each in taken):
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_verdict_agrees_with_a_search_of_every_placement(seed):
    random = Random(seed)
    world = plain_world(random)
    nodes = list(world.observation().nodes.values())
    for job in (any_layout(random) for _ in range(15)):
        cause = world.why(**layout(**job)).cause
        assert (cause == "not_started") == can_be_placed(nodes, job, empty=False), job
        assert cause != "never_fits" or not can_be_placed(nodes, job, empty=True), job


def changed(job, suggestion):
    amount = suggestion.amount
    return (
        job
        | {
            "seconds": {"time_limit_seconds": amount},
            "cpus_per_rank": {"cpus": amount},
            "ranks": {"ranks": amount},
            "ranks_per_node": {"ranks_per_node": amount, "ranks": amount * job["nodes"]},
            "nodes": {"nodes": amount, "ranks": amount * (job["ranks_per_node"] or 1)},
            "gpus": {"gpus": amount},
            "memory": {"memory": amount},
            "queue": {"queue": suggestion.queue},
            "share": {"exclusive": False},
        }[suggestion.change]
    )


def test_a_job_that_is_changed_as_suggested_would_start():
    random, changes = Random(0), set()
    for _ in range(200):
        world, asked = plain_world(random), any_layout(random) | {"exclusive": random.random() < 0.2}
        world.reserve("n2", random.choice([30, 90]), 600)
        if random.random() < 0.3:
            world.nodes["n4"] = replace(world.nodes["n1"], name="n4", queues=("other",))
            world.queues["other"] = Queue(name="other")
        asked["time_limit_seconds"] = 3600
        job, analysis = world.ask(**layout(**asked)), world.analysis()
        del world.jobs[job.id]
        for suggestion in analysis.suggest(job, analysis.diagnose(job)):
            changes.add(suggestion.change)
            assert world.why(**layout(**changed(asked, suggestion))).cause == "not_started", (asked, suggestion)
    assert len(changes) == 9
