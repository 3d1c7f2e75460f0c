"""YuniKorn's GPUs, and what its Kubernetes adds."""

import json

import pytest
from msgspec.structs import replace

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.node_history import node_history
from tests.support import captures, kube, yunikorn
from tests.support.http import Replies
from tests.support.processes import schedwatch
from tests.support.world import configure
from tests.support.yunikorn import application, ask, partition

TIME = "2026-09-11T06:00:00Z"
CPUS, NVIDIA, AMD = {"vcore": 8000}, "nvidia.com/gpu", "amd.com/gpu"


def diagnosis(seen, job):
    return Analysis(seen, configure().default_rules.snapshot).diagnose(seen.jobs[job])


@pytest.fixture
def read(write):
    def with_kubernetes(replies, nodes, pods=(), others=None):
        with kube.ApiServer(nodes, pods, others) as api:
            path = write(kube.kubeconfig({"server": api.url}, None), "kubeconfig")
            return yunikorn.read(replies, f'kubeconfig = "{path}"')

    return with_kubernetes


def test_one_vendors_gpus_are_not_anothers():
    asks = [ask("two", {AMD: 2}), ask("one", {AMD: 1}), ask("over", {NVIDIA: 2})]
    quota = {"maxResource": {NVIDIA: 2}, "allocatedResource": {NVIDIA: 2}}
    seen = yunikorn.read(partition({"n1": {NVIDIA: 8}, "n2": {AMD: 1}}, [application("a", *asks)], quota))
    assert [diagnosis(seen, job).cause for job in ("two", "one", "over")] == ["never_fits", "not_started", "quota"]
    assert captures.judged(seen)[0].resources["gpu"].total == 9


@pytest.mark.parametrize("left", [7, 0])
def test_a_node_that_has_lost_gpus_is_blamed_and_not_the_request(left, read):
    node = kube.node("n1")
    node["status"]["capacity"][NVIDIA], node["status"]["allocatable"][NVIDIA] = "8", str(left)
    replies = partition({"n1": CPUS | ({NVIDIA: left} if left else {})}, [application("a", ask("p", {NVIDIA: 8}))])
    seen = read(replies, [node])
    assert diagnosis(seen, "p").cause == "nodes_unhealthy"
    assert f"only {left} of 8 GPUs are left" in captures.judged(seen)[1]["worker_health", ""].summary


def test_a_pod_that_has_a_node_and_does_not_start_waits_and_counts_once(read):
    def bound(name, reason, namespace="default"):
        status = {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}
        return kube.pod(name, namespace=namespace, nodeName="n1", status=status | {"startTime": TIME})

    pods = [bound("pull", "ImagePullBackOff"), bound("mount", "ContainerCreating"), bound("fine", "Error", "other")]
    subject = {"kind": "Pod", "namespace": "default", "name": "mount"}
    event = {"metadata": {"name": "e"}, "involvedObject": subject, "reason": "FailedMount", "message": "no secret"}
    asks = [ask(name, {"vcore": 1000}, "n1") for name in ("pull", "mount", "fine")]
    seen = read(
        partition({"n1": CPUS}, [application("a", *asks)]), [kube.node("n1")], pods, {"/api/v1/events": [event]}
    )
    assert {job.id: job.state for job in seen.jobs.values()} == {
        "pull": "pending",
        "mount": "pending",
        "fine": "running",
    }
    assert [diagnosis(seen, job).cause for job in ("pull", "mount")] == ["bad_request", "setup"]
    assert (seen.jobs["mount"].reason.raw, seen.nodes["n1"].allocated) == ("ContainerCreating: no secret", {"cpu": 3})
    assert ("pend_stall", "root.q") in captures.judged(seen)[1]


def test_a_sidecars_exit_code_is_not_the_pods(read):
    status = kube.failed(TIME, 3) | {"initContainerStatuses": kube.failed(TIME, 137)["containerStatuses"]}
    status["initContainerStatuses"][0]["name"] = "side"
    pod = kube.pod(
        "p", nodeName="n1", status=status, initContainers=[kube.container("1", "side", restartPolicy="Always")]
    )
    assert read(partition({"n1": CPUS}, []), [kube.node("n1")], [pod]).jobs["default/p"].exit_code == 3


@pytest.mark.parametrize(("labels", "cause"), [({}, "never_fits"), ({"karpenter.sh/nodepool": "any"}, "scale_up")])
def test_a_cluster_that_can_grow_may_yet_fit_it(labels, cause, read):
    seen = read(
        partition({"n1": CPUS}, [application("a", ask("p", {"vcore": 64000}))]), [kube.node("n1", labels=labels)]
    )
    assert diagnosis(seen, "p").cause == cause


def test_a_request_is_also_known_by_its_pods_name(write):
    request = ask("train", {"vcore": 64000}) | {"allocationKey": "0f8c-41"}
    with Replies(partition({"n1": CPUS}, [application("a", request)])) as server:
        done = schedwatch("why", "default/train", "--json", "--config", write(yunikorn.cluster_toml(server)))
    assert json.loads(done.stdout)["clusters"][0]["job"]["id"] == "0f8c-41"


@pytest.mark.parametrize("left", [{NVIDIA: 7}, {}])
def test_without_kubernetes_an_earlier_poll_shows_the_gpus_that_are_lost(left):
    applications = [application("a", ask("p", {NVIDIA: 8}))]
    before, now = (yunikorn.read(partition({"n1": CPUS | gpus}, applications)) for gpus in ({NVIDIA: 8}, left))
    assert diagnosis(replace(now, node_history=node_history(before, now)), "p").cause == "nodes_unhealthy"
