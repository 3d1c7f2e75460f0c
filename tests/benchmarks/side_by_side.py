"""schedwatch against Prometheus + Alertmanager, on the same generated fleet.

Usage: side_by_side [cost] [large] [fleet] [rest] [latency] [scaling]; `cost` is `large` and `fleet` at once, and is the
default. The cost of the scheduler's commands and of the exporter is left out on both sides.
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain, product
from operator import sub
from pathlib import Path

from msgspec.structs import replace

from tests.benchmarks import wire
from tests.benchmarks.churn import POLLS_LISTED, Churn
from tests.benchmarks.contenders import POLL, SERVICES, Ours, Peer
from tests.benchmarks.measure import cpu_seconds, memory_mib
from tests.support.processes import wait_until

# The cycles that are measured hold a change of all priorities, and a reading of all that is read every five minutes.
WARM_CYCLES, CYCLES = 3, 11
LARGE, FLEET = (1, 10_000, 100_000), (100, 200, 1000)
TITLES = {LARGE: "10,000 nodes and 100,000 jobs, as Slurm's text", FLEET: "100 clusters of 200 nodes and 1,000 jobs"}
WAYS = {"peer": Peer, "run": Ours, "five services": partial(Ours, services=True), "rest": partial(Ours, rest=True)}


@dataclass
class Cost:
    cpu: float
    memory: float
    heap: float
    # The CPU and the last memory of each process.
    parts: str


def generate(count, nodes, jobs):
    """Each cluster has been running for a while, and has two planted faults: stalled jobs, and a drained node."""
    began = datetime.now(UTC) - timedelta(seconds=POLLS_LISTED * POLL)
    clusters = [Churn(f"c{index:04}", nodes, jobs, began) for index in range(count)]
    for cluster in clusters:
        for _ in range(POLLS_LISTED):
            cluster.advance(POLL)
        drain(cluster, next(iter(cluster.nodes)))
    return clusters


def drain(cluster, name):
    cluster.nodes[name] = replace(cluster.nodes[name], state="draining", reason="bad DIMM", reason_at=cluster.at)


def measure(sizes, ways, poll=POLL):
    """By size and way. They all run at once, so that each sees the same polls and the same machine."""
    fleets, contenders = {size: generate(*size) for size in sizes}, {}
    with ExitStack() as stack:
        for size, way in product(sizes, ways):
            shared = {"shown_by": contenders.get((size, "run"))} if way == "five services" else {}
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            contenders[size, way] = stack.enter_context(WAYS[way](folder, fleets[size], poll, **shared))
        began, memory = time.monotonic(), defaultdict(list)
        for cycle in range(1, WARM_CYCLES + CYCLES + 1):
            if cycle == WARM_CYCLES + 1:
                before = {key: _use(each) for key, each in contenders.items()}
            for cluster in chain(*fleets.values()):
                cluster.advance(poll)
            for (size, _), contender in contenders.items():
                contender.show(fleets[size])
            while time.monotonic() < began + cycle * poll:
                for key, each in contenders.items() if cycle > WARM_CYCLES else ():
                    memory[key].append((memory_mib(each.pids), memory_mib(each.pids, "RssAnon")))
                time.sleep(0.1)
        return {key: _cost(each, fleets[key[0]], before[key], memory[key]) for key, each in contenders.items()}


def _use(contender):
    return contender.polls(), *(cpu_seconds([pid]) for pid in contender.pids)


def _cost(contender, clusters, before, memory):
    polls, *cpu = map(sub, _use(contender), before)
    cpu = [seconds * len(clusters) / polls for seconds in cpu]
    planted = {(cluster.name, fault) for cluster in clusters for fault in ("pend_stall", "worker_health")}
    assert planted <= contender.found(), f"{contender} missed {sorted(planted - contender.found())[:5]}"
    parts = ", ".join(
        f"{seconds:.2f} s {memory_mib([pid]):.0f} MiB" for seconds, pid in zip(cpu, contender.pids, strict=True)
    )
    return Cost(sum(cpu), *map(max, zip(*memory, strict=True)), parts)


def compare(*sizes):
    costs = measure(sizes, ("peer", "run", "five services"))
    for size in sizes:
        peer = costs[size, "peer"]
        print(f"{TITLES[size]}\n  {'peer':14} {peer.cpu:.2f} s a cycle, {peer.memory:.0f} MiB")
        for way in ("run", "five services"):
            ours = costs[size, way]
            ratios = f"{ours.cpu / peer.cpu:.2f} and {ours.memory / peer.memory:.2f} of the peer's"
            print(f"  {way:14} {ours.cpu:.2f} s a cycle, {ours.memory:.0f} MiB: {ratios}")
        print(f"    NATS, Redis, {', '.join(SERVICES)}: {costs[size, 'five services'].parts}", flush=True)


def cost():
    compare(LARGE, FLEET)


def large():
    compare(LARGE)


def fleet():
    compare(FLEET)


def rest():
    with tempfile.TemporaryDirectory() as scratch:
        reply, program = Path(scratch, "jobs.json"), Path(scratch, "decode")
        (cluster,) = generate(*LARGE)
        size = reply.write_bytes(wire.slurmrestd(cluster)["/slurm/v0.0.45/jobs"])
        subprocess.run(["go", "build", "-o", program, Path(__file__).with_name("decode.go")], check=True)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert int(subprocess.run([program, reply], capture_output=True, check=True).stdout) == len(cluster.jobs)
        decode = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    costs = measure([LARGE], ("peer", "rest"))
    peer, ours = costs[LARGE, "peer"].cpu + decode, costs[LARGE, "rest"]
    print(f"The large cluster as {size / 1e6:.0f} MB of slurmrestd's JSON")
    print(f"  peer           {peer:.2f} s a cycle, of which Go's decode {decode:.2f} s")
    print(
        f"  run            {ours.cpu:.2f} s a cycle: {ours.cpu / peer:.2f} of the peer's; {ours.heap:.0f} MiB beside the mapped file"
    )


def latency(poll=5, changes=15):
    print(f"From a drained node to the webhook, at {poll} s polls of 1,000 jobs: median of {changes}")
    for way in ("peer", "run", "five services"):
        clusters, rng, delays, own = generate(changes, 200, 1000), random.Random(1), [], []
        for cluster in clusters:
            cluster.nodes = {name: replace(node, state="up", reason="") for name, node in cluster.nodes.items()}
        at_once = {} if way == "peer" else {"detect": 'worker_health.after = "0s"'}
        with tempfile.TemporaryDirectory() as scratch, WAYS[way](Path(scratch), clusters, poll, **at_once) as contender:
            wait_until(lambda: len(contender.found()) == changes, "the stalls")
            changed = {}
            for cluster in clusters:
                time.sleep(rng.uniform(0, poll))
                drain(cluster, next(iter(cluster.nodes)))
                contender.show(clusters)
                changed[cluster.name] = time.monotonic()
            wait_until(lambda: len(contender.found()) == 2 * changes, "the drained nodes")
            for request in contender.hook.requests:
                notice = request.json.get("groupLabels", request.json)
                if "worker_health" in (notice.get("scenario"), notice.get("alertname")):
                    delays.append(request.at - changed[notice["cluster"]])
                    if "at" in notice:
                        own.append(
                            request.at
                            - time.monotonic()
                            + time.time()
                            - datetime.fromisoformat(notice["at"]).timestamp()
                        )
        after_poll = f", of which {statistics.median(own) * 1000:.0f} ms from the start of the poll" if own else ""
        print(f"  {way:14} {statistics.median(delays):.1f} s{after_poll}", flush=True)


def scaling():
    print("Ten times as much, with run")
    pairs = {"jobs and nodes": ((1, 1000, 10_000), LARGE), "clusters": ((10, 200, 1000), FLEET)}
    costs = measure([*chain(*pairs.values())], ["run"])
    for what, (small, full) in pairs.items():
        print(f"  {what:14} {costs[full, 'run'].cpu / costs[small, 'run'].cpu:.1f} times the CPU", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, large, fleet, rest, latency, scaling)}
    for name in sys.argv[1:] or ["cost"]:
        parts[name]()
