"""Small clusters and requests of every kind, drawn at random."""

from schedwatch.model.observation import Needs, Queue
from tests.support.world import GIB, World, minute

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


def ask_any(random, world, count):
    """So many jobs of one kind."""
    kind = some(random, NEEDS, random.choice([0.05, 0.15, 0.4])) | {"reason": random.choice(REASONS)}
    kind |= random.choice([{}, {}, {"queue": "other"}, {"other_queues": ("other",)}])
    sizes = {name: amounts for name, amounts in AMOUNTS.items() if random.random() < 0.7}
    return [world.ask(**kind, **some(random, sizes, 1), **some(random, JOBS, 0.2)) for _ in range(count)]
