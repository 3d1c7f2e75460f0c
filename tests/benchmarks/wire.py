"""A generated cluster, spelled as each scheduler would spell it."""

import gzip
import json
import random
import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from uuid import NAMESPACE_DNS, uuid5
from weakref import WeakKeyDictionary
from zlib import crc32

import msgspec

from schedwatch.model.hostlist import fold
from tests.benchmarks.churn import LIMITED_USER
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


def _stamp(at):
    return at and at.strftime("%Y-%m-%dT%H:%M:%SZ")


def _last_turn(cluster, name, every=10):
    """When something that happens to each object in one poll of ten last happened to this one."""
    return cluster.polls - (cluster.polls + crc32(name.encode())) % every


def _uid(name):
    return str(uuid5(NAMESPACE_DNS, name))


def _fields_of(value):
    if isinstance(value, dict):
        return {f"f:{name}": _fields_of(each) for name, each in value.items()}
    keyed = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else ()
    return {f"k:{json.dumps(dict([*each.items()][:1]))}": _fields_of(each) for each in keyed}


_MANAGED = {}


def _managed(manager, at, shape, part):
    """What the server adds to each object to say who wrote which field. Objects of one shape share it."""
    fields = _MANAGED.get(shape) or _MANAGED.setdefault(shape, _fields_of(part))
    return {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": at, "fieldsV1": fields}


def _condition(kind, status, at, **more):
    return {"type": kind, "status": status, "lastProbeTime": None, "lastTransitionTime": at} | more


_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]
_TOKEN = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
_AUTHORITY = {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}
_VOLUMES = [{"name": "kube-api-access", "projected": {"sources": [_TOKEN, _AUTHORITY], "defaultMode": 420}}]
_MOUNTS = [{"name": "kube-api-access", "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]
_IMAGES = [{"names": [f"images.example/tool{each}@sha256:{each:064x}"], "sizeBytes": 10**8} for each in range(40)]
_POD_DEFAULTS = {"dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "serviceAccountName": "default"}
_POD_DEFAULTS |= {"tolerations": _TOLERATIONS, "volumes": _VOLUMES, "terminationGracePeriodSeconds": 30, "priority": 0}


def _quantities(resources):
    gpus = {"nvidia.com/gpu": str(resources["gpu"])} if "gpu" in resources else {}
    return {"cpu": str(resources["cpu"]), "memory": f"{resources['memory'] >> 20}Mi"} | gpus


def _share(job):
    """A pod has one node, so a job of several is its first part."""
    return {name: amount // job.needs.nodes for name, amount in job.request.items()}


def _pod_status(job, turn):
    if not job.placement:
        full = 9000 + turn % 97
        message = (
            f"0/10000 nodes are available: {10000 - full} node(s) didn't match Pod's node affinity/selector, {full} "
            f"Insufficient cpu. preemption: 0/10000 nodes are available: {full} No preemption victims found for incoming pod."
        )
        scheduled = _condition(
            "PodScheduled", "False", _stamp(job.submitted_at), reason="Unschedulable", message=message
        )
        return {"phase": "Pending", "conditions": [scheduled], "qosClass": "Burstable"}
    started = _stamp(job.started_at)
    ended = {"exitCode": job.exit_code, "startedAt": started, "finishedAt": _stamp(job.ended_at)}
    container = {
        "name": "main",
        "state": {"terminated": ended} if job.ended_at else {"running": {"startedAt": started}},
        "restartCount": turn % 1000,
        "imageID": _IMAGES[0]["names"][0],
        "containerID": f"containerd://{_uid(job.id)}{turn}",
        "resources": {"requests": _quantities(_share(job))},
        "volumeMounts": _MOUNTS,
    }
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": {"running": "Running", "completed": "Succeeded", "failed": "Failed"}[job.state],
        "conditions": [_condition(kind, "True", started) for kind in kinds],
        "startTime": started,
        "containerStatuses": [container],
        "qosClass": "Burstable",
    }


def _pod(job, turn, at):
    name, status, created = f"{job.name}-{job.id}", _pod_status(job, turn), _stamp(job.submitted_at)
    container = kube.container("", resources={"requests": _quantities(_share(job))}, volumeMounts=_MOUNTS)
    spec = _POD_DEFAULTS | {"containers": [container], "nodeSelector": {"pool": job.queue}}
    spec |= {"nodeName": next(iter(job.placement))} if job.placement else {}
    owner = {"uid": _uid(job.array or name), "apiVersion": "batch/v1", "kind": "Job", "name": job.array or name}
    metadata = {"name": name, "namespace": job.account, "uid": _uid(job.id), "creationTimestamp": created}
    metadata |= {
        "labels": {"job-name": owner["name"], "user": job.user},
        "ownerReferences": [owner | {"controller": True}],
    }
    metadata["managedFields"] = [
        _managed("kube-controller-manager", created, "pod", {"metadata": metadata, "spec": spec}),
        _managed("kubelet" if job.placement else "kube-scheduler", at, job.state, {"status": status}),
    ]
    return {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": spec, "status": status}


def _kube_node(node, _, at):
    room, since = _quantities(node.capacity) | {"pods": "110", "ephemeral-storage": "900Gi"}, "2026-01-01T00:00:00Z"
    kinds = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    conditions = [_condition(kind, status, since, lastHeartbeatTime=at) for kind, status in kinds.items()]
    status = {"capacity": room, "allocatable": room, "conditions": conditions, "images": _IMAGES}
    labels = {"kubernetes.io/hostname": node.name, "kubernetes.io/arch": "amd64", "pool": node.queues[0]}
    metadata = {"name": node.name, "uid": _uid(node.name), "creationTimestamp": since, "labels": labels}
    metadata["managedFields"] = [_managed("kubelet", at, "node", {"metadata": metadata, "status": status})]
    return {"kind": "Node", "apiVersion": "v1", "metadata": metadata, "spec": {}, "status": status}


_OBJECTS = WeakKeyDictionary()


def kubernetes(cluster):
    """In each poll, a tenth of the nodes report, a tenth of the waiting pods get a new message, and 1% of the others restart."""
    earlier, now = _OBJECTS.get(cluster, {}), {}

    def spelled(spell, name, record, version, every):
        turn, entry = _last_turn(cluster, name, every), earlier.get(name)
        now[name] = (
            entry
            if entry and entry[0] == (version, turn)
            else ((version, turn), spell(record, turn, _stamp(cluster.at)))
        )
        return now[name][1]

    nodes = [spelled(_kube_node, name, node, None, 10) for name, node in cluster.nodes.items()]
    pods = [spelled(_pod, key, job, job.state, 100 if job.placement else 10) for key, job in cluster.jobs.items()]
    _OBJECTS[cluster] = now
    return {"/api/v1/nodes": nodes, "/api/v1/pods": pods}


def _amounts(resources, pods):
    names = {"cpu": "vcore", "gpu": "nvidia.com/gpu", "memory": "memory"}
    return {names[name]: size * (1000 if name == "cpu" else 1) for name, size in resources.items()} | {"pods": pods}


def _nanoseconds(at):
    return int(at.timestamp()) * 10**9


def _application_of(job):
    return f"spark-{job.array or job.id}-{job.user}-{job.queue}"


@by_record
def _ask(job):
    tags = {"creationTime": epoch(job.submitted_at), "kubernetes.io/meta/namespace": job.account}
    ask = {"allocationKey": _uid(job.id), "allocationTags": tags | {"kubernetes.io/meta/podName": job.name}}
    ask |= {"requestTime": _nanoseconds(job.submitted_at), "resource": _amounts(_share(job), 1), "priority": "0"}
    if job.placement:
        ask |= {"allocationTime": _nanoseconds(job.started_at), "nodeId": next(iter(job.placement))}
    return ask | {"applicationId": _application_of(job)}


def _request(cluster, job):
    """The scheduler tries each request many times a second, and each attempt moves its log."""
    now, first = _nanoseconds(cluster.at) + crc32(job.id.encode()) // 5, _nanoseconds(job.submitted_at)
    count = (now - first) // 10**8 + 1
    log = [{"message": "Preemption queue guarantees check failed", "lastOccurrence": first, "count": 1}]
    for place, message in enumerate(
        ("Preemption preconditions failed", "Preemption does not help", "Not enough queue quota")
    ):
        log.append({"message": message, "lastOccurrence": now + 380 * place, "count": count + place})
    return _ask(cluster, job) | {"allocationLog": log, "schedulingAttempted": True, "triggeredScaleUp": True}


def _application(cluster, name, jobs):
    first, running = jobs[0], [_ask(cluster, job) for job in jobs if job.placement]
    requests, submitted = (
        [_request(cluster, job) for job in jobs if not job.placement],
        _nanoseconds(first.submitted_at),
    )
    states = ["Accepted", "Running"] if running else ["Accepted"]
    application = {"applicationID": name, "partition": "default", "queueName": f"root.{first.queue}"}
    if running:
        application |= {"usedResource": running[0]["resource"], "maxUsedResource": running[0]["resource"]}
    application |= {"pendingResource": requests[0]["resource"], "requests": requests} if requests else {}
    application |= {"submissionTime": submitted} | ({"allocations": running} if running else {})
    log = [{"time": submitted, "applicationState": state} for state in states]
    return application | {"applicationState": states[-1], "user": first.user, "groups": ["staff"], "stateLog": log}


def yunikorn(cluster):
    """Most applications have one request, which is the most that a reply can spend on each."""
    applications, on_node, of_user = defaultdict(list), defaultdict(list), defaultdict(lambda: defaultdict(list))
    for job in cluster.jobs.values():
        if not job.ended_at:
            applications[_application_of(job)].append(job)
        if job.state == "running":
            on_node[next(iter(job.placement))].append(_ask(cluster, job))
            of_user[job.user][f"root.{job.queue}"].append(_application_of(job))

    def node(each):
        held = _amounts(each.allocated, len(on_node[each.name]))
        sizes = {"capacity": _amounts(each.capacity, 110), "allocated": held, "utilized": held, "available": held}
        attributes = {
            "si/hostname": each.name,
            "si/node-partition": "[mycluster]default",
            "si/rackname": "/rack-default",
        }
        names = {"nodeID": each.name, "hostName": each.name, "rackName": "/rack-default", "attributes": attributes}
        return names | sizes | {"allocations": on_node[each.name], "schedulable": True, "isReserved": False}

    def queue(name):
        members = [each for each in cluster.nodes.values() if name in each.queues]
        used, most = (
            sum(getattr(each, field).get("cpu", 0) for each in members) for field in ("allocated", "capacity")
        )
        return {
            "queuename": f"root.{name}",
            "allocatedResource": {"vcore": used * 1000},
            "maxResource": {"vcore": most * 2000},
        }

    def usage(user, queues):
        children = [{"queuePath": path, "runningApplications": names} for path, names in queues.items()]
        running = [name for names in queues.values() for name in names]
        limit = {"maxApplications": len(running)} if user == LIMITED_USER else {}
        return {
            "userName": user,
            "queues": {"queuePath": "root", "runningApplications": running, "children": children} | limit,
        }

    replies = {
        "partitions": [{"name": "default"}],
        "partition/default/nodes": list(map(node, cluster.nodes.values())),
        "partition/default/queues": {"queuename": "root", "children": list(map(queue, cluster.queues))},
        "partition/default/usage/users": [usage(*each) for each in of_user.items()],
        "partition/default/applications/active": [_application(cluster, *each) for each in applications.items()],
    }
    # YuniKorn lists them in the order of a Go map, which differs each time.
    rng = random.Random(cluster.polls)
    for listed in (
        replies["partition/default/nodes"],
        replies["partition/default/applications/active"],
        *on_node.values(),
    ):
        rng.shuffle(listed)
    return {f"/ws/v1/{route}": msgspec.json.encode(reply) for route, reply in replies.items()}


@by_record
def _feed_job(job):
    fields = {name: getattr(job, name) for name in ("id", "state", "queue", "user", "name", "request", "placement")}
    return fields | {
        "submitted_at": job.submitted_at,
        "pending_reason": job.reason and {"main_reason_name": job.reason.code},
    }


def feed(cluster):
    """A full line, as an object."""

    def job_record(job):
        record = _feed_job(cluster, job)
        if plan := cluster.plans.get(job.id):
            record = record | {"planned_at": datetime.fromtimestamp(plan[0], UTC), "planned_nodes": plan[1]}
        return record | {"priority": cluster.priority[job.id]} if job.id in cluster.priority else record

    nodes = [
        {"name": name, "state": "up", "queues": node.queues, "capacity": node.capacity, "load": cluster.load[name]}
        for name, node in cluster.nodes.items()
    ]
    return {"at": datetime.now(UTC), "full": True, "nodes": nodes, "jobs": list(map(job_record, cluster.jobs.values()))}


def feed_changes(before, now):
    """The line of changes between two full lines."""
    line = {"at": now["at"], "removed": {}}
    for collection, key in (("nodes", "name"), ("jobs", "id")):
        earlier, line[collection] = {record[key]: record for record in before[collection]}, []
        for record in now[collection]:
            if (old := earlier.pop(record[key], {})) != record:
                differing = [name for name in old | record if old.get(name) != record.get(name)]
                line[collection].append({name: record.get(name) for name in (key, *differing)})
        line["removed"][collection] = list(earlier)
    return line
