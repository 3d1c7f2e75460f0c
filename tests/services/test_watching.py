"""Whole processes, watching captured replies that change."""

import itertools
import json
import time

import pytest

from tests.support import captures
from tests.support.http import Replies
from tests.support.processes import schedwatch, wait_until
from tests.support.watching import JOBS, TIMERS, answer, cluster, polls, receiver, told


@pytest.fixture(params=["sqlite", "servers"])
def site(request):
    return 'listen = "127.0.0.1:0"\n' + (request.getfixturevalue("servers_toml") if request.param == "servers" else "")


def test_a_fault_is_told_once_across_a_restart_and_resolves_once(site, slurm, webhook, write, launch):
    config = write(site + TIMERS + cluster(slurm) + receiver(webhook))
    watcher = launch("run", "--config", config)
    wait_until(lambda: webhook.notices, lambda: watcher.log)
    assert watcher.get("/healthz")[0] == 200
    assert watcher.stop() == 0
    watcher.start()
    polls(slurm, 5)
    slurm.replies = captures.newest("healthy")
    wait_until(lambda: webhook.told("resolved"), lambda: watcher.log)
    polls(slurm, 5)
    assert watcher.stop() == 0
    assert told(webhook) == [("worker_health", "opened"), ("worker_health", "resolved")]
    assert {json.loads(line)["level"] for line in watcher.log.splitlines()} == {"info"}


def test_with_no_receiver_notices_go_to_the_terminal(slurm, write, launch):
    watcher = launch("run", "--config", write(TIMERS + cluster(slurm)), "--listen", "127.0.0.1:0")
    wait_until(
        lambda: "WARNING  alpha: 5 of 8 nodes are unhealthy" in watcher.output, lambda: watcher.output + watcher.log
    )


def test_a_removed_cluster_closes_once_and_then_is_silent(site, slurm, webhook, write, launch):
    with Replies(captures.newest("healthy")) as other:
        rest = site + TIMERS + cluster(other, "beta") + receiver(webhook)
        watcher = launch("run", "--config", write(rest + cluster(slurm)))
        wait_until(lambda: webhook.notices, "the opening")
        for _ in range(2):
            watcher.stop()
            write(rest)
            watcher.start()
            polls(other, 8)
    assert [(notice["cluster"], notice["reason"]) for notice in webhook.notices] == [
        ("alpha", "threshold_met"),
        ("alpha", "no_longer_watched"),
    ]


def test_slow_polls_never_overlap_and_space_out(slurm, webhook, write, launch):
    healthy = captures.newest("healthy")
    slurm.replies = healthy | {JOBS: lambda: time.sleep(0.7) or healthy[JOBS]}
    launch(
        "run", "--config", write(TIMERS + cluster(slurm, poll="100ms") + receiver(webhook)), "--listen", "127.0.0.1:0"
    )
    polls(slurm, 4)
    requests = list(slurm.requests)
    routes = [
        request.path.rsplit("/", 1)[1] for request in requests if request.path in healthy or "reserv" in request.path
    ]
    assert routes[:15] == ["nodes", "jobs", "partitions", "reservations", "diag"] * 3
    starts = [request.at for request in requests if request.path == JOBS]
    assert all(later - earlier > 1.2 for earlier, later in itertools.pairwise(starts))
    assert webhook.notices == []


def test_dead_ingest_is_no_data_and_resolves_nothing(servers_toml, slurm, webhook, write, launch):
    config = write(servers_toml + TIMERS + cluster(slurm) + receiver(webhook))
    ingest, *_ = [
        launch("serve", name, "--config", config, "--listen", "127.0.0.1:0")
        for name in ("ingest", "snapshot", "detect", "notify")
    ]
    wait_until(lambda: ("worker_health", "opened") in told(webhook), "the opening")
    # On a slow start, ingest may have been late enough for a no_data of its own.
    wait_until(
        lambda: told(webhook).count(("no_data", "opened")) == told(webhook).count(("no_data", "resolved")), "calm"
    )
    before = len(webhook.notices)
    ingest.kill()
    wait_until(lambda: webhook.notices[before:], "no_data")
    assert "ingest" in webhook.notices[-1]["evidence"]["error"]
    ingest.start()
    wait_until(lambda: webhook.notices[before + 1 :], "the resolve")
    assert told(webhook)[before:] == [("no_data", "opened"), ("no_data", "resolved")]


def test_questions_are_answered_from_the_store_and_the_reason_log_survives_a_restart(site, slurm, write, launch):
    slurm.replies = captures.newest("pending_reasons")
    config = write(site + cluster(slurm, poll="1s"))

    def why():
        (found,) = answer("why", "26", "--config", config)["clusters"]
        return found["watched"], found["job"]["reason_log"]

    assert (why()[0], why()[1][0]["count"]) == (False, 1)
    watcher = launch("run", "--config", config)
    polls(slurm, 3)
    watched, (before,) = why()
    watcher.stop()
    watcher.start()
    polls(slurm, 2)
    _, (after,) = why()
    assert (watched, after["first_at"]) == (True, before["first_at"])
    assert after["count"] > before["count"] > 1
    slurm.replies = {}
    stale = wait_until(
        lambda: (result := schedwatch("status", "--config", config)).returncode == 3 and result, "a failed poll"
    )
    assert "so this is as of" in stale.stderr
