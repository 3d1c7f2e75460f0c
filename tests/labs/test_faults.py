"""Faults of nodes, staged on a live cluster that a real watcher polls: each from the fault to its notice and its end."""

import shlex
import time
from pathlib import Path

import pytest

from tests.support.pagers import PagerDuty
from tests.support.processes import schedwatch, wait_until
from tests.support.slurm_lab import Lab

DETECT = """
listen = "127.0.0.1:0"
[detect]
resolve_after = "1s"
cooldown = "0s"
worker_health.after = "2s"
worker_health.completing_after = "2s"
# Slurm takes up to a second to start a job, and rounds its time of submission down.
pend_stall.after = "3s"
"""
RECEIVERS = """
[[receiver]]
name = "programs"
type = "webhook"
url = "{webhook.url}"
[[receiver]]
name = "people"
type = "pagerduty"
url = "{pager.url}"
routing_key = "{pager.routing_key}"
min_severity = "warning"
clusters = ["text"]
gather = "100ms"
"""
CONF = """
RebootProgram=/bin/true
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
SuspendTimeout=1
ResumeTimeout=3
"""
SCRIPTS = {
    "Prolog": "[ ! -e FOLDER/fail-$SLURMD_NODENAME ]",
    "Epilog": "while [ -e FOLDER/hang-$SLURMD_NODENAME ]; do sleep 0.2; done",
}


@pytest.fixture(scope="module")
def site():
    with Lab(CONF) as lab:
        with Path(lab.env["SLURM_CONF"]).open("a") as conf:
            for key, line in SCRIPTS.items():
                (script := lab.folder / key).write_text(f"#!/bin/sh\n{line.replace('FOLDER', str(lab.folder))}\n")
                script.chmod(0o755)
                print(f"{key}={script}", file=conf)
        lab.schedule(on=True)
        yield lab


class Watch:
    """The lab is read through the commands as `text`, and through slurmrestd as `rest`."""

    def __init__(self, webhook, config):
        self.webhook, self.config = webhook, config

    def latest(self, cluster, scenario):
        found = [each for each in self.webhook.notices if (each["cluster"], each["scenario"]) == (cluster, scenario)]
        return found[-1] if found else {}

    def told(self, scenario, *phrases, seconds=30, **fields):
        """Waits until the last word on both has these phrases and fields, and returns it."""

        def found():
            notices = [self.latest(cluster, scenario) for cluster in ("rest", "text")]
            texts = ["\n".join([each.get("summary", ""), *each.get("details", ())]) for each in notices]
            has_all = all(phrase in text for phrase in phrases for text in texts)
            return has_all and all(each.items() >= fields.items() for each in notices) and notices[-1]

        return wait_until(found, lambda: f"{phrases} {fields} in\n{self.last_words()}", seconds)

    def last_words(self):
        return "\n".join(
            str([each["severity"], each["summary"], *each["details"]]) for each in self.webhook.notices[-6:]
        )

    def resolved(self, *scenarios, seconds=30):
        for scenario in scenarios:
            self.told(scenario, kind="resolved", reason="cleared", seconds=seconds)

    def silence(self, lab, nodes):
        options = "--nodes", nodes, "--for", "1h", "--comment", "PDU", "--config", self.config
        assert schedwatch("silence", "add", *options, env=lab.env).returncode == 0

    def severities(self, scenario):
        return {each["severity"] for each in self.webhook.notices if each["scenario"] == scenario}


@pytest.fixture
def lab(site):
    site.reset()
    return site


@pytest.fixture
def pager():
    with PagerDuty() as server:
        yield server


@pytest.fixture
def watch(lab, webhook, pager, write, launch):
    clusters = "".join(lab.cluster_toml(way, way, 'poll = "300ms"') for way in ("text", "rest"))
    config = write(DETECT + clusters + RECEIVERS.format(webhook=webhook, pager=pager))
    watcher = launch("run", "--config", config, "--log-level", "debug", env=lab.env)
    wait_until(lambda: watcher.log.count("ran command") > 20, "the first polls")
    yield Watch(webhook, config)
    assert "Traceback" not in watcher.log


def test_a_failed_prolog_names_the_held_jobs_the_node_and_the_command_that_frees_them(lab, watch):
    (flag := lab.folder / "fail-cpu1").touch()
    job = lab.submit("-w cpu1")
    node = watch.told("worker_health", 'cpu1 is drained: "Prolog error"', f"scontrol release {job}")
    held = "1 job in batch is held after failing to start on cpu1"
    watch.told("pend_stall", held, severity="warning")
    assert watch.latest("text", "pend_stall")["explained_by"] == node["incident"]
    flag.unlink()
    lab.update("nodename=cpu1 state=resume")
    command = watch.told("pend_stall", "1 job in batch is held", explained_by="")["details"][-1]
    lab.run(*shlex.split(command.removeprefix("Next: ")))
    watch.resolved("worker_health", "pend_stall")


def test_a_hanging_epilog_names_the_node_and_the_job_that_will_not_end(lab, watch, pager):
    (flag := lab.folder / "hang-cpu2").touch()
    job = lab.submit("-w cpu2", "true")
    watch.told("worker_health", f"cpu2 is stuck: job {job} of nobody is still completing", "scontrol show node cpu2")
    lab.submit("-w cpu2")
    watch.told("pend_stall", "waiting for cpu2", "scontrol show node cpu2", severity="warning")
    flag.unlink()
    watch.resolved("worker_health", "pend_stall")
    wait_until(lambda: pager.events and not pager.open, "the page to be resolved")
    assert {event["dedup_key"] for event in pager.events} == {watch.latest("text", "worker_health")["incident"]}


def test_a_node_that_goes_and_comes_back_is_flapping(lab, watch):
    for _ in range(3):
        lab.update("nodename=cpu3 state=down reason=link")
        time.sleep(0.7)
        lab.update("nodename=cpu3 state=resume")
        wait_until(lambda: lab.run("sinfo", "-h", "-p", "batch", "-o", "%t") == "idle", "the node to answer")
        time.sleep(0.7)
    watch.told("worker_health", "cpu3 is flapping", "cpu3 has gone out 3 times")
    watch.resolved("worker_health")


def test_a_dead_node_names_whose_jobs_it_took_what_its_return_would_start_and_that_it_has_failed_before(lab, watch):
    lab.drain("cpu2")
    watch.told("worker_health", "cpu2 is drained")
    lab.update("nodename=cpu2 state=resume")
    watch.resolved("worker_health")
    lab.start("-w cpu1 -c 16")
    jobs = lab.start("-w cpu2 -c 8", user="daemon"), lab.start("-w cpu2 -c 8 --no-requeue", user="games")
    lab.submit("-p short -c 8 -a 1-200")
    watch.told("pend_stall", "200 jobs in short", severity="info")
    lab.update("nodename=cpu2 state=down reason=power")
    lost = f"Lost with cpu2: 2 jobs of daemon, games ({', '.join(jobs)}); 1 requeued"
    gain = "Its return would start 2 of the 200 stalled jobs in short."
    watch.told("worker_health", 'cpu2 is down: "power"; 2 jobs were hit', lost, gain, "cpu2 has failed 2 times in 7 d")
    lab.update("nodename=cpu2 state=resume")
    watch.resolved("worker_health")


def test_planned_work_is_no_page(lab, watch):
    lab.drain("cpu[1-5]", "new BIOS")
    watch.told("worker_health", '5 of 8 nodes are drained: cpu[1-5], "new BIOS"')
    lab.update("nodename=cpu[1-5] state=resume")
    watch.resolved("worker_health")
    watch.silence(lab, "cpu[3-5]")
    lab.update("nodename=cpu[3-6] state=down reason=PDU")
    watch.told("worker_health", "4 of 8 nodes are down")
    lab.update("nodename=cpu[3-6] state=resume")
    watch.resolved("worker_health")
    assert watch.severities("worker_health") == {"warning"}, watch.last_words()


def test_a_silence_of_nodes_covers_the_stall_that_they_explain(lab, watch, pager):
    watch.silence(lab, "cpu6")
    lab.drain("cpu6")
    job = lab.submit("-w cpu6")
    assert watch.told("pend_stall", "waiting for cpu6", severity="warning")["explained_by"]
    time.sleep(1)
    lab.run("scancel", job)
    watch.resolved("pend_stall")
    assert pager.events == []


def test_a_requested_reboot_hides_no_stall_and_one_that_fails_is_told(lab, watch):
    running = lab.start("-p gpu -N 2 -n 64")
    waiting = lab.submit("-p gpu")
    opening = watch.told("pend_stall", "1 job in gpu", "The queue is full", severity="info")
    lab.run("scontrol", "reboot", "gpu[1-2]")
    time.sleep(2.5)
    assert (watch.latest("text", "pend_stall"), watch.severities("worker_health")) == (opening, set())
    lab.run("scontrol", "cancel_reboot", "gpu1")
    lab.run("scancel", waiting, running)
    watch.told("worker_health", "gpu2 is down", "reboot timed out", seconds=90)
    lab.update("nodename=gpu2 state=resume")
    watch.resolved("worker_health", "pend_stall")


def test_a_node_that_has_lost_a_gpu_is_told(lab, watch):
    gres = Path(lab.env["SLURM_CONF"]).with_name("gres.conf")
    whole = gres.read_text()

    def restart(text):
        lab.control("stop", "slurmd-gpu1")
        gres.write_text(text)
        lab.control("start", "slurmd-gpu1")

    restart(whole.replace("[0-3]", "[0-2]"))
    watch.told("worker_health", "gpu1 is drained", "(3 < 4)")
    restart(whole)
    wait_until(lambda: "inval" not in lab.run("sinfo", "-h", "-p", "gpu", "-O", "StateComplete"), "it to register")
    lab.update("nodename=gpu1 state=resume")
    watch.resolved("worker_health")


def test_a_node_that_power_saving_cannot_start_is_told(lab, watch):
    lab.update("nodename=cpu6 state=power_down")
    wait_until(lambda: "idle~" in lab.run("sinfo", "-h", "-p", "batch", "-o", "%t"), "the node to be off", 60)
    lab.control("stop", "slurmd-cpu6")
    lab.update("nodename=cpu6 state=power_up")
    watch.told("worker_health", "cpu6 is down", "ResumeTimeout reached", seconds=60)
    lab.update("nodename=cpu6 state=resume")
    watch.resolved("worker_health")
