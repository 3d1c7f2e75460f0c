"""One-minute polls of 500 nodes and 2,000 jobs: the recording's size, backtest and the debugger. Usage: month [DAYS]"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from schedwatch.feed.writer import FeedWriter
from schedwatch.model.packing import pack_observation
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.pipeline import Pipeline
from tests.benchmarks.churn import Churn
from tests.benchmarks.measure import cost_of
from tests.support.processes import SCHEDWATCH
from tests.support.world import START, configure

SAMPLE_EVERY = 100


def record(path, polls):
    """Returns the size of the observations, as JSON and as they travel on the bus, from a sample."""
    cluster, writer, pipeline = Churn("month", 500, 2000, START), FeedWriter(), Pipeline(configure().rules_of)
    as_json = packed = 0
    with FeedOutput(path) as output:
        for poll in range(polls):
            cluster.advance(60)
            observation = pipeline.add_job_history(cluster.observation())
            output.write(writer.line(observation))
            if poll % SAMPLE_EVERY == SAMPLE_EVERY // 2:
                as_json += SAMPLE_EVERY * len(msgspec.json.encode(observation))
                packed += SAMPLE_EVERY * len(pack_observation(observation))
    return as_json, packed


def debugger_times(path, polls):
    process = subprocess.Popen([SCHEDWATCH, "debug", path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def answer(command=None):
        started, shown = time.perf_counter(), b""
        if command:
            process.stdin.write(command.encode() + b"\n")
        while not shown.endswith(b" UTC) "):
            shown += process.stdout.read(65536)
        return time.perf_counter() - started

    answer()
    times = {"goto": answer(f"goto {polls - 300}")}
    times["step"] = max(answer("step") for _ in range(200))
    times["back"] = max(answer("back") for _ in range(200))
    times["back 1000"] = answer("back 1000")
    times["info node"] = max(answer("step") + answer("info node cn00001") for _ in range(70))
    process.stdin.close()
    return times, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def main(days=30):
    with tempfile.TemporaryDirectory() as scratch:
        for length in (1, int(days)):
            path, polls = Path(scratch, f"{length}-{time.monotonic_ns()}.zst"), length * 1440
            as_json, packed = record(path, polls)
            size = path.stat().st_size
            print(f"{length} d, {polls:,} polls: {size / 2**20:.1f} MiB,", end=" ")
            print(f"{as_json / size:.0f} times smaller than JSON, {packed / size:.0f} times than msgpack + zstd")
            cost = cost_of("backtest", path, runs=1)
            print(f"  backtest: {cost.wall:.0f} s, peak {cost.peak_mib:.0f} MiB")
            times, peak = debugger_times(path, polls)
            print(
                "  debug, slowest:",
                ", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in times.items()),
                f"peak {peak:.0f} MiB",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
