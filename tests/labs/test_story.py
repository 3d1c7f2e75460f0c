"""A real cluster goes wrong in every way and is repaired. Each fault is told once, and resolves once."""

import time
from collections import Counter

import pytest

from tests.support.processes import wait_until
from tests.support.slurm_lab import Lab

SERVICES = ("ingest", "snapshot", "detect", "notify", "history")
DETECT = """
[detect]
resolve_after = "3s"
worker_health.after = "1s"
pend_stall.after = "3s"
exit_burst.window = "20s"
"""


def receiver_toml(webhook):
    return f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"\n'


def tally(webhook, kind):
    return Counter(notice["scenario"] for notice in webhook.notices if notice["kind"] == kind)


@pytest.mark.parametrize("way", ["services", "run"])
def test_story(way, request, webhook, write, launch):
    servers = request.getfixturevalue("servers_toml") if way == "services" else ""
    with Lab() as lab:
        cluster = lab.cluster_toml(extra='poll = "1s"\ntimeout = "2s"')
        config = write(f'listen = "127.0.0.1:0"\n{servers}{DETECT}{cluster}{receiver_toml(webhook)}')
        commands = [("serve", name) for name in SERVICES] if servers else [("run",)]

        def start_all():
            started = [
                launch(*command, "--config", config, "--log-level", "debug", env=lab.env) for command in commands
            ]
            for daemon in started:
                daemon.wait_for("started")
            return started

        def until(condition):
            wait_until(
                condition, lambda: f"more than {[(each['scenario'], each['kind']) for each in webhook.notices]}", 60
            )

        def poll_count():
            return sum(daemon.log.count('"scenario":"worker_health"') for daemon in daemons)

        daemons = start_all()
        lab.drain("cpu[5-6]")
        stalled = lab.submit("-w cpu6")
        lab.submit("--array=1-12 -w cpu3", "exit 3")
        faults = {"worker_health": 1, "pend_stall": 1, "exit_burst": 1}
        until(lambda: tally(webhook, "opened") == faults)

        # A kill between a delivery and its record may repeat it, and that is not what is tested here.
        time.sleep(0.5)
        for daemon in daemons:
            daemon.kill()
            daemon.start()
            daemon.wait_for("started")
        daemons += start_all()
        seen = poll_count()
        until(lambda: poll_count() >= seen + 4)
        assert all(daemon.get("/healthz")[0] == 200 for daemon in daemons)
        assert tally(webhook, "opened") == faults
        assert "updated" not in {notice["kind"] for notice in webhook.notices}

        lab.control("stop", "slurmctld")
        until(lambda: tally(webhook, "opened")["no_data"])
        # The burst is over by itself, and may have been resolved while the cluster could still be read.
        resolved, seen = tally(webhook, "resolved"), poll_count()
        until(lambda: poll_count() >= seen + 2)
        assert tally(webhook, "resolved") == resolved
        assert set(resolved) <= {"exit_burst"}

        lab.control("start", "slurmctld")
        lab.run("scancel", stalled)
        lab.run("scontrol", "reconfigure")
        wait_until(lambda: "unk" not in lab.run("sinfo", "-h", "-O", "StateComplete"), "the nodes to register")
        lab.update("nodename=cpu[5-6] state=resume")
        until(lambda: len(tally(webhook, "resolved")) == 4)
        assert [daemon.stop() for daemon in daemons] == [0] * len(daemons)

    assert tally(webhook, "opened") == tally(webhook, "resolved") == faults | {"no_data": 1}
    assert len(webhook.notices) == 8
    assert not any("Traceback" in daemon.log for daemon in daemons)
