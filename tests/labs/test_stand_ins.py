"""The benchmarks' stand-ins for Slurm's commands spell each kind of job as a real Slurm does, up to 24.11."""

import pytest

from schedwatch.model.observation import Job
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.slurm import text
from tests.benchmarks.slurm_commands import squeue_line
from tests.benchmarks.workload import MIB, _needs
from tests.support.slurm_lab import Lab
from tests.support.world import minute

# Options, and then nodes, CPUs, tasks, tasks on a node, GPUs on a node, and MiB in all.
KINDS = {
    "-n1 --mem-per-cpu=1024": (1, 1, 1, 0, 0, 1024),
    "-n1 -c4 --mem-per-cpu=1024": (1, 4, 1, 0, 0, 4096),
    "-n1 -c4 --mem=1234": (1, 4, 1, 0, 0, 1234),
    "-n4 --mem-per-cpu=1024": (1, 4, 4, 0, 0, 4096),
    "-N2 --ntasks-per-node=4 --mem=1234": (2, 8, 8, 4, 0, 2468),
    "-p gpu -n1 -c2 --gres=gpu:2 --mem-per-cpu=1024": (1, 2, 1, 0, 2, 2048),
}
# Releases differ in how they spell these. The stand-ins follow 24.11.
VARYING = {"tres-per-node", "tres-per-task", "OverSubscribe", "Exclusive", "exit_code"}
OF_THE_SITE = {"PriorityLong", "SchedNodes", "JobID", "ArrayJobID", "Partition", "NodeList", "Reason", "QOS", "Account"}


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        yield lab


def generated(options, state):
    nodes, cpus, tasks, on_each, gpus, memory = KINDS[options]
    return Job(
        id="1",
        state=state,
        name="job",
        user="nobody",
        submitted_at=minute(0),
        started_at=minute(0),
        time_limit_seconds=1200,
        request={"cpu": cpus, "memory": memory * MIB} | ({"gpu": gpus} if gpus else {}),
        needs=_needs(nodes, tasks, on_each, gpus, "node" if "--mem=" in options else "cpu"),
        reason=Reason("priority", "Priority") if state == "pending" else None,
    )


@pytest.mark.parametrize("state", ["pending", "running"])
@pytest.mark.parametrize("options", KINDS)
def test_a_generated_job_is_spelled_as_a_real_one(lab, options, state):
    number = lab.submit(f"--begin=now+1hour {options}") if state == "pending" else lab.start(options)
    layout = ",".join(f"{field}:{text.FIELD_END}" for field in text.JOB_FIELDS).removesuffix(text.FIELD_END)
    printed = lab.run("squeue", "-h", "--noconvert", "-j", number, "-O", layout, env={"SLURM_TIME_FORMAT": "%s"})
    lab.run("scancel", number)
    lines = printed, squeue_line(generated(options, state))
    real, ours = (text.parse_job(line.encode()) for line in lines)
    # The lab has no accounting, so its totals lack the GPUs.
    fields = zip(
        text.JOB_FIELDS, *(line.replace(",gres/gpu=2", "").split(text.FIELD_END) for line in lines), strict=True
    )
    differing = {name: values for name, *values in fields if values[0] != values[1] and not name.endswith("Time")}
    assert (ours.request, ours.needs, ours.time_limit_seconds) == (real.request, real.needs, real.time_limit_seconds)
    assert {name: differing[name] for name in differing.keys() - VARYING - OF_THE_SITE} == {}
