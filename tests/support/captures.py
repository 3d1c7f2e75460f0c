"""Replies of real Slurm servers, each with figures that were taken from another source."""

import asyncio
import gzip
import json
import os
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from schedwatch.alerting.judgement import situations_now
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.query.polling import poll_once
from schedwatch.schedulers.slurm.settings import SlurmSettings
from tests.support.http import Replies
from tests.support.world import configure

DATA = Path(__file__).parent.parent / "data"
NEWEST = DATA / "slurm/26.05.3"

_NODE_STATES = {
    **dict.fromkeys(("IDLE", "MIXED", "ALLOCATED", "IDLE+RESERVED"), "up"),
    **dict.fromkeys(("IDLE+DRAIN", "IDLE+FAIL"), "drained"),
    **dict.fromkeys(("DOWN", "DOWN+NOT_RESPONDING"), "down"),
    "DRAIN+MIXED": "draining",
    "IDLE+NOT_RESPONDING": "unresponsive",
    "IDLE+MAINTENANCE+RESERVED": "maintenance",
    "CLOUD+IDLE+POWERED_DOWN": "powered_off",
}
_NODE_STATES = {frozenset(flags.split("+")): state for flags, state in _NODE_STATES.items()}
_JOB_STATES = {"NODE_FAIL": "failed", "TIMEOUT": "timed_out"}


def corpus():
    assert os.getenv("SCHEDWATCH_CORPUS"), "set SCHEDWATCH_CORPUS to the folder that holds captures/ and samples/"
    return Path(os.environ["SCHEDWATCH_CORPUS"])


def api_folders(root):
    return sorted(folder for folder in root.glob("*/*/rest/v*") if folder.name != "v0.0.36")


def label(folder):
    return f"{folder.parent.parent.name}-{folder.name}"


def replies_of(folder):
    files = {name: folder / f"{name}.json.gz" for name in ("jobs", "nodes", "partitions", "diag")}
    return {f"/slurm/{folder.name}/{name}": gzip.decompress(file.read_bytes()) for name, file in files.items()}


def newest(scenario):
    return replies_of(NEWEST / scenario / "rest/v0.0.45")


def read_url(url, **settings):
    return asyncio.run(poll_once([SlurmSettings(name="lab", scheduler="slurm", url=url, **settings)]))[0]


def read(replies, **settings):
    with Replies(replies) as server:
        return read_url(server.url, **settings)


def expected(folder):
    return json.loads((folder.parent.parent / "expect.json").read_text())


def read_as_captured(folder):
    return replace(read(replies_of(folder)), at=datetime.fromtimestamp(expected(folder)["captured_at"], UTC))


def judged(observation, toml=""):
    rules = configure(toml).default_rules
    snapshot = build_snapshot(observation, rules.snapshot)
    return snapshot.state, {(found.scenario, found.scope): found for found in situations_now(snapshot, rules.scenarios)}


def assert_gives_its_figures(folder):
    expect, observation = expected(folder), read_as_captured(folder)
    assert observation.error is None
    assert observation.refused == 0
    state, situations = judged(observation)

    for name, truth in expect["nodes"]["each"].items():
        node = observation.nodes[name]
        assert node.state == _NODE_STATES[frozenset(truth["state"]) - {"PLANNED"}]
        for resource, key, scale in (("cpu", "cpus{}", 1), ("gpu", "gpus{}", 1), ("memory", "memory{}_mb", 2**20)):
            assert node.capacity.get(resource, 0) == truth[key.format("")] * scale
            assert node.allocated.get(resource, 0) == truth[key.format("_allocated")] * scale
    assert state.nodes.total == expect["nodes"]["total"]
    for resource, truth in (("cpu", expect["cpus"]), ("gpu", expect["gpus"])):
        assert (state.resources[resource].total, state.resources[resource].allocated) == (
            truth["total"],
            truth["allocated"],
        )
    queue_states = {"UP": "open", "DOWN": "closed"} if folder.name != "v0.0.39" else {}
    assert {queue.name: queue.state for queue in state.queues} == {
        name: queue_states.get(word, "unknown") for name, word in expect["partitions"].items()
    }
    assert state.diagnostics["server_threads"] > 0
    assert ("overcommit", "") not in situations

    if expect["scenario"] == "private_data":
        assert situations["no_data", ""].evidence["cause"] == "jobs_hidden"
        return
    assert ("no_data", "") not in situations
    states = Counter()
    for word, count in expect["jobs"]["records_by_state"].items():
        states[_JOB_STATES.get(word, word.lower())] += count
    assert Counter(job.state for job in observation.jobs.values()) == states
    running = [job for job in observation.jobs.values() if job.state == "running"]
    assert sum(job.request["cpu"] for job in running) == expect["cpus"]["held_by_running_jobs"]
    assert sum(job.request.get("gpu", 0) for job in running) == expect["gpus"]["allocated"]
    assert state.pending.jobs == expect["pending"]["records"]
    if state.pending.tasks_at_least:
        # slurmrestd cuts the one sparse array of 59 tasks short, after 18.
        assert state.pending.tasks == expect["pending"]["tasks"] - 59 + 19
    else:
        assert state.pending.tasks == expect["pending"]["tasks"]
    pending = {job.array or job.alias or job.id: job for job in observation.jobs.values() if job.state == "pending"}
    assert {key: job.reason.raw if job.reason else "None" for key, job in pending.items()} == expect["pending"][
        "reason_by_job_id"
    ]
    failed = [job for job in observation.jobs.values() if job.state == "failed" and not job.failure]
    assert sorted((job.ended_at.timestamp(), job.exit_code, job.signal or 0) for job in failed) == sorted(
        (each["end_time"], each["exit_status"], each["signal"])
        for each in expect["ended"]["each"]
        if each["state"] == "FAILED"
    )
