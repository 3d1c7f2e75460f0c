"""A generated cluster as it looks under Kueue: each job is a Job and a Workload, and only those that run have a pod."""

from weakref import WeakKeyDictionary

from tests.benchmarks import wire
from tests.support.kueue import CLUSTER_QUEUES, GROUP, JOBS, LOCAL_QUEUES, NODES, PODS, WORKLOADS

DISCOVERY = {GROUP: (200, {"versions": [{"version": "v1beta2"}]})}
_SPELLED = WeakKeyDictionary()
_SHORT = "couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor {}, {} more needed"


def _spell(pod, job, turn):
    name, namespace, created = (pod["metadata"][key] for key in ("name", "namespace", "creationTimestamp"))
    head, template = {"namespace": namespace, "creationTimestamp": created}, {"spec": pod["spec"]}
    owners = {"ownerReferences": [{"kind": "Job", "name": name, "controller": True}]}
    said = {"QuotaReserved": ("False", "Pending", _SHORT.format(job.queue, turn))}
    if job.state != "pending":
        said = dict.fromkeys(("QuotaReserved", "Admitted", "PodsReady"), ("True", "Started", ""))
    if job.ended_at:
        said["Finished"] = "True", "Succeeded" if job.state == "completed" else "Failed", ""
    conditions = [
        {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": created}
        for kind, (status, reason, message) in said.items()
    ]
    fields = {"managedFields": pod["metadata"]["managedFields"]}
    workload = {
        "metadata": head | owners | fields | {"name": f"job-{name}"},
        "spec": {"queueName": job.queue, "podSets": [{"count": 1, "name": "main", "template": template}]},
        "status": {"conditions": conditions},
    }
    batch_job = {
        "metadata": head | fields | {"name": name, "labels": {"kueue.x-k8s.io/queue-name": job.queue}},
        "spec": {"suspend": job.state == "pending", "template": template},
        "status": {"active": int(job.state == "running"), "succeeded": int(bool(job.ended_at))},
    }
    marked = pod["metadata"] | owners | {"annotations": {"kueue.x-k8s.io/workload": f"job-{name}"}}
    return workload, batch_job, pod | {"metadata": marked}


def objects(cluster):
    """A Workload gets a new message as often as a waiting pod does. The quotas' use moves at each poll."""
    plain, earlier, now = wire.kubernetes(cluster), _SPELLED.get(cluster, {}), {}
    for pod, job in zip(plain[PODS], cluster.jobs.values(), strict=True):
        before = earlier.get(job.id)
        if before and before[0] is pod:
            now[job.id] = before
        else:
            workload, batch_job, marked = _spell(pod, job, cluster.at.second + cluster.at.minute)
            still_waits = before and job.state == "pending"
            now[job.id] = pod, workload, before[2] if still_waits else batch_job, marked if job.placement else None
    _SPELLED[cluster] = now

    def cluster_queue(name):
        quota = [{"name": name, "resources": [{"name": "cpu", "nominalQuota": 10**5}]}]
        used = [{"name": name, "resources": [{"name": "cpu", "total": 10**5 - cluster.at.minute}]}]
        spec = {"cohortName": "all", "resourceGroups": [{"coveredResources": ["cpu"], "flavors": quota}]}
        return {"metadata": {"name": name}, "spec": spec, "status": {"flavorsReservation": used}}

    routes = sorted({(job.account, job.queue) for job in cluster.jobs.values()})
    return {
        NODES: plain[NODES],
        WORKLOADS: [each[1] for each in now.values()],
        JOBS: [each[2] for each in now.values()],
        PODS: [each[3] for each in now.values() if each[3]],
        CLUSTER_QUEUES: [*map(cluster_queue, cluster.queues)],
        LOCAL_QUEUES: [
            {"metadata": {"namespace": space, "name": name}, "spec": {"clusterQueue": name}} for space, name in routes
        ],
        f"{GROUP}/v1beta2/resourceflavors": [
            {"metadata": {"name": name}, "spec": {"nodeLabels": {"pool": name}}} for name in cluster.queues
        ],
    }
