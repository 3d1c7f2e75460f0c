"""Each wait that Slurm can show, staged on a live cluster, and what `why` says of it through both transports."""

import json
import re
import shlex
import time

import pytest

from tests.support.processes import schedwatch, wait_until
from tests.support.slurm_lab import Lab

CONF = """
Licenses=solver:7
PriorityType=priority/multifactor
PriorityWeightQOS=1000
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0,sched_min_interval=0
PartitionName=capped Nodes=cpu5 MaxCPUsPerNode=8
PartitionName=own Nodes=cpu3 ExclusiveUser=YES
PartitionName=urgent Nodes=cpu6 PriorityTier=9
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
"""
NODES = "cpu4 CoresPerSocket=16 RealMemory=64000 MemSpecLimit=8000"
ACCOUNTING = """
add account optics GrpTRES=cpu=14
add account spent GrpTRESMins=cpu=0
add account own
add user daemon,games account=users,optics,spent,own
modify user daemon,games set defaultaccount=users
modify user daemon account=own set GrpTRES=cpu=4
add qos high Priority=10
add qos onegpu MaxTRESPerUser=gres/gpu=1
modify user daemon set qos+=high,onegpu
"""
CLOCK = r"(?:\d{4}-\d\d-\d\d )?\d\d:\d\d UTC"


class Site(Lab):
    def submit(self, options="", user="daemon", **more):
        return super().submit(options, user=user, **more)

    def waiting(self, options, reason=None, **more):
        job = self.submit(options, **more)
        wait_until(lambda: re.search(reason or "^(?!None)", self.field(job, "%r")), f"a reason for job {job}")
        return job

    def planned(self, options):
        job = self.waiting(options, user="games")
        wait_until(lambda: self.field(job, "%Y") != "(null)", f"a plan for job {job}")
        return job

    def outgrowing_its_queue(self, options):
        """Some releases refuse such a job at once, so its queue shrinks after it is in."""
        self.update("partitionname=short state=down nodes=cpu[1-6]")
        job = self.submit(f"-p short {options}")
        self.update("partitionname=short state=up nodes=cpu[1-2]")
        wait_until(lambda: self.field(job, "%r") not in ("None", "PartitionDown"), f"a reason for job {job}")
        return job

    def reserve(self, options, user="root"):
        self.run("scontrol", "create", "reservation=r", f"user={user}", "duration=60", *options.split())


@pytest.fixture(scope="module")
def accounted():
    with Site(CONF, SLURM_LAB_DBD="1", SLURM_LAB_NODES=NODES) as lab:
        for line in ACCOUNTING.strip().splitlines():
            lab.run("sacctmgr", "-i", *shlex.split(line))
        yield lab


@pytest.fixture
def lab(accounted):
    accounted.reset()
    return accounted


@pytest.fixture
def why(write):
    def ask(lab, job, *options):
        config = write(lab.cluster_toml("text", "a") + lab.cluster_toml("rest", "b"))
        said = schedwatch("why", job, *options, "--config", config, env=lab.env | {"TZ": "UTC"}).stdout
        answers = json.loads(said)["clusters"] if options else re.split(r"^\[[ab]\]\n", said, flags=re.MULTILINE)[1:]
        assert len(answers) == 2, said
        return answers

    return ask


STAGES = []


def staged(stage):
    """It gives the job, its cause, and what must be said. TIME stands for a time of day, and * for any text."""
    STAGES.append(stage)
    return stage


@staged
def too_wide(lab):
    return (
        lab.outgrowing_its_queue("-N 3"),
        "never_fits",
        "it needs 3 nodes, and its queue has 2",
        "with:\t*at most 2 nodes",
    )


@staged
def too_long(lab):
    job = lab.waiting("-p short -t 120")
    return job, "never_fits", "it asks for 2 h, and short allows 30 min", "at most 30 min; or the queue batch"


@staged
def too_many_cpus(lab):
    return lab.outgrowing_its_queue("-n 40"), "never_fits", "it needs 40 CPUs, and all its nodes together have 32"


@staged
def behind_drained_nodes(lab):
    lab.drain("gpu1", "Xid 79")
    lab.start("-p gpu --gres=gpu:4")
    return lab.waiting("-p gpu --gres=gpu:1"), "nodes_unhealthy", 'drained: gpu1 "Xid 79"'


@staged
def closed_queue(lab):
    lab.update("partitionname=short state=down")
    return lab.waiting("-p short"), "queue_closed", "short is closed", "with:\tthe queue batch"


@staged
def held(lab):
    return lab.waiting("--hold"), "chosen", "someone holds it"


@staged
def full_queue(lab):
    other = lab.start("-p short -n 32", user="games")
    job = lab.waiting("-p short -n 4")
    return job, "full", "0 of 32 CPUs free, and it needs 4", f"In use by:\t{other} (games, 32 CPUs, ends by TIME)"


@staged
def on_nodes_that_are_partly_full(lab):
    """26.05 marks an ordinary job as older releases mark an exclusive one."""
    lab.start("-p gpu -N 2 --gres=gpu:1")
    job = lab.waiting("-p gpu --gres=gpu:4")
    return job, "fragmented", "6 GPUs free, at most 3 on a node, and it needs 4.", "at most 3 GPUs on each node"


@staged
def kept_to_one_node(lab):
    lab.start("-p short -N 2 --ntasks-per-node=6")
    return lab.waiting("-p short -N 1 -n 16"), "fragmented", "20 CPUs free, at most 10 on a node", "at most 10 CPUs"


@staged
def free_to_spread_over_nodes_that_are_kept(lab):
    lab.start("-p short -N 2 --ntasks-per-node=6 -t 10")
    wide = lab.planned("-p short -N 2 -n 32")
    return lab.waiting("-p short -n 16"), "backfill", f"room on cpu[1-2], but it is kept for *: {wide} (games, "


@staged
def with_memory_for_each_node(lab):
    lab.start("-N 4 -x cpu[1-2] --mem=10G")
    job = lab.waiting("-n 40 --mem=60G")
    return job, "fragmented", "60 GiB on each node, and the nodes that it could take have room for 32 of its 40 tasks"


@staged
def excluding_the_free_node(lab):
    lab.start("-p short -w cpu1 -n 16")
    return lab.waiting("-p short -x cpu2"), "full", "0 of 16 CPUs free", "It excludes cpu2."


@staged
def with_cpus_for_each_gpu(lab):
    lab.start("-p gpu -N 2 --ntasks-per-node=24")
    return lab.waiting("-p gpu --gres=gpu:2 --cpus-per-gpu=6"), "fragmented", "at most 8 on a node, and it needs 12"


@staged
def beside_the_systems_memory(lab):
    lab.start("-w cpu4 --mem=50000")
    job = lab.waiting("-w cpu4 --mem=10000")
    return job, "full", "5.9 GiB of 54.7 GiB of memory free", "A node keeps up to 7.8 GiB of memory for the system"


@staged
def at_the_queues_cap(lab):
    lab.start("-p capped -n 6")
    return lab.waiting("-p capped -n 4"), "full", "2 of 16 CPUs free", "jobs together may have 8 CPUs of each node"


@staged
def beside_another_users_node(lab):
    other = lab.start("-w cpu1 --exclusive=user", user="games")
    return lab.waiting("-w cpu1"), "full", f"room on cpu1, but other users' jobs have asked not to share it: {other} ("


@staged
def at_an_accounts_limit(lab):
    other = lab.start("-A optics -n 11", user="games")
    return (
        lab.waiting("-A optics -c 6", "AssocGrp"),
        "quota",
        "Account optics may use 14 CPUs at once (GrpTRES). It is using 11, and this job needs 6.",
        f"In use by:\t{other} (games, 11 CPUs, ends by TIME)",
        "Would start now with:\tat most 3 CPUs\n",
    )


@staged
def at_the_users_own_limit(lab):
    lab.start("-A own -n 3")
    return lab.waiting("-A own -n 2", "AssocGrp"), "quota", "User daemon may use 4 CPUs at once", "limit_user"


@staged
def over_a_limit_alone(lab):
    job = lab.waiting("-p gpu -q onegpu --gres=gpu:2", "QOSMax")
    return job, "bad_request", "This job alone needs 2.", "Waiting will not help: ask for less, or an administrator"


@staged
def with_a_spent_budget(lab):
    job = lab.waiting("-A spent", "AssocGrp")
    return job, "bad_request", "Account spent has a budget of 0 CPU-minutes (GrpTRESMins)", "Waiting will not help"


@staged
def short_of_licences(lab):
    other = lab.start("-L solver:5", user="games")
    job = lab.waiting("-L solver:4", "Licenses")
    return job, "license", "Licence solver has 5 of 7 in use, and this job needs 4.", f"{other} (games, 5 licences"


@staged
def down_a_broken_chain(lab):
    failing = lab.submit(command="sleep 1; exit 3")
    broken = lab.waiting(f"-d afterok:{failing}", "NeverSatisfied")
    job = lab.waiting(f"-d afterok:{broken}")
    return job, "bad_request", "It will never start", f"Job {broken} needed job {failing} to succeed", "exit code 3"


@staged
def beside_a_reservation(lab):
    lab.reserve("starttime=now nodes=gpu[1-2]")
    return lab.waiting("-p gpu"), "reserved", "Reservation r holds gpu[1-2] until TIME. It is for user root."


@staged
def in_its_own_reservation_that_is_full(lab):
    lab.reserve("starttime=now nodes=cpu3", user="daemon")
    holder = lab.start("--reservation=r -n 16")
    return lab.waiting("--reservation=r -n 2"), "full", "0 of 16 CPUs free", f"In use by:\t*{holder} (daemon"


@staged
def in_its_own_reservation_that_is_drained(lab):
    lab.reserve("starttime=now nodes=cpu3", user="daemon")
    lab.drain("cpu3")
    return lab.waiting("--reservation=r"), "nodes_unhealthy", 'drained: cpu3 "bad DIMM"'


@staged
def beside_a_reservation_of_one_core(lab):
    lab.reserve("starttime=now nodes=cpu1 corecnt=1")
    lab.start("-w cpu1 -c 15")
    return lab.waiting("-w cpu1 -c 2"), "full", "and it needs 2"


@staged
def in_a_magnetic_reservation_that_is_full(lab):
    lab.reserve("starttime=now nodes=cpu[1-2] flags=magnetic", user="daemon")
    lab.start("-p short -N 2 -n 32")
    return lab.waiting("-p short"), "full", "0 of 32 CPUs free"


@staged
def in_a_queue_that_gives_each_user_whole_nodes(lab):
    holder = lab.start("-p own", user="games")
    return lab.waiting("-p own"), "full", f"other users' jobs have asked not to share it: {holder} (games"


@staged
def before_maintenance(lab):
    lab.reserve("starttime=now+3hours nodes=ALL flags=maint")
    job = lab.waiting("-t 10:00:00")
    return job, "maintenance", "reservation r takes cpu[1-6] from TIME to TIME", "a time limit of at most 2 h 5* min"


@staged
def behind_a_wider_job(lab):
    lab.start("-p short -N 1 -n 16 -t 15")
    wide = lab.planned("-p short -N 2 -n 32")
    return (
        lab.waiting("-p short -t 25"),
        "backfill",
        "and is 2nd of 2 in short",
        f"kept for a job that is ahead and needs more: {wide} (games, planned to start at TIME)",
        "a time limit of at most 1* min",
    )


@staged
def behind_a_higher_qos(lab):
    lab.start("-p short -n 32")
    job = lab.submit("-p short")
    for _ in range(2):
        lab.waiting("-p short -q high")
    return job, "full", "and is 3rd of 3 in short", "2 jobs are ahead, mostly by QOS: 1,000 against its 0."


@staged
def after_being_preempted(lab):
    job = lab.start("-w cpu6 -n 16")
    lab.start("-p urgent -n 16")
    wait_until(lambda: lab.field(job, "%T %r") == "PENDING BeginTime", "the requeue")
    return job, "requeued", "It had started, and was put back in the queue at TIME."


def assert_says(answer, *phrases):
    for phrase in phrases:
        assert re.search(re.escape(phrase).replace("TIME", CLOCK).replace(r"\*", ".*"), answer), (phrase, answer)


@pytest.mark.parametrize("stage", STAGES)
def test_why(lab, why, stage):
    job, cause, *phrases = stage(lab)
    for answer in why(lab, job):
        assert_says(answer, f"[{cause}]", *phrases)


def test_a_time_limit_that_is_suggested_does_backfill(lab, why):
    job, *_ = behind_a_wider_job(lab)
    (suggestion, *_) = why(lab, job, "--json")[0]["job"]["diagnosis"]["suggestions"]
    lab.start(f"-p short -t {suggestion['amount'] // 60}")
    assert lab.field(job, "%T") == "PENDING"


def test_a_stopped_scheduler_is_critical_though_a_job_of_another_queue_is_blocked(why, write):
    with Site() as lab:
        lab.start("-p short -w cpu1 -n 16")
        lab.schedule(on=False)
        job, _ = lab.submit("-w cpu2 -n 4"), lab.submit("-p short -N 2 -n 32")
        found = [answer["job"]["diagnosis"] for answer in why(lab, job, "--json")]
        assert [(each["cause"], each["proven"]) for each in found] == [("not_started", True)] * 2
        result = schedwatch("check", "--config", write('[detect.pend_stall]\nafter = "0s"'), env=lab.env)
    assert result.returncode == 2
    assert "It fits now on cpu2, and is not being started." in result.stdout, result.stdout


def test_an_old_plan_does_not_hide_a_stopped_scheduler(why):
    with Site() as lab:
        first, _ = (lab.start("-N 6 -c 8 -t 600") for _ in range(2))
        job = lab.planned("-c 4")
        lab.schedule(on=False)
        time.sleep(3)
        lab.run("scancel", first)
        wait_until(lambda: lab.field(first, "%T") == "CANCELLED", "the job to end")
        for answer in why(lab, job):
            assert_says(answer, "[not_started]")


def test_a_job_that_is_too_long_but_may_be_cut_is_not_refused(lab, why):
    holder = lab.start("-p short -N 2 -n 32")
    job = lab.waiting("-p short --time-min=5 -t 120")
    # Some releases take their reason back at times, and this lab preempts.
    assert {each["job"]["diagnosis"]["cause"] for each in why(lab, job, "--json")} <= {"full", "cannot_tell"}
    lab.run("scancel", holder)
    wait_until(lambda: lab.field(job, "%T") == "RUNNING", "it to start")


def test_each_reason_of_an_array_gets_its_answer(lab, why):
    lab.start("-p short -N 2 -n 32")
    array = lab.waiting("-p short -a 1-6")
    lab.run("scontrol", "hold", f"{array}_[3-4]")
    # squeue folds the tasks into one row, whatever their reasons.
    assert [each["diagnosis"]["cause"] for each in why(lab, array, "--json")[1]["jobs"]] == ["full", "chosen"]


def test_nodes_that_power_saving_has_switched_off_are_not_blamed(why):
    programs = (
        "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\nSuspendTimeout=1\nResumeTimeout=600"
    )

    def switch_off():
        lab.update("nodename=gpu[1-2] state=power_down")
        wait_until(lambda: lab.run("sinfo", "-h", "-p", "gpu", "-o", "%t") == "idle~", "the nodes to be off")

    with Site(programs) as lab:
        lab.schedule(on=False)
        switch_off()
        for answer in why(lab, job := lab.submit("-p gpu")):
            assert_says(answer, "[powered_off]", "gpu[1-2], switched off by power saving. They will be started for it.")
        lab.run("scancel", job)
        lab.schedule(on=True)
        switch_off()
        job = lab.submit("-p gpu")
        wait_until(lambda: lab.field(job, "%T") == "CONFIGURING", "a node to be started")
        for answer in why(lab, job):
            assert_says(answer, "has its nodes, and waits while power saving starts gpu")
