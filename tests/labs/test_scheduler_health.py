"""Each fault of the scheduler itself on a real Slurm, from fault to notice to resolve.

One watcher reads the lab twice as an ordinary user: `text` through the commands, and `rest` through slurmrestd alone.
"""

import json
import os
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.http import Webhook
from tests.support.processes import Daemon, environment, freeze, schedwatch, wait_until
from tests.support.slurm_lab import Lab, as_user
from tests.support.watching import LISTEN, receiver

BOTH = ("text", "rest")
DETECT = """
[detect]
resolve_after = "500ms"
cooldown = "0s"
scheduler_health.after = "500ms"
"""
# While the file `slow` is there, the controller stands still for two seconds just as sdiag asks it.
# While `no-sacct` is there, that command is missing.
PREFIX = """#!/bin/sh
PATH={path}
case "$*" in *sdiag) if [ -e {folder}/slow ]; then
    kill -STOP {controller}; (sleep 2.2; kill -CONT {controller}) >/dev/null 2>&1 &
fi ;; *"sacct "*) [ ! -e {folder}/no-sacct ] || exit 127 ;; esac
exec {user} "$@"
"""


class Watched:
    def __init__(self, lab, webhook):
        self.lab, self.webhook, self._start = lab, webhook, 0

    def begin(self):
        self._start = len(self.webhook.notices)

    def notices(self, cluster, scope="", scenario="scheduler_health"):
        wanted = cluster, scope, scenario
        return [n for n in self.webhook.notices[self._start :] if (n["cluster"], n["scope"], n["scenario"]) == wanted]

    def _until(self, cluster, scope, condition):
        def last():
            return [each for each in self.notices(cluster, scope)[-1:] if condition(each)]

        def got():
            return f"{cluster} after {[(n['cluster'], n['summary']) for n in self.webhook.notices[self._start :]]}"

        return wait_until(last, got)[0]

    def told(self, words, clusters=BOTH, scope=""):
        """The first cluster's notice, once the last notice of each has these words."""
        first, *_ = [self._until(each, scope, lambda notice: words in text_of(notice)) for each in clusters]
        return first

    def resolved(self, clusters=BOTH, scope=""):
        for cluster in clusters:
            self._until(cluster, scope, lambda notice: notice["reason"] == "cleared")

    def polls(self, count):
        def made():
            return self.watcher.log.count('"command":"sdiag"')

        wanted = made() + count
        wait_until(lambda: made() >= wanted, "more polls")

    def check(self):
        found = schedwatch("check", "--json", env=self.lab.env)
        return [each["summary"] for each in json.loads(found.stdout)["clusters"][0]["situations"]]


def text_of(notice):
    return "\n".join([f"{notice['severity']}: {notice['summary']}", *notice["details"]])


def pid_of(lab, daemon):
    """As this machine numbers it. The lab's own number is that within its namespace."""
    run = lab.folder / "slurm/run"
    init, inner = (run / "init").read_text().split()[0], (run / f"{daemon}.nspid").read_text().strip()
    children = lab.run("pgrep", "--ns", init, "--nslist", "pid", "-x", daemon).split()
    return next(int(pid) for pid in children if f"NSpid:\t{pid}\t{inner}\n" in Path(f"/proc/{pid}/status").read_text())


@pytest.fixture(scope="module")
def shared():
    sizes = {"SLURM_LAB_CPU": "cpu 2 16", "SLURM_LAB_GPU": "gpu 1 8 1 a100"}
    with Lab("MessageTimeout=4\nKillWait=300", SLURM_LAB_DBD="1", **sizes) as lab, Webhook() as webhook:
        prefix, config, watched = lab.folder / "prefix", lab.folder / "schedwatch.toml", Watched(lab, webhook)
        user, path = shlex.join(as_user("nobody")), shlex.quote(os.environ["PATH"])
        controller = f"$(cat {lab.folder}/slow)"
        prefix.write_text(PREFIX.format(path=path, folder=lab.folder, controller=controller, user=user))
        prefix.chmod(0o755)
        timers = 'poll = "250ms"\ntimeout = "6s"\n'
        clusters = lab.cluster_toml("text", "text", f'{timers}command_prefix = "{prefix}"')
        config.write_text(LISTEN + DETECT + clusters + lab.cluster_toml("rest", "rest", timers) + receiver(webhook))
        env = lab.env | {"PATH": str(lab.folder)}
        watched.watcher = Daemon(lab.folder, "run", "--config", config, "--log-level", "debug", env=env)
        try:
            watched.polls(3)
            yield watched
            assert watched.watcher.stop() == 0
            assert "Traceback" not in watched.watcher.log
        finally:
            watched.watcher.kill()


@pytest.fixture
def watched(shared):
    shared.lab.reset()
    shared.begin()
    return shared


@contextmanager
def frozen(lab, daemon):
    pid = pid_of(lab, daemon)
    freeze(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_each_way_to_close_a_queue_is_told_and_maintenance_is_not(watched):
    lab = watched.lab
    lab.run(*shlex.split("scontrol create reservation starttime=now duration=9 nodes=gpu1 users=root flags=maint"))
    wait_until(lambda: "maint" in lab.run("sinfo", "-h", "-p", "gpu", "-o", "%t"), "the maintenance")
    for queue, state in (("gpu", "inactive"), ("short", "drain"), ("batch", "down")):
        lab.update(f"partitionname={queue} state={state}")
    lab.submit(user="root")
    assert "Next: scontrol show partition short" in text_of(watched.told("short takes no new jobs", scope="short"))
    watched.told("warning: the queue batch starts no jobs", scope="batch")
    watched.polls(2)
    assert not watched.notices("text", "gpu") + watched.notices("rest", "gpu")

    lab.run("scontrol", "delete", lab.run("scontrol", "-o", "show", "reservation").split()[0])
    watched.told("warning: the queue gpu takes no new jobs and starts none", scope="gpu")
    lab.reset()
    for queue in ("gpu", "short", "batch"):
        watched.resolved(scope=queue)
    assert not watched.notices("text") + watched.notices("rest")


def test_stopped_accounting_is_told_on_an_idle_cluster(watched):
    lab = watched.lab
    lab.control("stop", "slurmdbd")
    assert "Connection refused" in text_of(watched.told("warning: accounting is down"))
    lab.submit(command="true", user="root")
    assert watched.check() == ["accounting is down, so job history cannot be read or saved"]
    lab.control("start", "slurmdbd")
    watched.resolved()


def test_a_frozen_database_is_told_and_fails_no_poll(watched):
    with frozen(watched.lab, "mariadbd"):
        watched.told("slurmdbd or its database hangs")
        watched.polls(4)
        assert len(watched.lab.run("pgrep", "-P", str(watched.watcher.process.pid), "-x", "sacct").split()) == 1
    watched.resolved()
    assert not watched.notices("text", scenario="no_data") + watched.notices("rest", scenario="no_data")


def test_a_locked_job_table_is_told_by_the_probe_or_else_by_its_growing_backlog(watched):
    lab = watched.lab
    (lab.folder / "no-sacct").touch()
    client = ["mariadb", "--no-defaults", f"--socket={lab.folder}/slurm/run/mariadb.sock", "slurm"]
    with subprocess.Popen(client, stdin=subprocess.PIPE, bufsize=0) as session:
        session.stdin.write(b"LOCK TABLES lab_job_table WRITE;\n")

        def more_work_is_told():
            lab.submit("--array=1-3", "true", user="root")
            watched.polls(2)
            return watched.notices("text")

        # The backlog must rise at several polls, and Slurm may start a few arrays at once.
        wait_until(more_work_is_told, "the backlog to be told")
        watched.told("slurmdbd or its database hangs", ["rest"])
        watched.told("warning: accounting is falling behind", ["text"])
        assert lab.run("sacctmgr", "-n", "-P", "show", "cluster", "format=Cluster") == "lab"
    (lab.folder / "no-sacct").unlink()
    watched.resolved()


def test_a_slow_controller_is_told_with_who_floods_it(watched):
    lab = watched.lab
    loop = [*as_user("games"), "sh", "-c", f"while [ -e {lab.folder}/slow ]; do squeue; done"]
    (lab.folder / "slow").write_text(str(pid_of(lab, "slurmctld")))
    floods = [subprocess.Popen(loop, env=environment(lab.env), cwd="/", stdout=subprocess.DEVNULL) for _ in range(3)]
    try:
        notice = watched.told("s to answer; commands fail at 4 s", ["text"])
    finally:
        (lab.folder / "slow").unlink()
        for flood in floods:
            flood.wait()
    assert "% of them from games" in text_of(notice)
    watched.resolved(["text"])


def test_a_controller_that_cannot_save_jobs_is_told_as_refusing_them(watched):
    lab = watched.lab
    state, submit = lab.folder / "slurm/state", ["sbatch", "-o", "/dev/null", "--wrap", "true"]
    away = state.rename(state.with_name("away"))
    try:
        for _ in range(10):
            assert subprocess.run(submit, env=environment(lab.env), cwd="/", capture_output=True).returncode
    finally:
        away.rename(state)
    watched.told("info: the scheduler has refused the last 10 submissions")
    lab.submit(command="true", user="root")
    watched.resolved()


def test_resting_backfill_is_quiet_and_stopped_loops_are_told(watched):
    """With CompleteWait, Slurm starts nothing while a job that has ended is still on its node."""
    lab, stubborn = watched.lab, watched.lab.folder / "stubborn"
    lab.schedule(True, "\nCompleteWait=300")
    lab.start("-N2 --exclusive", user="root")
    lab.submit("-N2", user="root")
    job = lab.start(
        "-p gpu", command=f"trap '' TERM; touch {stubborn}; while [ -e {stubborn} ]; do sleep 0.2; done", user="root"
    )
    wait_until(stubborn.exists, "the job to ignore signals")
    try:
        # Longer than backfill may leave work undone.
        watched.polls(24)
        assert [notice["summary"] for notice in watched.notices("text")] == []
        lab.run("scancel", job)
        watched.told("has stopped", ["text"])
        lab.submit("-p gpu", user="root")
        watched.told("critical: scheduling has stopped, so no job starts", ["text"])
    finally:
        stubborn.unlink()
        lab.schedule(True, "\nCompleteWait=0")
    watched.resolved(["text"])


def test_scheduling_that_is_switched_off_is_told_at_once(watched):
    """This comes last, as a backfill that was off sleeps for up to 30 s before it reads its settings again."""
    lab = watched.lab
    lab.schedule(False)
    assert "sched_interval=-1,bf_interval=-1" in text_of(watched.told("warning: scheduling is off", ["text"]))
    lab.submit(user="root")
    watched.told("critical: scheduling is off, so no job starts; 1 job waits", ["text"])
    lab.schedule(True)
    watched.resolved(["text"])
