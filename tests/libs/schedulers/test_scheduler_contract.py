"""One suite for every scheduler, and all of them in one watcher."""

import asyncio
import json
import re
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from schedwatch.feed.writer import FeedWriter
from schedwatch.model.packing import pack_observation, unpack_observation
from schedwatch.query.polling import poll_once
from schedwatch.schedulers.table import SCHEDULERS
from tests.support import captures, feeds, kube, yunikorn
from tests.support.http import Replies
from tests.support.processes import schedwatch, wait_until
from tests.support.stand_ins import StandIns
from tests.support.world import configure

TIME = "2026-09-11T06:00:00Z"
COMMAND_CAPTURES = {
    "pbs": captures.DATA / "openpbs/23.06.06/node_offline",
    "lsf": captures.DATA / "volclava/2.2.0-beta/node_offline",
}


@dataclass
class Staged:
    """A cluster with a running job, a waiting job and at least one unhealthy node."""

    toml: str
    server: object = None
    file: Path | None = None
    commands: StandIns | None = None

    def answer_with(self, body):
        if self.server:
            self.server.answer = lambda _: (200, body)
        elif self.commands:
            for command in self.commands.commands:
                self.commands.answer(command, body)
        else:
            self.file.write_bytes(body)


def over_http(scheduler, server):
    return Staged(f'[[cluster]]\nname = "{scheduler}"\nscheduler = "{scheduler}"\nurl = "{server.url}"\n', server)


@contextmanager
def stage(scheduler, folder):
    if scheduler == "feed":
        file = folder / "live.jsonl"
        file.write_text(
            feeds.opening(
                feeds.now(),
                nodes=[feeds.worker(), feeds.worker("w2", "down")],
                jobs=[feeds.pending("1") | feeds.running("1"), feeds.pending("2", 22)],
            )
        )
        yield Staged(
            f'[[cluster]]\nname = "feed"\nscheduler = "feed"\npath = "{file}"\nsilent_after = "1h"\n', file=file
        )
        return
    if scheduler in ("pbs", "lsf"):
        commands = StandIns(folder / scheduler).play(COMMAND_CAPTURES[scheduler])
        yield Staged(commands.cluster_toml(scheduler), commands=commands)
        return
    if scheduler == "kubernetes":
        waiting = kube.pod(
            "b", "8", created=TIME, status=kube.unschedulable("0/2 nodes are available: 1 Insufficient cpu.")
        )
        server = kube.ApiServer(
            [kube.node("n1"), kube.node("n2", "False")],
            [kube.pod("a", created=TIME, nodeName="n1", status={"phase": "Running"}), waiting],
        )
    elif scheduler == "yunikorn":
        replies, path = yunikorn.replies_of(yunikorn.DATA / "cluster-full"), "/ws/v1/partition/default/nodes"
        server = Replies(replies | {path: replies[path].replace(b'"schedulable":true', b'"schedulable":false', 1)})
    else:
        server = Replies(captures.newest("pending_reasons"))
    with server:
        yield over_http(scheduler, server)


@pytest.fixture(params=list(SCHEDULERS))
def staged(request, tmp_path):
    with stage(request.param, tmp_path) as staged:
        yield staged


def observed(staged):
    return asyncio.run(poll_once(configure(staged.toml).clusters))[0]


def test_an_observation_hangs_together(staged):
    seen = observed(staged)
    assert (seen.error, seen.refused, seen.scheduler) == (None, 0, seen.cluster)
    assert all(
        name == node.name and node.capacity["cpu"] >= bool(node.queues) and set(node.queues) <= seen.queues.keys()
        for name, node in seen.nodes.items()
    )
    assert all(key == job.id and job.queue in seen.queues and job.submitted_at.tzinfo for key, job in seen.jobs.items())
    running = [job for job in seen.jobs.values() if job.state == "running"]
    assert all(job.placement and job.placement.keys() <= seen.nodes.keys() for job in running)
    assert (
        sum(job.request["cpu"] for job in running)
        == sum(node.allocated.get("cpu", 0) for node in seen.nodes.values())
        > 0
    )


def test_the_same_scenarios_judge_it(staged):
    _, situations = captures.judged(observed(staged), '[detect.pend_stall]\nafter = "0s"')
    assert {scenario for scenario, _ in situations} - {"util_skew", "scheduler_health"} == {
        "worker_health",
        "pend_stall",
    }
    closed = {name for name, queue in observed(staged).queues.items() if queue.state in ("closed", "draining")}
    assert {scope for scenario, scope in situations if scenario == "scheduler_health"} == closed


def test_an_unchanged_cluster_gives_an_unchanged_observation(staged):
    first, second = observed(staged), observed(staged)
    assert replace(second, at=first.at) == first


def test_an_observation_survives_the_bus_and_a_recording_and_holds_no_environment(staged, write):
    seen = observed(staged)
    line = FeedWriter().line(seen)
    assert unpack_observation(pack_observation(seen)) == seen.merged()
    assert feeds.read(write(line, "r.jsonl")) == ([seen.merged()], [])
    assert b"hunter2" not in line


@pytest.mark.parametrize("body", [b"", b"<html>", b'{"cut": [', b"{}", b"7"])
def test_a_reply_that_is_not_the_schedulers_is_a_failed_poll_and_never_an_empty_cluster(staged, body):
    staged.answer_with(body)
    error = observed(staged).error
    assert (error.isprintable(), "; " in error, "bug" in error) == (True, True, False), error


@pytest.mark.parametrize("scheduler", ["slurm", "yunikorn", "kubernetes"])
def test_check_recognises_which_scheduler_answers(scheduler, tmp_path):
    with stage(scheduler, tmp_path) as staged:
        result = schedwatch("check", staged.server.url, "--json")
        assert json.loads(result.stdout)["clusters"][0]["snapshot"]["nodes"]["total"] == len(observed(staged).nodes)


def test_one_watcher_takes_them_all_and_one_that_hangs_delays_no_other(tmp_path, webhook, write, launch):
    released = threading.Event()
    with ExitStack() as stack:
        toml = "".join(stack.enter_context(stage(name, tmp_path)).toml + 'poll = "200ms"\n' for name in SCHEDULERS)
        hanging = stack.enter_context(Replies({"/ws/v1/partitions": lambda: released.wait(60) and b"[]"}))
        stack.callback(released.set)
        rest = (
            f'[detect.worker_health]\nafter = "0s"\n[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"'
        )
        watcher = launch(
            "run", "--config", write(yunikorn.cluster_toml(hanging, "hanging") + toml + rest), "--listen", "127.0.0.1:0"
        )

        def told():
            return {notice["cluster"] for notice in webhook.notices if notice["scenario"] == "worker_health"}

        wait_until(lambda: told() == set(SCHEDULERS), lambda: watcher.log)
        assert (len(hanging.requests), watcher.stop()) == (1, 0)


def test_no_scheduler_is_named_outside_its_own_package():
    root = Path(__file__).parents[3]
    sources = [
        file for top in ("libs", "services") for file in (root / top).rglob("*.py") if "schedulers" not in file.parts
    ]
    assert len(sources) > 50
    assert [
        str(file)
        for file in sources
        if re.search(r"slurm|squeue|pbs|qstat|lsf|bjobs|yunikorn|kube|kueue", file.read_text(), re.IGNORECASE)
    ] == []
