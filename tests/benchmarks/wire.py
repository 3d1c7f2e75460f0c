"""A generated cluster, spelled as each scheduler would spell it."""

import gzip
import json
from functools import cache

from schedwatch.schedulers.slurm import text
from tests.support import captures, kube


def by_record(spell):
    """Spells a job again only if it has changed, so that the generator keeps up with the polls."""
    known = {}

    def cached(job):
        if (entry := known.get(key := (job.id, job.name))) is None or entry[0] is not job:
            entry = known[key] = job, spell(job)
        return entry[1]

    return cached


def epoch(at, absent="N/A"):
    return str(int(at.timestamp())) if at else absent


def tres(job):
    return f"cpu={job.request['cpu']},mem={job.request['memory'] >> 20}M,node=1,billing={job.request['cpu']}"


@by_record
def squeue_line(job):
    hours = job.time_limit_seconds // 3600
    known = {
        **{
            "JobID": job.id,
            "ArrayJobID": job.id,
            "State": job.state.upper(),
            "Partition": job.queue,
            "UserName": job.user,
        },
        **{
            "PriorityLong": str(job.priority),
            "SubmitTime": epoch(job.submitted_at),
            "EligibleTime": epoch(job.eligible_at),
        },
        **{
            "StartTime": epoch(job.started_at),
            "EndTime": epoch(job.ended_at),
            "TimeLimit": f"{hours // 24}-{hours % 24:02}:00:00",
        },
        **{
            "NumNodes": "1",
            "NumTasks": "1",
            "Sockets": "*",
            "MinCPUs": "1",
            "tres-alloc": tres(job),
            "OverSubscribe": "OK",
        },
        **{"ReqNodes": "", "NodeList": ",".join(job.placement), "exit_code": f"{job.exit_code or 0}:0", "QOS": job.qos},
        **{"Reason": job.reason.raw if job.reason else "None", "Reservation": "(null)", "Feature": "(null)"},
        **{"Account": job.account, "Name": job.name},
    }
    return text.FIELD_END.join(known.get(field, "N/A") for field in text.JOB_FIELDS)


def sinfo_line(node):
    cpus, used, gpus = node.capacity["cpu"], node.allocated.get("cpu", 0), node.capacity.get("gpu")
    state = ("allocated" if used == cpus else "mixed") + ("+drain" if node.reason else "")
    fields = [node.queues[0], node.name, state, f"{used}/{cpus - used}/0/{cpus}", node.capacity["memory"] >> 20]
    fields += [node.allocated.get("memory", 0) >> 20, node.load, f"gpu:a100:{gpus}" if gpus else "(null)", "gpu:0"]
    fields += [
        2,
        cpus // 2,
        1,
        "root" if node.reason else "Unknown",
        epoch(node.reason_at, "Unknown"),
        "(null)",
        node.reason or "none",
    ]
    return text.FIELD_END.join(map(str, fields))


def partition_lines(cluster):
    return "".join(
        f"PartitionName={name} MaxNodes=UNLIMITED MaxTime=2-00:00:00 OverSubscribe=NO State=UP\n"
        for name in cluster.queues
    )


@cache
def _template(kind):
    return json.loads(gzip.decompress((captures.NEWEST / f"healthy/rest/v0.0.45/{kind}.json.gz").read_bytes()))[kind][0]


def _number(value):
    return {"set": True, "infinite": False, "number": int(value)}


def slurmrestd_job(job):
    """With every field that a real reply has, most of which schedwatch skips."""
    times = {"submit": job.submitted_at, "eligible": job.eligible_at, "start": job.started_at, "end": job.ended_at}
    return _template("jobs") | {
        **{"job_id": int(job.id), "job_state": [job.state.upper()], "partition": job.queue, "name": job.name},
        **{"user_name": job.user, "account": job.account, "nodes": ",".join(job.placement), "required_nodes": ""},
        **{"state_reason": job.reason.raw if job.reason else "None", "tres_req_str": tres(job), "tres_alloc_str": ""},
        **{"priority": _number(job.priority), "time_limit": _number(job.time_limit_seconds // 60), "job_resources": {}},
        **{f"{name}_time": _number(epoch(at, 0)) for name, at in times.items()},
    }


def slurmrestd_node(node):
    return _template("nodes") | {
        **{"name": node.name, "partitions": node.queues, "cpus": node.capacity["cpu"]},
        **{"state": ["MIXED", "DRAIN"] if node.reason else ["MIXED"], "reason": node.reason},
        **{"alloc_cpus": node.allocated.get("cpu", 0), "real_memory": node.capacity["memory"] >> 20},
        **{"alloc_memory": node.allocated.get("memory", 0) >> 20},
    }


@by_record
def slurmrestd_job_text(job):
    return json.dumps(slurmrestd_job(job))


def slurmrestd(cluster):
    def listing(kind, records):
        return f'{{"{kind}": [{",".join(records)}], "errors": []}}'.encode()

    return {
        "/slurm/v0.0.45/jobs": listing("jobs", map(slurmrestd_job_text, cluster.jobs.values())),
        "/slurm/v0.0.45/nodes": listing(
            "nodes", (json.dumps(slurmrestd_node(node)) for node in cluster.nodes.values())
        ),
    }


def kubernetes(cluster):
    def pod(job):
        phases = {"running": "Running", "completed": "Succeeded", "failed": "Failed"}
        waiting = kube.unschedulable("0/9 nodes are available: 9 Insufficient cpu.")
        status = {"phase": phases[job.state]} if job.placement else waiting
        spec = {"nodeName": next(iter(job.placement))} if job.placement else {}
        return kube.pod(
            job.name + job.id, str(job.request["cpu"]), job.account, status, job.submitted_at.isoformat(), **spec
        )

    return [kube.node(node.name, cpu=str(node.capacity["cpu"])) for node in cluster.nodes.values()], list(
        map(pod, cluster.jobs.values())
    )


def yunikorn(cluster):
    def amounts(resources):
        return {"vcore": resources.get("cpu", 0) * 1000, "memory": resources.get("memory", 0)}

    def application(job):
        now = int(cluster.at.timestamp()) * 10**9
        ask = {
            "allocationKey": job.id,
            "resource": amounts(job.request),
            "requestTime": int(job.submitted_at.timestamp()) * 10**9,
        }
        log = [{"message": "Preemption does not help", "lastOccurrence": now, "count": 9}]
        held = {"allocations": [ask | {"nodeId": name} for name in job.placement]}
        rest = held if job.placement else {"requests": [ask | {"allocationLog": log}]}
        return {"applicationID": job.name + job.id, "queueName": f"root.{job.queue}", "user": job.user} | rest

    nodes = [
        {
            "nodeID": node.name,
            "schedulable": True,
            "capacity": amounts(node.capacity),
            "allocated": amounts(node.allocated),
        }
        for node in cluster.nodes.values()
    ]
    replies = {
        "partitions": [{"name": "default"}],
        "partition/default/nodes": nodes,
        "partition/default/queues": {
            "queuename": "root",
            "children": [{"queuename": f"root.{name}"} for name in cluster.queues],
        },
        "partition/default/applications/active": [
            application(job) for job in cluster.jobs.values() if not job.ended_at
        ],
    }
    return {f"/ws/v1/{route}": json.dumps(reply).encode() for route, reply in replies.items()}


def feed(cluster):
    def job_record(job):
        reason = {"main_reason_name": job.reason.code} if job.reason else None
        fields = {name: getattr(job, name) for name in ("id", "state", "queue", "user", "name", "request", "placement")}
        return fields | {"submitted_at": job.submitted_at.isoformat(), "pending_reason": reason}

    nodes = [
        {"name": node.name, "state": "up", "queues": node.queues, "capacity": node.capacity}
        for node in cluster.nodes.values()
    ]
    return (
        json.dumps(
            {
                "at": cluster.at.isoformat(),
                "full": True,
                "nodes": nodes,
                "jobs": list(map(job_record, cluster.jobs.values())),
            }
        )
        + "\n"
    )


STAND_IN = """#!/bin/sh
# The last argument is the layout, which ends with the record separator that the reader has chosen.
for last; do :; done
exec awk -v end="${{last##*:}}" '{{ print $0 end }}' "{folder}/${{CLUSTER:-.}}/{name}.txt"
"""


def install_slurm_commands(folder):
    """Stand-ins that print what `write_slurm_text` last wrote. Their own cost is not counted."""
    scripts = {name: STAND_IN.format(folder=folder, name=name) for name in ("squeue", "sinfo")}
    scripts["scontrol"] = (
        f'#!/bin/sh\ncase "$*" in *partition*) exec cat "{folder}/${{CLUSTER:-.}}/partitions.txt";; esac\n'
    )
    scripts["sdiag"] = '#!/bin/sh\necho "Server thread count: 3"\n'
    for name, script in scripts.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)


def write_slurm_text(cluster, folder):
    folder.mkdir(exist_ok=True)
    contents = {
        "squeue": "\n".join(map(squeue_line, cluster.jobs.values())),
        "sinfo": "\n".join(map(sinfo_line, cluster.nodes.values())),
        "partitions": partition_lines(cluster),
    }
    for name, content in contents.items():
        (folder / "next").write_text(content + "\n")
        (folder / "next").replace(folder / f"{name}.txt")
