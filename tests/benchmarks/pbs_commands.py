"""A churning cluster, as the commands of OpenPBS print it."""

import zlib
from collections import defaultdict
from datetime import UTC, datetime
from functools import lru_cache

from schedwatch.model.hostlist import expand
from schedwatch.model.observation import ENDED
from tests.support import pbs

_SERVER = "head.cluster.example"
_SHORTAGE = "Not Running: Insufficient amount of resource: ncpus (R: {} A: {} T: {})"
_COMMENTS = {
    "limit_user": "Not Running: Server job limit reached for user {user}",
    "limit_global": "Not Running: Server job limit reached for project {account}",
    "reservation": "Not Running: Job would conflict with reservation or top job",
}


@lru_cache(maxsize=2**16)
def _time(at):
    return at.ctime()


def _span(seconds):
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"


def _id(key):
    array, _, task = key.partition("_")
    return f"{array}[{task}].{_SERVER}" if task else f"{key}.{_SERVER}"


def _amounts(job, parts):
    each = {name: amount // parts for name, amount in job.request.items()}
    gpus = f":ngpus={each['gpu']}" if each.get("gpu") else ""
    return f"ncpus={each['cpu']}:mem={each.get('memory', 0) // 1024}kb{gpus}"


def _vnode(node):
    """A host with GPUs is split, and its first part has them all."""
    return f"{node}[0]" if node.startswith("gpu") else node


def _job(cluster, job, free):
    salt, nodes, home = zlib.crc32(job.id.encode()), job.needs.nodes, f"/home/{job.user}/{job.name}"
    waits, runs = job.state == "pending", job.state == "running"
    # The tasks of a generated array differ, so one that waits is a job of its own.
    key = job.alias if job.alias and waits else job.id
    state, substate = ("H", 22) if job.dependencies else ("Q", 10) if waits else ("R", 42) if runs else ("F", 92)
    used = placed = started = after = comment = ""
    if not waits:
        ran = ((job.ended_at or cluster.at) - job.started_at).total_seconds()
        used = (
            f"|resources_used.cpupercent={(salt + int(ran)) % 900}|resources_used.cput={_span(ran * 3)}"
            f"|resources_used.mem={salt % 9999 + int(ran) * 7}kb|resources_used.ncpus={job.request['cpu']}"
            f"|resources_used.vmem={salt % 99999 + int(ran) * 9}kb|resources_used.walltime={_span(ran)}"
        )
        vnodes = "+".join(f"({_vnode(node)}:{_amounts(job, nodes)})" for node in job.placement)
        placed = f"|exec_host={'+'.join(f'{node}/0' for node in job.placement)}|exec_vnode={vnodes}"
        started = f"|stime={_time(job.started_at)}" + ("" if runs else f"|obittime={_time(job.ended_at)}")
        started += f"|session_id={salt % 99999}|jobdir=/home/{job.user}"
        comment = f"Job run at {job.started_at:%a %b %d at %H:%M} on {vnodes}"
        after = "" if runs else f"|Exit_status={job.exit_code}"
    elif not job.dependencies:
        shortage = _SHORTAGE.format(job.request["cpu"], *free)
        comment = _COMMENTS.get(job.reason.code, shortage).format(user=job.user, account=job.account)
    plan = ""
    if job.id in cluster.plans:
        at, planned = cluster.plans[job.id]
        vnodes = "+".join(f"({_vnode(node)}:{_amounts(job, nodes)})" for node in expand(planned))
        plan = f"|estimated.exec_vnode={vnodes}|estimated.start_time={_time(datetime.fromtimestamp(at, UTC))}"
    depend = "".join(f"|depend=afterany:{_id(each.job)}@{_SERVER}" for each in job.dependencies)
    select, submitted = f"{nodes}:{_amounts(job, nodes)}", _time(job.submitted_at)
    # One in ten has sent its whole environment, and a few have odd text in it.
    more = ",MODULEPATH=" + "/opt/modules/all:" * 150 if salt % 10 == 0 else ""
    more += ",TITLE=a\\|b\\nc^\nJob Id: 1.head" if salt % 200 == 0 else ""
    eligible = ((cluster.at if waits else job.started_at) - job.submitted_at).total_seconds()
    return (
        f"Job Id: {_id(key)}|Job_Name={job.name}|Job_Owner={job.user}@login1{used}|job_state={state}|queue={job.queue}"
        f"|server={_SERVER}|Checkpoint=u|ctime={submitted}{depend}|Error_Path=login1:{home}.e{key}{placed}"
        f"|Hold_Types={'s' if depend else 'n'}|Join_Path=n|Keep_Files=n|Mail_Points=a"
        f"|mtime={_time(job.ended_at or cluster.at)}|Output_Path=login1:{home}.o{key}|Priority=0|qtime={submitted}"
        f"|Rerunable=True|Resource_List.mem={job.request.get('memory', 0) // 1024}kb"
        f"|Resource_List.ncpus={job.request['cpu']}|Resource_List.nodect={nodes}"
        f"|Resource_List.place={'scatter' if nodes > 1 else 'free'}|Resource_List.select={select}"
        f"|Resource_List.walltime={_span(job.time_limit_seconds)}{started}|substate={substate}"
        f"|Variable_List=PBS_O_HOME=/home/{job.user},PBS_O_LANG=en_US.UTF-8,PBS_O_LOGNAME={job.user},"
        f"PBS_O_PATH=/opt/pbs/bin:/usr/local/bin:/usr/bin:/bin,PBS_O_SHELL=/bin/bash,PBS_O_WORKDIR={home},"
        f"PBS_O_SYSTEM=Linux{more},PBS_O_QUEUE={job.queue},PBS_O_HOST=login1{f'|comment={comment}' if comment else ''}"
        f"{f'|etime={_time(job.eligible_at)}' if job.eligible_at else ''}{'' if waits else '|run_count=1'}"
        f"|eligible_time={_span(max(eligible, 0) + salt % 30)}{after}|Submit_arguments=-l select={select} run.sh"
        f"{plan}|project={job.account}|Submit_Host=login1\n"
    )


def _node(node, jobs):
    def line(name, capacity, allocated, jobs):
        is_full = capacity.get("cpu") and allocated.get("cpu") == capacity["cpu"]
        state = "job-busy" if is_full else {"up": "free", "down": "down"}.get(node.state, "offline")
        has, held = (
            f"|{kind}.mem={amounts.get('memory', 0) // 1024}kb|{kind}.ncpus={amounts.get('cpu', 0)}"
            + (f"|{kind}.ngpus={amounts.get('gpu', 0)}" if "gpu" in capacity else "")
            for kind, amounts in (("resources_available", capacity), ("resources_assigned", allocated))
        )
        return (
            f"Name={name}|Mom={node.name}.cluster.example|ntype=PBS|state={state}|pcpus={node.capacity['cpu']}"
            f"{'|jobs=' + ','.join(jobs) if jobs else ''}|resv=M1.head|resources_available.arch=linux"
            f"|resources_available.host={node.name}{has}|resources_available.pool={node.queues[0]}"
            f"|resources_available.vnode={name}|resources_assigned.hbmem=0kb{held}|resources_assigned.vmem=0kb"
            f"{f'|comment={node.reason}' if node.reason else ''}|resv_enable=True|sharing=default_shared|license=l"
            f"|last_state_change_time=1798846211\n"
        )

    parent = line(node.name, {}, {}, []) if _vnode(node.name) != node.name else ""
    return parent + line(_vnode(node.name), node.capacity, node.allocated, jobs)


def write(cluster, commands):
    """Gives the stand-ins their answers."""
    jobs, on_node = cluster.jobs.values(), defaultdict(list)
    for job in jobs:
        for node in job.placement if job.state == "running" else ():
            on_node[node] += [f"{_id(job.id)}/{cpu}" for cpu in range(job.request["cpu"] // job.needs.nodes)]
    cpus = sum(node.capacity["cpu"] for node in cluster.nodes.values())
    free = cpus - sum(node.allocated.get("cpu", 0) for node in cluster.nodes.values())
    live = sum(job.state not in ENDED for job in jobs)
    counts = f"total_jobs={len(jobs)}|state_count=Transit:0 Queued:{live} Held:0 Waiting:0 Running:0 Exiting:0 Begun:0 "
    (user, users_most), (project, projects_most) = cluster.most_running.items()
    reservation = cluster.maintenance
    replies = {
        pbs.JOBS: "".join(_job(cluster, job, (free, cpus)) for job in jobs),
        pbs.NODES: "".join(_node(node, on_node[name]) for name, node in cluster.nodes.items()),
        pbs.SERVER: (
            f"Server: head|server_state=Active|scheduling=True|max_run=[u:{user}={users_most}]"
            f"|max_run=[p:{project}={projects_most}]|{counts}|query_other_jobs=True|default_chunk.ncpus=1"
            f"|resources_assigned.ncpus={cpus - free}|eligible_time_enable=True|job_history_enable=True\n"
        ),
        pbs.QUEUES: "".join(
            f"Queue: {name}|queue_type=Execution|{counts}|resources_max.walltime=96:00:00|default_chunk.pool={name}"
            f"|resources_assigned.ncpus={cpus - free}|enabled=True|started={queue.state != 'closed'}\n"
            for name, queue in cluster.queues.items()
        ),
        pbs.RESERVATIONS: (
            f"Resv ID: M1.head\nreserve_state = RESV_CONFIRMED\nreserve_start = {_time(reservation.starts_at)}\n"
            f"reserve_end = {_time(reservation.ends_at)}\nqueue = M1\nResource_List.place = exclhost\n"
            f"resv_nodes = {'+'.join(f'({_vnode(name)}:ncpus=32)' for name in expand(reservation.nodes))}\n\n"
        ),
        pbs.SCHEDULERS: "Sched default\n    scheduling = True\n    state = idle\n\n",
    }
    for command, output in replies.items():
        commands.answer(command, output.encode())
