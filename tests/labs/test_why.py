"""Each diagnosis that Slurm can show, staged on a live cluster, through both transports."""

import json
import shlex

import pytest

from tests.support.processes import schedwatch, wait_until
from tests.support.slurm_lab import Lab


@pytest.fixture(scope="module")
def accounted():
    with Lab("Licenses=solver:1", SLURM_LAB_DBD="1") as lab:
        lab.run("sacctmgr", *shlex.split("-i add qos small GrpTRES=cpu=2"))
        lab.run("sacctmgr", *shlex.split("-i add qos onegpu MaxTRESPerUser=gres/gpu=1"))
        lab.run("sacctmgr", *shlex.split("-i modify user nobody set qos+=small,onegpu"))
        yield lab


@pytest.fixture
def lab(accounted):
    accounted.reset()
    return accounted


@pytest.fixture
def why(write):
    def ask(lab, job):
        config = write(lab.cluster_toml("text", "a") + lab.cluster_toml("rest", "b"))
        answers = json.loads(schedwatch("why", job, "--json", "--config", config, env=lab.env).stdout)["clusters"]
        assert len(answers) == 2
        return [answer["job"]["diagnosis"] for answer in answers]

    return ask


def waiting(lab, options):
    job = lab.submit(options)
    wait_until(lambda: lab.field(job, "%r") != "None", f"a reason for job {job}")
    return job


def reserve(lab, options):
    lab.run("scontrol", "create", "reservation=r", "user=root", "duration=60", *options.split())


def too_large(lab):
    return waiting(lab, "-p short -N 3")


def too_long(lab):
    return waiting(lab, "-p short -t 120")


def too_many_cpus(lab):
    return waiting(lab, "-p short -n 40")


def over_a_quota_alone(lab):
    return waiting(lab, "-p gpu -q onegpu --gres=gpu:2")


def behind_drained_nodes(lab):
    lab.drain("gpu1", "Xid 79")
    lab.start("-p gpu --gres=gpu:4")
    return waiting(lab, "-p gpu --gres=gpu:1")


def in_pieces(lab):
    lab.start("-p gpu -N 2 --gres=gpu:1")
    return waiting(lab, "-p gpu --gres=gpu:4")


def quota_used_up(lab):
    lab.start("-q small -n 2")
    return waiting(lab, "-q small")


def licence_in_use(lab):
    lab.start("-L solver")
    return waiting(lab, "-L solver")


def closed_queue(lab):
    lab.update("partitionname=short state=down")
    return waiting(lab, "-p short")


def full_queue(lab):
    lab.start("-p short -n 32")
    return waiting(lab, "-p short -n 4")


def behind_a_wider_job(lab):
    lab.start("-p short -N 1 -n 16 -t 10")
    waiting(lab, "-p short -N 2 -n 32")
    return waiting(lab, "-p short -t 25")


def beside_a_reservation(lab):
    reserve(lab, "starttime=now nodes=gpu[1-2]")
    return waiting(lab, "-p gpu")


def before_maintenance(lab):
    reserve(lab, "starttime=now+10minutes nodes=ALL flags=maint")
    return waiting(lab, "")


def held(lab):
    return waiting(lab, "--hold")


@pytest.mark.parametrize(
    ("stage", "cause", "evidence"),
    [
        (too_large, "never_fits", "it needs 3 nodes, and its queue has 2"),
        (too_long, "never_fits", "it asks for 2 h, and short allows 30 min"),
        (too_many_cpus, "never_fits", "It can never fit"),
        (over_a_quota_alone, "bad_request", '"QOSMaxGRESPerUser", inferred'),
        (behind_drained_nodes, "nodes_unhealthy", 'drained: gpu1 "Xid 79"'),
        (in_pieces, "fragmented", "6 GPUs free, at most 3 on a node"),
        (quota_used_up, "quota", "QOSGrpCpuLimit"),
        (licence_in_use, "license", "a licence is in use"),
        (closed_queue, "queue_closed", "short is closed"),
        (full_queue, "full", "0 of 32 CPUs free"),
        (behind_a_wider_job, "backfill", "kept for a job that is ahead"),
        (beside_a_reservation, "reserved", "a reservation (r) holds it"),
        (before_maintenance, "maintenance", "It waits for maintenance"),
        (held, "chosen", "someone holds it"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_why(lab, why, stage, cause, evidence):
    for diagnosis in why(lab, stage(lab)):
        assert (diagnosis["cause"], evidence in diagnosis["why"]) == (cause, True), diagnosis


def test_a_scheduler_that_has_stopped_scheduling_is_critical(why, write):
    with Lab("SchedulerParameters=sched_interval=-1,bf_interval=-1") as lab:
        job = lab.submit("-n 4")
        assert [(found["cause"], found["proven"]) for found in why(lab, job)] == [("not_started", True)] * 2
        result = schedwatch("check", "--config", write('[detect.pend_stall]\nafter = "0s"'), env=lab.env)
    assert result.returncode == 2
    assert "It fits now on cpu[1-6], and is not being started." in result.stdout
