"""Waits that a pod's message does not show, or shows wrongly."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from schedwatch.query.polling import poll_once
from tests.libs.schedulers.test_kubernetes_reader import cluster
from tests.support import captures, kube, kueue
from tests.support.kueue import JOBS, why

NOW, TIME = ((datetime.now(UTC) - timedelta(hours=ago)).strftime("%Y-%m-%dT%H:%M:%SZ") for ago in (0, 3))
RUNNING = {"phase": "Running"}
NO_GPU = kube.unschedulable("0/1 nodes are available: 1 Insufficient nvidia.com/gpu.")
EVENTS, QUOTAS, DEVICES = "/api/v1/events", "/api/v1/resourcequotas", "/apis/resource.k8s.io/v1/resource"


def read(nodes=(), pods=(), others=None, fixed=None):
    with kube.ApiServer(nodes or [kube.node("n1")], pods, others) as server:
        server.fixed = fixed or {}
        return asyncio.run(poll_once([cluster(server)]))[0]


def asking(name, requests, **more):
    return kube.pod(name, created=TIME, containers=[{"name": "main", "resources": {"requests": requests}}], **more)


def having(name, resources, **more):
    node = kube.node(name, **more)
    for amounts in ("capacity", "allocatable"):
        node["status"][amounts] |= resources
    return node


def event(kind, name, reason, message, at=NOW):
    subject = {"kind": kind, "namespace": "default", "name": name}
    said = {"reason": reason, "message": message, "firstTimestamp": at, "lastTimestamp": at}
    return {"metadata": {"name": f"{name}.{reason}"}, "involvedObject": subject} | said


def batch_job(name, status=None, **spec):
    template = {"spec": {"containers": [kube.container("2")]}}
    metadata = {"name": name, "namespace": "default", "creationTimestamp": TIME}
    return {"metadata": metadata, "spec": {"template": template} | spec, "status": status or {}}


def waiting(reason):
    return {"name": "main", "state": {"waiting": {"reason": reason}}}


@pytest.mark.parametrize(
    ("status", "state", "code"),
    [
        ({"containerStatuses": [waiting("ContainerCreating")]}, "pending", "setup"),
        ({}, "pending", "setup"),
        ({"containerStatuses": [waiting("ImagePullBackOff")]}, "pending", "bad_resreq"),
        ({"initContainerStatuses": [{"name": "fetch", "state": {"running": {}}}]}, "running", None),
        ({"initContainerStatuses": [{"name": "proxy", "state": {"running": {}}}]}, "pending", "setup"),
    ],
)
def test_a_bound_pod_waits_until_one_of_its_own_containers_runs(status, state, code):
    starters = [kube.container("0", "fetch"), kube.container("0", "proxy", restartPolicy="Always")]
    seen = read(pods=[kube.pod("p", nodeName="n1", initContainers=starters, status={"phase": "Pending"} | status)])
    job = seen.jobs["default/p"]
    assert (job.state, job.reason and job.reason.code, seen.nodes["n1"].allocated["cpu"]) == (state, code, 1)


def test_an_event_says_why_a_bound_pod_does_not_start():
    status = {"phase": "Pending", "startTime": TIME, "containerStatuses": [waiting("ContainerCreating")]}
    events = [
        event("Pod", "p", "FailedMount", 'secret "key" not found'),
        event("Pod", "p", "FailedAttachVolume", "old", TIME),
    ]
    seen = read(pods=[kube.pod("p", "8", created=TIME, nodeName="n1", status=status)], others={EVENTS: events})
    found = why(seen, "default/p").diagnosis
    assert (found.cause, 'ContainerCreating: secret "key" not found", on n1' in found.why) == ("setup", True)
    assert captures.judged(seen)[1]["pend_stall", "default"].severity == "info"


def test_a_sidecars_exit_is_not_the_pods():
    status = kube.failed(TIME, 2) | {"initContainerStatuses": kube.failed(TIME, 143)["containerStatuses"]}
    status["initContainerStatuses"][0]["name"] = "proxy"
    pod = kube.pod(
        "p", nodeName="n1", initContainers=[kube.container("1", "proxy", restartPolicy="Always")], status=status
    )
    assert read(pods=[pod]).jobs["default/p"].exit_code == 2


@pytest.mark.parametrize(
    ("said", "cpus"),
    [
        ({}, 100),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}, 100),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}, 3),
        ({"resize": "Infeasible"}, 3),
    ],
)
def test_a_resize_counts_unless_it_is_refused_for_good(said, cpus):
    given = {"name": "main", "allocatedResources": {"cpu": "3"}, "resources": {"requests": {"cpu": "2"}}}
    seen = read(pods=[kube.pod("p", "100", nodeName="n1", status=RUNNING | {"containerStatuses": [given]} | said)])
    assert seen.jobs["default/p"].request["cpu"] == cpus


def test_one_vendors_gpus_are_of_no_use_to_anothers_pod():
    nodes = [having("amd", {"amd.com/gpu": "1"}), having("nv", {"nvidia.com/gpu": "4"})]
    pods = [asking("a", {"amd.com/gpu": "1"}, nodeName="amd", status=RUNNING), asking("b", {"amd.com/gpu": "1"})]
    state, situations = captures.judged(seen := read(nodes, pods))
    assert (why(seen, "default/b").diagnosis.cause, state.resources["gpu"].total) == ("full", 5)
    assert list(situations) == [("pend_stall", "default")]


def test_another_schedulers_pod_is_no_fault_of_this_one():
    seen = read(pods=[kube.pod("p", created=TIME, schedulerName="volcano")])
    assert why(seen, "default/p").diagnosis.not_considered == ["its own scheduler, volcano"]
    assert captures.judged(seen)[1]["pend_stall", "default"].severity == "info"


def test_a_pod_without_room_keeps_none_from_a_later_one():
    pods = [kube.pod("a", "6", nodeName="n1", status=RUNNING), kube.pod("b", "4", created=TIME, priority=9)]
    assert why(read(pods=[*pods, kube.pod("c", created=TIME)]), "default/c").diagnosis.cause == "not_started"


@pytest.mark.parametrize(
    ("node", "pods", "others", "by"),
    [
        ({"labels": {"karpenter.sh/nodepool": "general"}}, [], None, "Karpenter"),
        ({"taints": [{"key": "DeletionCandidateOfClusterAutoscaler"}]}, [], None, "the cluster autoscaler"),
        (
            {},
            [kube.pod("cluster-autoscaler-x", "0", "kube-system", RUNNING, nodeName="n1")],
            None,
            "the cluster autoscaler",
        ),
        (
            {},
            [],
            {"/api/v1/namespaces/kube-system/configmaps": [{"metadata": {"name": "status"}}]},
            "the cluster autoscaler",
        ),
        ({}, [kube.pod("karpenter", "0", "team", RUNNING, nodeName="n1")], None, None),
    ],
)
def test_what_an_autoscaler_could_provide_is_not_said_never_to_fit(node, pods, others, by):
    no_match = kube.unschedulable("0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector.")
    ours = [
        asking("gpu", {"nvidia.com/gpu": "1"}, status=NO_GPU),
        kube.pod("pool", status=no_match, nodeSelector={"a": "b"}),
    ]
    seen = read([kube.node("n1", **node)], pods + ours, others)
    for found in (why(seen, f"default/{name}").diagnosis for name in ("gpu", "pool")):
        assert (found.cause, f"It is for {by} to provide" in found.why) == (
            "scale_up" if by else "never_fits",
            bool(by),
        )


def claim(name, device=None):
    wanted = {"devices": {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}
    given = {"devices": {"results": [{"driver": "gpu.nvidia.com", "pool": "n1", "device": device}]}}
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": wanted,
        "status": {"allocation": given} if device else {},
    }


@pytest.mark.parametrize(("taken", "cause"), [(["gpu-0"], "cannot_tell"), (["gpu-0", "gpu-1"], "full")])
def test_gpus_that_are_given_out_through_claims_are_counted(taken, cause):
    devices = [{"name": "gpu-0"}, {"name": "gpu-1"}, {"name": "part", "attributes": {"type": {"string": "mig"}}}]
    spec = {"driver": "gpu.nvidia.com", "nodeName": "n1", "pool": {"name": "n1"}, "devices": devices}
    others = {
        f"{DEVICES}slices": [{"metadata": {"name": "s"}, "spec": spec}],
        f"{DEVICES}claims": [claim("mine"), *(claim(name, name) for name in taken)],
    }
    mapped = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": "nvidia.com/gpu"}]}}
    pods = [
        asking("runs", {"nvidia.com/gpu": "1"}, nodeName="n1", status=RUNNING | mapped),
        asking("plain", {"nvidia.com/gpu": "1"}),
        kube.pod("claims", resourceClaims=[{"resourceClaimName": "mine"}]),
    ]
    seen = read(pods=pods, others=others)
    assert (seen.nodes["n1"].capacity["gpu"], seen.nodes["n1"].allocated["gpu"]) == (2, len(taken))
    assert [why(seen, f"default/{name}").diagnosis.cause for name in ("plain", "claims")] == [cause, cause]


def test_a_gpu_that_claims_serve_is_not_said_to_be_missing_where_they_cannot_be_read():
    refused = kube.unschedulable("0/1 nodes are available: 1 cannot allocate all claims.")
    seen = read(pods=[asking("p", {"cpu": "1", "nvidia.com/gpu": "1"}, status=refused)])
    assert why(seen, "default/p").diagnosis.cause == "cannot_tell"


OVER = (
    'Error creating: pods "j-x7k2p" is forbidden: exceeded quota: team, requested: cpu=2, used: cpu={}, limited: cpu={}'
)


@pytest.mark.parametrize(
    ("job", "refusal", "wait"),
    [
        (batch_job("j", suspend=True, parallelism=3), "", (3, "chosen")),
        (batch_job("j"), "", (1, "cannot_tell")),
        (batch_job("j"), OVER.format(3, 4), (1, "quota")),
        (batch_job("j"), OVER.format(0, "1500m"), (1, "bad_request")),
        (batch_job("j"), 'pods "j-" is forbidden: serviceaccount "x" not found', (1, "bad_request")),
        (batch_job("j", {"active": 2, "succeeded": 7}, parallelism=5, completions=10), OVER.format(4, 4), (1, "quota")),
        (batch_job("j", {"failed": 1}), "", None),
        (batch_job("j", {"active": 1}), OVER.format(3, 4), None),
        (batch_job("j", managedBy="example.org/other"), "", None),
        (batch_job("j", {"conditions": [{"type": "Failed", "status": "True"}]}), "", None),
    ],
)
def test_a_job_that_lacks_pods_waits_unless_it_is_between_two(job, refusal, wait):
    seen = read(others={JOBS: [job], EVENTS: [event("Job", "j", "FailedCreate", refusal)] if refusal else []})
    assert [(each.tasks, why(seen, key).diagnosis.cause) for key, each in seen.jobs.items()] == ([wait] if wait else [])
    assert not any("x7k2p" in each.reason.raw for each in seen.jobs.values())


def quota(hard, used, namespace="default", **spec):
    metadata = {"name": "team", "namespace": namespace}
    return {"metadata": metadata, "spec": {"hard": hard} | spec, "status": {"hard": hard, "used": used}}


@pytest.mark.parametrize(
    ("status", "cap", "cause", "figures"),
    [
        ({}, quota({"cpu": "4"}, {"cpu": "3"}), "quota", "team allows 4 CPUs, with 3 in use, and a pod needs 2"),
        ({}, quota({"requests.cpu": "1500m"}, {}), "bad_request", "team allows 1.5 CPUs"),
        ({}, quota({"limits.cpu": "4"}, {"limits.cpu": "2"}), "quota", "4 CPUs in limits"),
        ({}, quota({"requests.nvidia.com/gpu": "1"}, {"requests.nvidia.com/gpu": "1"}), "quota", "1 nvidia GPU"),
        ({"active": 2}, quota({"count/pods": "2"}, {"count/pods": "2"}), "quota", "2 pods"),
        ({}, quota({"cpu": "4", "count/jobs.batch": "1"}, {"cpu": "2", "count/jobs.batch": "1"}), "cannot_tell", ""),
        ({}, quota({"cpu": "1"}, {}, "other"), "cannot_tell", ""),
        ({}, quota({"cpu": "1"}, {}, scopes=["Terminating"]), "cannot_tell", ""),
        ({"failed": 1}, quota({"cpu": "4"}, {"cpu": "4"}), None, ""),
    ],
)
def test_a_resource_quota_gives_the_cause_when_no_event_is_left(status, cap, cause, figures):
    job = batch_job("j", status, parallelism=3)
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "3", "nvidia.com/gpu": "1"}
    seen = read([having("n1", {"nvidia.com/gpu": "4"})], others={JOBS: [job], QUOTAS: [cap]})
    found = [why(seen, key).diagnosis for key in seen.jobs]
    assert [(each.cause, figures in each.why) for each in found] == ([(cause, True)] if cause else []), found


def test_an_old_event_counts_only_for_a_job_that_has_had_no_pod():
    jobs = [batch_job("never"), batch_job("between", {"failed": 1})]
    events = [event("Job", name, "FailedCreate", OVER.format(3, 4), TIME) for name in ("never", "between")]
    seen = read(others={JOBS: jobs, EVENTS: events})
    assert {key: job.reason.code for key, job in seen.jobs.items()} == {"default/never": "limit_global"}


async def test_a_later_poll_follows_a_quota_and_misses_jobs_that_it_may_no_longer_list():
    with kube.ApiServer([kube.node("n1")], [], {JOBS: [batch_job("j")], QUOTAS: []}) as server:
        source, codes = kueue.open_source(server), []
        for quotas in ([], [quota({"cpu": "4"}, {"cpu": "4"})], [quota({"cpu": "4"}, {"cpu": "1"})]):
            server.objects[QUOTAS] = quotas
            codes.append((await source.read("k", datetime.now(UTC)))[0].jobs["default/j"].reason.code)
        server.fixed[JOBS] = 403, b"{}"
        (blind,) = await source.read("k", datetime.now(UTC))
        server.fixed.clear()
        (again,) = await source.read("k", datetime.now(UTC))
        await source.close()
    assert codes == ["unknown", "limit_global", "unknown"]
    assert ("cannot be seen" in blind.unseen_jobs, again.unseen_jobs, list(again.jobs)) == (True, "", ["default/j"])


def test_an_absurd_request_is_its_owners_trouble_alone():
    seen = read(pods=[kube.pod("p", "1e999")])
    assert (seen.refused, why(seen, "default/p").diagnosis.cause) == (0, "never_fits")


def test_an_account_that_may_not_list_jobs_is_told_so_and_reads_the_rest():
    seen = read(pods=[kube.pod("p")], fixed={JOBS: (403, b"{}")})
    assert (list(seen.jobs), seen.gaps[0].startswith("Jobs that have no pods cannot be seen")) == (["default/p"], True)
    assert seen.unseen_jobs == ""
    assert "answered 500 for jobs" in read(fixed={JOBS: (500, b"{}")}).error
