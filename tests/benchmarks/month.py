"""Questions about the past, and what the history takes. Usage: month [DAYS [FOLDER]]

A month of one-minute polls of 500 nodes and 2,000 jobs, as history and as a recording. Then two hours of the large
cluster and of a small one, at the default poll. With a FOLDER, what is generated is kept and used again.
"""

import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace

from schedwatch.config.loading import load_config
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.recorder import Recorder
from tests.benchmarks.churn import Churn
from tests.benchmarks.measure import cost_of
from tests.support.archives import Planter
from tests.support.processes import SCHEDWATCH, schedwatch

CONFIG = 'state_dir = "."\n[history]\nkeep = "40d"\n[[cluster]]\nname = "c"\nscheduler = "feed"\npath = "none"\n'
ASKED = 7


def generate(folder, nodes, jobs, span, poll, *, record=False):
    """Returns when it began. A node fails every two hours, and is back in about eight.

    Each day has new jobs, or the queue would fill up with those that the generator never starts.
    """
    if not (folder / "began").exists():
        folder.mkdir(exist_ok=True)
        (folder / "schedwatch.toml").write_text(CONFIG)
        config, cluster = load_config(folder / "schedwatch.toml"), Churn("c", nodes, jobs, datetime.now(UTC) - span)
        planter, rng, out, began = Planter(config, poll), random.Random(0), [], cluster.at
        with FeedOutput(folder / "all.zst") if record else nullcontext() as output:
            recorder = output and Recorder(output, None, config.rules_of)
            if recorder:
                # To judge each poll twice would double the time that this takes.
                shared = {"records": planter.pipeline.records, "rules_of": config.rules_of}
                recorder._pipeline = SimpleNamespace(step=lambda _: None, **shared)
            for count in range(int(span.total_seconds()) // poll):
                if count and count * poll % 86400 == 0:
                    cluster, out = Churn("c", nodes, jobs, cluster.at, seed=count, first_id=10**6 + 20 * count), []
                cluster.advance(poll)
                if rng.random() < poll / 7200:
                    out.append(name := rng.choice(list(cluster.nodes)))
                    cluster.nodes[name] = replace(
                        cluster.nodes[name], state="draining", reason=f"fault {len(name) % 3}"
                    )
                    for name in [out.pop(0)] if out[4:] else ():
                        cluster.nodes[name] = replace(cluster.nodes[name], state="up", reason="")
                observation = planter.pipeline.add_job_history(cluster.observation())
                if recorder:
                    recorder.write(observation)
                planter.poll(observation)
            if recorder:
                recorder.finish()
        planter.close()
        (folder / "began").write_text(began.isoformat())
    return datetime.fromisoformat((folder / "began").read_text())


def first_goto(arguments, target):
    process = subprocess.Popen(
        [SCHEDWATCH, "debug", *arguments],
        stderr=subprocess.DEVNULL,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )

    def answer(command=None):
        started, shown = time.perf_counter(), b""
        if command:
            process.stdin.write(command.encode() + b"\n")
        while not shown.endswith(b" UTC) "):
            shown += process.stdout.read(65536)
        return time.perf_counter() - started

    answer()
    took = answer(f"goto {target}")
    process.stdin.close()
    assert process.wait() == 0
    return took


def show(what, seconds):
    print(f"  {what}: {min(seconds):.2f} to {max(seconds):.2f} s", flush=True)


def measure(title, folder, began, span):
    config, rng = ("-c", str(folder / "schedwatch.toml")), random.Random(1)
    sizes = {
        kind: sum(each.stat().st_size for each in folder.glob(f"*/c/*.{kind}.zst"))
        for kind in ("jsonl", "notes", "parts", "jobs")
    }
    per_day = {kind: size / 10**6 * (timedelta(days=1) / span) for kind, size in sizes.items()}
    print(f"{title}: {sum(per_day.values()):.1f} MB a day", {kind: round(each, 2) for kind, each in per_day.items()})
    times = [(began + span * rng.uniform(0.1, 0.95)).isoformat() for _ in range(ASKED)]
    listed = (schedwatch("pending", "--at", at, "--limit", 100, "--json", *config).stdout for at in times)
    jobs = [
        [each["id"] for each in json.loads(one)["clusters"][0]["jobs"] if each["id"].isdigit()][-1] for one in listed
    ]
    show(
        "why --at",
        [
            cost_of("why", job, "--at", at, *config, runs=1, errors=subprocess.DEVNULL).wall
            for job, at in zip(jobs, times, strict=True)
        ],
    )
    for command in (("status",), ("nodes",), ("nodes", "cn00001"), ("pending", "--limit", 50)):
        show(
            " ".join(map(str, command)) + " --at",
            [cost_of(*command, "--at", at, *config, runs=1, errors=subprocess.DEVNULL).wall for at in times],
        )
    end = (began + span).isoformat()
    show(
        "why, of those jobs at the end",
        [cost_of("why", job, "--at", end, *config, runs=1, errors=subprocess.DEVNULL).wall for job in jobs],
    )
    show(
        "report",
        [
            cost_of("report", "--since", began.isoformat(), *form, *config, runs=1, errors=subprocess.DEVNULL).wall
            for form in ((), ("--html",))
        ],
    )
    show("first goto, history", [first_goto(("--since", began.isoformat(), *config), at) for at in times])
    if (recording := folder / "all.zst").exists():
        show(
            f"first goto, file of {recording.stat().st_size / 10**6:.0f} MB",
            [first_goto((recording, *config), at) for at in times],
        )


def main(days=30, folder=None):
    gc.set_threshold(200_000)
    with nullcontext(folder) if folder else tempfile.TemporaryDirectory() as scratch:
        hours, month = timedelta(hours=2), timedelta(days=float(days))
        for name, nodes, jobs, span, poll in (
            ("month", 500, 2000, month, 60),
            ("large", 10_000, 100_000, hours, 30),
            ("small", 200, 1000, hours, 30),
        ):
            began = generate(own := Path(scratch, name), nodes, jobs, span, poll, record=name == "month")
            measure(f"{nodes:,} nodes and {jobs:,} jobs, {span}", own, began, span)


if __name__ == "__main__":
    main(*sys.argv[1:])
