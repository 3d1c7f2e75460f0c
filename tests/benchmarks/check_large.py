"""`check` on 20,000 jobs and 5,008 nodes through slurmrestd, against json.loads of the same replies."""

import json
import tempfile
from pathlib import Path

import zstandard

from tests.benchmarks.measure import cost_of, cpu_of
from tests.support import captures
from tests.support.http import Replies


def main():
    folder = captures.corpus() / "captures/slurm-large"
    large = {
        f"/slurm/v0.0.45/{name}": zstandard.open(folder / f"{name}-v0.0.45.json.zst").read()
        for name in ("jobs", "nodes", "partitions", "diag")
    }
    with tempfile.TemporaryDirectory() as scratch:
        # Every job counts as stalled, which is the most work.
        config = Path(scratch, "config.toml")
        config.write_text('[detect.pend_stall]\nafter = "0s"')
        costs = []
        for replies in (captures.newest("healthy"), large):
            with Replies(replies) as server:
                costs.append(cost_of("check", server.url, "--json", "--config", config, runs=7))
    start_up, whole = (cost.cpu for cost in costs)
    plain = cpu_of(lambda: [json.loads(body) for body in large.values()], runs=7)
    print(f"check: {whole:.2f} s of CPU, of which start-up {start_up:.2f} s; json.loads: {plain:.2f} s")
    print(f"ratio, start-up aside: {(whole - start_up) / plain:.2f} (target: under 0.5)")


if __name__ == "__main__":
    main()
