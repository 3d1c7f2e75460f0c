"""schedwatch against Prometheus + Alertmanager, on the same generated fleet.

Usage: side_by_side [large] [fleet] [rest] [latency] [scaling]. The cost of the scheduler's commands
and of the exporter is left out on both sides.
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from tests.benchmarks import wire
from tests.benchmarks.churn import Churn
from tests.benchmarks.contenders import Ours, Peer
from tests.benchmarks.measure import cpu_seconds, memory_mib
from tests.support.processes import wait_until

WARM_CYCLES, CYCLES = 4, 8
LARGE, FLEET = (1, 10_000, 100_000), (100, 200, 1000)
WAYS = {"peer": Peer, "run": Ours, "four services": partial(Ours, services=True), "rest": partial(Ours, rest=True)}


@dataclass
class Cost:
    cpu: float
    memory: float
    heap: float


def generate(count, nodes, jobs):
    """Each cluster has two planted faults: stalled jobs, and a drained node."""
    clusters = [Churn(f"c{index:04}", nodes, jobs, datetime.now(UTC)) for index in range(count)]
    for cluster in clusters:
        drain(cluster, next(iter(cluster.nodes)))
    return clusters


def drain(cluster, name):
    cluster.nodes[name] = replace(cluster.nodes[name], state="draining", reason="bad DIMM", reason_at=cluster.at)


def cycle(contender, clusters, poll, sample=lambda: None):
    due = time.monotonic() + poll
    for cluster in clusters:
        cluster.advance(poll)
    contender.show(clusters)
    while time.monotonic() < due:
        sample()
        time.sleep(0.1)


@cache
def measure(way, size, poll=5):
    clusters = generate(*size)
    with tempfile.TemporaryDirectory() as scratch, WAYS[way](Path(scratch), clusters, poll) as contender:
        for _ in range(WARM_CYCLES):
            cycle(contender, clusters, poll)
        samples, polls, cpu = [], contender.polls(), cpu_seconds(contender.pids)
        for _ in range(CYCLES):
            cycle(
                contender,
                clusters,
                poll,
                lambda: samples.append((memory_mib(contender.pids), memory_mib(contender.pids, "RssAnon"))),
            )
        cpu, cycles = cpu_seconds(contender.pids) - cpu, (contender.polls() - polls) / len(clusters)
        planted = {(cluster.name, fault) for cluster in clusters for fault in ("pend_stall", "worker_health")}
        assert planted <= contender.found(), f"{way} missed {sorted(planted - contender.found())[:5]}"
        return Cost(cpu / cycles, *map(max, zip(*samples, strict=True)))


def compare(title, size):
    peer = measure("peer", size)
    print(f"{title}\n  {'peer':14} {peer.cpu:.2f} s a cycle, {peer.memory:.0f} MiB", flush=True)
    for way in ("run", "four services"):
        ours = measure(way, size)
        ratios = f"{ours.cpu / peer.cpu:.2f} and {ours.memory / peer.memory:.2f} of the peer's"
        print(f"  {way:14} {ours.cpu:.2f} s a cycle, {ours.memory:.0f} MiB: {ratios}", flush=True)


def large():
    compare("10,000 nodes and 100,000 jobs, as Slurm's text", LARGE)


def fleet():
    compare("100 clusters of 200 nodes and 1,000 jobs", FLEET)


def rest():
    with tempfile.TemporaryDirectory() as scratch:
        reply, program = Path(scratch, "jobs.json"), Path(scratch, "decode")
        size = reply.write_bytes(wire.slurmrestd(generate(*LARGE)[0])["/slurm/v0.0.45/jobs"])
        subprocess.run(["go", "build", "-o", program, Path(__file__).with_name("decode.go")], check=True)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert int(subprocess.run([program, reply], capture_output=True, check=True).stdout) == LARGE[2]
        decode = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    peer, ours = measure("peer", LARGE).cpu + decode, measure("rest", LARGE, 10)
    print(f"The large cluster as {size / 1e6:.0f} MB of slurmrestd's JSON")
    print(f"  peer           {peer:.2f} s a cycle, of which Go's decode {decode:.2f} s")
    print(
        f"  run            {ours.cpu:.2f} s a cycle: {ours.cpu / peer:.2f} of the peer's; {ours.heap:.0f} MiB beside the mapped file"
    )


def latency(poll=5, changes=15):
    print(f"From a drained node to the webhook, at {poll} s polls of 1,000 jobs: median of {changes}")
    for way in ("peer", "run", "four services"):
        clusters, rng, delays, own = generate(changes, 200, 1000), random.Random(1), [], []
        for cluster in clusters:
            cluster.nodes = {name: replace(node, state="up", reason="") for name, node in cluster.nodes.items()}
        with tempfile.TemporaryDirectory() as scratch, WAYS[way](Path(scratch), clusters, poll) as contender:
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
    for what, small, full in (("jobs and nodes", (1, 1000, 10_000), LARGE), ("clusters", (10, 200, 1000), FLEET)):
        print(f"  {what:14} {measure('run', full).cpu / measure('run', small).cpu:.1f} times the CPU", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, fleet, rest, latency, scaling)}
    for name in sys.argv[1:] or parts:
        parts[name]()
