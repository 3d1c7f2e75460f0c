"""A generated cluster, spelled as each scheduler would spell it."""

import gzip
import json
import re
from datetime import UTC, datetime
from functools import cache
from weakref import WeakKeyDictionary

from schedwatch.model.hostlist import fold
from tests.support import captures, kube


def by_record(spell):
    """Spells a job again only if it has changed, so that the generator keeps up with the polls."""
    by_cluster = WeakKeyDictionary()

    def cached(cluster, job):
        known = by_cluster.get(cluster) or by_cluster.setdefault(cluster, {})
        if (entry := known.get(job.id)) is None or entry[0] is not job:
            if len(known) > 2 * len(cluster.jobs):
                known.clear()
            entry = known[job.id] = job, spell(job)
        return entry[1]

    return cached


def epoch(at, absent="N/A"):
    return str(int(at.timestamp())) if at else absent


def tres(job):
    cpus, gpus = job.request["cpu"], f",gres/gpu={job.request['gpu']}" if "gpu" in job.request else ""
    return f"cpu={cpus},mem={job.request['memory'] >> 20}M,node={job.needs.nodes},billing={cpus}{gpus}"


def memory_size(job):
    """In MiB, for each CPU or each node."""
    return (job.request["memory"] >> 20) // (job.request["cpu"] if job.needs.memory_per == "cpu" else job.needs.nodes)


@cache
def _template(kind):
    return json.loads(gzip.decompress((captures.NEWEST / f"healthy/rest/v0.0.45/{kind}.json.gz").read_bytes()))[kind][0]


def _number(value):
    return {"set": True, "infinite": False, "number": int(value)}


def _open_number(name):
    return {"set": True, "infinite": False, "number": f"<{name}>"}


@by_record
def _slurmrestd_job(job):
    """With every field that a real reply has, most of which schedwatch skips. Those that move are left open."""
    times = {"submit": job.submitted_at, "eligible": job.eligible_at, "start": job.started_at}
    needs, unset = job.needs, {"set": False, "infinite": False, "number": 0}
    memory = {
        f"memory_per_{per}": _number(memory_size(job)) if needs.memory_per == per else unset for per in ("cpu", "node")
    }
    fields = _template("jobs") | {
        **{"job_id": int(job.alias or job.id), "job_state": [job.state.upper()], "partition": job.queue},
        **{"array_job_id": _number(job.array or 0), "name": job.name, "qos": job.qos},
        **{"array_task_id": _number(job.id.partition("_")[2]) if job.array else unset},
        **{"user_name": job.user, "account": job.account, "nodes": fold(job.placement), "required_nodes": ""},
        **{"state_reason": job.reason.raw if job.reason else "None", "tres_req_str": tres(job), "tres_alloc_str": ""},
        **{"priority": _number(10000), "time_limit": _number(job.time_limit_seconds // 60), "job_resources": {}},
        **{"node_count": _number(needs.nodes), "cpus": _number(job.request["cpu"]), "tasks": _number(needs.ranks)},
        **{"tasks_per_node": _number(needs.ranks_per_node), **memory},
        **{"tres_per_node": f"gres/gpu:{needs.per_node['gpu']}" if needs.per_node else ""},
        **{"dependency": ",".join(f"afterany:{each.job}(unfulfilled)" for each in job.dependencies)},
        **{f"{name}_time": _number(epoch(at, 0)) for name, at in times.items()},
        "end_time": _number(epoch(job.ended_at or job.ends_by, 0)),
    }
    if job.state == "pending":
        fields |= {name: _open_number(name) for name in ("priority", "start_time", "end_time")}
        fields["scheduled_nodes"] = "<scheduled_nodes>"
    return re.sub(r'"<(\w+)>"', r"%(\1)s", json.dumps(fields).replace("%", "%%"))


def _slurmrestd_jobs(cluster):
    for job in cluster.jobs.values():
        at, nodes = cluster.plans.get(job.id, (0, ""))
        plan = {"start_time": at, "end_time": at and at + job.time_limit_seconds, "scheduled_nodes": f'"{nodes}"'}
        yield _slurmrestd_job(cluster, job) % {"priority": cluster.priority.get(job.id), **plan}


def _slurmrestd_nodes(cluster):
    for node in cluster.nodes.values():
        has_gpus = "gpu" in node.capacity
        fields = {
            **{"name": node.name, "partitions": node.queues, "cpus": node.capacity["cpu"]},
            **{"effective_cpus": node.capacity["cpu"], "sockets": 2, "cores": node.capacity["cpu"] // 2},
            **{"state": ["MIXED", "DRAIN"] if node.reason else ["MIXED"], "reason": node.reason},
            **{"alloc_cpus": node.allocated.get("cpu", 0), "real_memory": node.capacity["memory"] >> 20},
            **{"alloc_memory": node.allocated.get("memory", 0) >> 20, "cpu_load": int(100 * cluster.load[node.name])},
            **{"gres": "gpu:a100:8" * has_gpus, "gres_used": f"gpu:a100:{node.allocated.get('gpu', 0)}" * has_gpus},
        }
        yield json.dumps(_template("nodes") | fields)


def slurmrestd(cluster):
    def listing(kind, records):
        return f'{{"{kind}": [{",".join(records)}], "errors": []}}'.encode()

    return {
        "/slurm/v0.0.45/jobs": listing("jobs", _slurmrestd_jobs(cluster)),
        "/slurm/v0.0.45/nodes": listing("nodes", _slurmrestd_nodes(cluster)),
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
        plan = cluster.plans.get(job.id)
        moving = (
            {"planned_at": datetime.fromtimestamp(plan[0], UTC).isoformat(), "planned_nodes": plan[1]} if plan else {}
        )
        moving |= {"priority": cluster.priority[job.id]} if job.id in cluster.priority else {}
        return fields | moving | {"submitted_at": job.submitted_at.isoformat(), "pending_reason": reason}

    nodes = [
        {
            "name": node.name,
            "state": "up",
            "queues": node.queues,
            "capacity": node.capacity,
            "load": cluster.load[node.name],
        }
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
