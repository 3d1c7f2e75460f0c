"""A generated cluster as LSF's commands print it. At every poll usage moves, and so do the counts and order of reasons."""

import random
from collections import Counter
from datetime import timedelta

from tests.benchmarks.churn import LIMITED_USER
from tests.benchmarks.workload import GIB, MIB
from tests.support import lsf
from tests.support.stand_ins import StandIns

_STATUS = {"pending": "PEND", "running": "RUN", "completed": "DONE", "failed": "EXIT"}
_OF_THE_JOB = {
    "dependency": "Job dependency condition not satisfied",
    "limit_user": "The user has reached his/her job slot limit",
    "limit_global": "One of the user's groups has reached its job slot limit",
}
_OF_HOSTS = ("Job slot limit reached", "Not enough job slot(s)", "Not usable to the queue")
_FOR_MEMORY = "Job requirements for reserving resource (mem) not satisfied"


def _id(key):
    array, _, task = key.partition("_")
    return f"{array}[{int(task) + 1}]" if task else key


def _job(job, at, rng):
    nodes, slots = job.needs.nodes, job.request["cpu"]
    span = f" span[ptile={slots // nodes}]" if nodes > 1 else "" if job.needs.may_spread else " span[hosts=1]"
    asked = f"{'select[gpu] ' * ('gpu' in job.request)}rusage[mem={job.request['memory'] // nodes // MIB}]{span}"
    options = f", Output File </scratch/{job.user}/{job.name}/%J.out>, {slots} Task(s), Requested Resources <{asked}>"
    options += "".join(f", Dependency Condition <ended({_id(each.job)})>" for each in job.dependencies)
    events, reasons = [], []
    if job.state == "pending" and job.reason.code in _OF_THE_JOB:
        reasons = [f"{_OF_THE_JOB[job.reason.code]}: 1 host"]
    elif job.state == "pending":
        texts = (*_OF_HOSTS, _FOR_MEMORY) if job.request["memory"] > 30 * GIB else _OF_HOSTS
        reasons = [f"{text}: {(count := rng.randrange(1, 500))} host{'s' * (count > 1)}" for text in texts]
        rng.shuffle(reasons)
    else:
        events = [lsf.started([name for name in job.placement for _ in range(slots // nodes)], job.started_at)]
    if job.state == "running":
        used, pids = rng.randrange(1, 9999), " ".join(map(str, range(4000, 4000 + rng.randrange(1, 9))))
        events += [
            f"{lsf.date(at - timedelta(seconds=rng.randrange(30)))}: Resource usage collected. The CPU time used is "
            f"{rng.randrange(10**6)} seconds. MEM: {used} Mbytes SWAP: {2 * used} Mbytes; PGID: 4000; PIDs: {pids};"
        ]
    elif job.ended_at:
        how = f"Exited with exit code {job.exit_code}" if job.exit_code else "Done successfully"
        events += [f"{lsf.date(job.ended_at)}: {how}. The CPU time used is 12.5 seconds."]
    memory = f"\n MEMORY USAGE:\n MAX MEM: {rng.randrange(9999)} Mbytes;  AVG MEM: 40 Mbytes\n" * (
        job.state == "running"
    )
    return lsf.job(
        _id(job.id),
        _STATUS[job.state],
        name=job.name,
        user=job.user,
        queue=job.queue,
        command=f"python {job.name}.py --config /home/{job.user}/runs/{job.name}.yaml",
        at=job.submitted_at,
        options=options,
        events=events,
        reasons=reasons,
        combined=f"select[type == local] order[r15s:pg] {asked}",
        sections=f"\n RUNLIMIT                \n {job.time_limit_seconds / 60:.1f} min                \n{memory}",
    )


def write(cluster, folder):
    rng, nodes, hosts, groups = random.Random(cluster.polls), cluster.nodes.values(), [], {}
    for node in nodes:
        slots, used = node.capacity["cpu"], node.allocated.get("cpu", 0)
        free = (node.capacity["memory"] - node.allocated.get("memory", 0)) * rng.uniform(0.93, 0.97) / GIB
        status = "closed_Adm" if node.state != "up" else "ok" if used < slots else "closed_Full"
        hosts.append(lsf.host(node.name, status, slots, used, free=f"{free:.1f}G", load=cluster.load[node.name]))
        groups.setdefault(f"{node.queues[0]}_hosts", []).append(node.name)
    slots = Counter()
    for job in cluster.jobs.values():
        slots[job.queue] += 0 if job.ended_at else job.request["cpu"]
    return lsf.answer(
        StandIns(folder),
        jobs=[_job(job, cluster.at, rng) for job in cluster.jobs.values()],
        hosts=hosts,
        queues=[lsf.queue(name, hosts=f"{name}_hosts/", used=slots[name]) for name in cluster.queues],
        hardware={
            node.name: (f"{node.capacity['memory'] // MIB}M", "gpu" * ("gpu" in node.capacity)) for node in nodes
        },
        groups=groups,
        users={LIMITED_USER: 10**6},
        loads=cluster.load,
    )
