"""A node that fails jobs is named on a live Slurm, and users' own failures are not laid on a node."""

from contextlib import contextmanager

import pytest

from tests.support.processes import wait_until
from tests.support.slurm_lab import Lab
from tests.support.watching import LISTEN, receiver

DETECT = '[detect]\nresolve_after = "1s"\nexit_burst.window = "13s"\n'
NAMED = "cpu3 is failing jobs: "


def script(name):
    """It fails at once on cpu3, and runs on anywhere else."""
    return {"name": name, "command": "test $SLURMD_NODENAME != cpu3 || exit 7; exec sleep 300"}


@pytest.fixture(scope="module")
def lab():
    with Lab("SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0") as live:
        yield live


@pytest.fixture
def watching(lab, webhook, write, launch):
    """Watches through a transport, and gives the notices of exit_burst. At the end, waits for the resolve."""

    def told(kind=None):
        return [notice for notice in webhook.told(kind) if notice["scenario"] == "exit_burst"]

    @contextmanager
    def watch(transport):
        cluster = lab.cluster_toml(transport, extra='poll = "500ms"')
        watcher = launch("run", "--config", write(LISTEN + DETECT + cluster + receiver(webhook)), env=lab.env)
        watcher.wait_for("started")
        yield told
        wait_until(lambda: told("resolved"), told)
        assert watcher.stop() == 0

    yield watch
    lab.reset()


def first_critical(told):
    return wait_until(lambda: next((notice for notice in told() if notice["severity"] == "critical"), None), told)


def test_one_array_pours_into_a_node(lab, watching):
    with watching("text") as told:
        lab.submit("--array=1-40 -c4", **script("sweep"))
        notice = first_critical(told)
        assert notice["summary"] == f"{NAMED}{notice['count']} jobs failed there, all nobody's"
        assert (notice["evidence"]["cause"], notice["evidence"]["culprit"]) == ("node", "cpu3")
        assert "of the same work failed" in "\n".join(notice["details"])
        lab.run("sh", "-c", notice["details"][-1].removeprefix("Next: "))
        assert lab.run("sinfo", "-h", "-t", "drain", "-o", "%N") == "cpu3"


def test_a_node_fails_jobs_while_another_user_floods_the_window(lab, watching):
    with watching("rest") as told:
        lab.submit("--array=1-60 -c2", "exit 1", user="games", name="broken")
        (opening,) = wait_until(told, "the flood")
        assert (opening["severity"], opening["summary"].endswith("all games's")) == ("info", True)
        for user in ("daemon", "bin", "sys"):
            lab.submit("--array=1-4 -w cpu3", user=user, **script("align"))
            lab.submit("--array=1-2 -w cpu4", "true", user=user, name="align")
        notice = first_critical(told)
        assert (notice["reason"], notice["summary"].startswith(NAMED)) == ("severity_rose", True)
        assert any(line.startswith("Also: 60 of the") and "games" in line for line in notice["details"])


def test_failing_jobs_that_are_pinned_to_a_node_or_land_on_it_are_their_owners(lab, watching):
    with watching("text") as told:
        for _ in range(5):
            lab.submit("-c16 -x cpu1")
        for _ in range(12):
            lab.submit("-w cpu1", "exit 1")
        # Only cpu1 has room.
        lab.submit("--array=1-20", "exit 1")
    assert {notice["severity"] for notice in told()} == {"info"}
    assert told()[-1]["count"] == 32
