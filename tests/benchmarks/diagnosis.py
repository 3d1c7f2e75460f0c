"""The time and memory that it takes to diagnose 50,000 waiting jobs, all different, on 10,000 nodes."""

import gc
import random
import time
import tracemalloc
from datetime import timedelta

from msgspec.structs import replace

from schedwatch.analysis.analysis import Analysis
from schedwatch.model.observation import Job, Needs, Node, Observation, Policy, Queue, Reservation
from schedwatch.model.packing import pack_observation, unpack_observation
from schedwatch.model.reasons import Reason
from tests.support.world import GIB, START, configure

NODES, WAITING, PLANNED, MIB = 10_000, 50_000, 500, 2**20
# By queue: its share of the nodes and of the jobs, and each node's CPUs, GiB and GPUs.
QUEUES = {"batch": (50, 64, 256, 0), "short": (15, 48, 192, 0), "long": (15, 128, 512, 0), "fat": (5, 96, 2048, 0)}
QUEUES |= {"gpu": (10, 64, 512, 4), "big-gpu": (5, 128, 1024, 8)}
HOURS = (0.5, 1, 2, 4, 8, 12, 24, 48, 72)


def draw_queue(rng):
    return rng.choices(list(QUEUES), [share for share, *_ in QUEUES.values()])[0]


def draw_nodes(rng, full):
    """Most are out of CPUs or of memory, each with a remainder of its own."""
    for number, queue in enumerate(sorted(draw_queue(rng) for _ in range(NODES))):
        _, cpus, memory, gpus = QUEUES[queue]
        capacity = {"cpu": cpus, "memory": memory * GIB} | ({"gpu": gpus} if gpus else {})
        used = {name: int(amount * rng.uniform(0.3, 1)) for name, amount in capacity.items()}
        if rng.random() < full:
            used |= rng.choice(
                ({"cpu": cpus - rng.choice((0, 0, 1, 2))}, {"memory": memory * GIB - rng.randrange(2 * GIB)})
            )
        state = "drained" if rng.random() < 0.02 else "up"
        yield Node(
            name=f"n{number:05}", state=state, queues=(queue,), capacity=capacity, allocated=used, cpus_per_core=2
        )


def draw_job(rng, number, layouts):
    queue = draw_queue(rng)
    nodes, ranks = rng.choices(((1, 1), (1, 4), (1, 16), (2, 2), (4, 32), (16, 256)), (70, 8, 8, 6, 5, 3))[0]
    cpus, gpus = ranks * rng.randint(1, 32 if ranks == 1 else 3), rng.choice((1, 2, 4)) if QUEUES[queue][3] else 0
    # The number in the memory makes each request the only one of its size.
    request = {"cpu": cpus, "memory": nodes * (rng.randint(2, 120) * GIB + number * 2**14)}
    per_node = {"gpu": gpus} if gpus else {}
    needs = Needs(nodes=nodes, ranks=ranks, may_spread=ranks == 16, per_node=per_node, memory_per="node")
    return Job(
        id=str(number),
        state="pending",
        queue=queue,
        user=f"user{int(rng.paretovariate(0.6)) % 800}",
        priority=WAITING - number,
        submitted_at=START - timedelta(seconds=rng.randrange(7200, 200_000)),
        time_limit_seconds=int(rng.choice(HOURS) * 3600),
        request=request | ({"gpu": gpus * nodes} if gpus else {}),
        needs=needs if layouts else Needs(nodes=nodes),
        reason=Reason("priority", "Priority"),
    )


def draw_cluster(full, layouts):
    rng = random.Random(1)
    nodes = {node.name: node for node in draw_nodes(rng, full)}
    jobs = [draw_job(rng, number, layouts) for number in range(WAITING)]
    for place, job in enumerate(jobs[:PLANNED] if layouts else ()):
        at = START + timedelta(seconds=rng.randrange(300, 86400))
        jobs[place] = replace(job, planned_at=at, planned_nodes=f"n{rng.randrange(NODES):05}")
    jobs += [
        Job(id=f"r{name}", state="running", request=node.allocated, placement={name: node.allocated})
        for name, node in nodes.items()
    ]
    due = START + timedelta(days=2)
    observation = Observation(
        cluster="large",
        at=START,
        nodes=nodes,
        queues={name: Queue(name=name, max_seconds=72 * 3600) for name in QUEUES},
        jobs={job.id: job for job in jobs},
        reservations={
            "m": Reservation(
                name="m", nodes="n[00000-09999]", starts_at=due, ends_at=due + timedelta(1), maintenance=True
            )
        },
        policy=Policy(unit="core", backfills=True) if layouts else Policy(),
    )
    # As a service gets it.
    return unpack_observation(pack_observation(observation))


def measure(observation):
    def diagnose():
        analysis = Analysis(observation, configure().default_rules.snapshot)
        started = time.process_time()
        return analysis.causes(analysis.job_index.pending), time.process_time() - started

    seconds = sorted(diagnose()[1] for _ in range(5))[2]
    tracemalloc.start()
    found, _ = diagnose()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    fitting = sum(verdict.cause in ("not_started", "backfill") for verdict in found.values())
    return f"{seconds:.2f} s, {peak / MIB:.0f} MiB; {fitting:,} have room"


if __name__ == "__main__":
    # As every schedwatch process does.
    gc.set_threshold(200_000)
    print("full cluster:", measure(draw_cluster(1, layouts=True)))
    print("full cluster, from a feed with no layouts:", measure(draw_cluster(1, layouts=False)))
    print("scheduler stopped, 1 node in 100 has room:", measure(draw_cluster(0.99, layouts=True)))
