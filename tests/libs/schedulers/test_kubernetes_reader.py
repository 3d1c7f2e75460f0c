import asyncio

import pytest

from schedwatch.analysis.analysis import Analysis
from schedwatch.query.polling import poll_once
from schedwatch.schedulers.kubernetes.quantities import parse_quantity
from schedwatch.schedulers.kubernetes.reasons import parse_message
from schedwatch.schedulers.source import observe
from tests.support import captures, kube
from tests.support.world import configure

TIME = "2026-09-11T06:00:00Z"
NO_MATCH = kube.unschedulable("0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector.")


def cluster(server, extra=""):
    return configure(f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nurl = "{server.url}"\n{extra}').clusters[0]


def read(nodes=(), pods=()):
    with kube.ApiServer(nodes or [kube.node("n1")], pods) as server:
        return asyncio.run(poll_once([cluster(server)]))[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [("250m", 0.25), ("2", 2), ("1Gi", 2**30), ("1k", 1000), ("1E3", 1000), ("1E", 10**18), ("1.5Mi", 1572864)],
)
def test_quantity(text, value):
    assert parse_quantity(text) == value


def test_a_pods_request_counts_sidecars_init_containers_and_overhead():
    starters = [
        kube.container("1", "a", restartPolicy="Always"),
        kube.container("4", "b"),
        kube.container("2", "c", restartPolicy="Always"),
    ]
    seen = read(
        pods=[
            kube.pod("p", initContainers=starters, overhead={"cpu": "250m"}, nodeName="n1", status={"phase": "Running"})
        ]
    )
    assert seen.jobs["default/p"].request == seen.nodes["n1"].allocated == {"cpu": 5.25, "pods": 1}


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (
            "0/12 nodes are available: 10 node(s) had untolerated taint(s), 2 Insufficient nvidia.com/gpu.",
            "no_resource",
        ),
        (
            "0/3 nodes are available: 3 node(s) didn't match pod affinity rules. preemption: 0/3 Insufficient cpu.",
            "match_fail",
        ),
        ("0/1 nodes are available: 1 node(s) were unschedulable.", "host_unavail"),
        ("0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.", "bad_resreq"),
        ("something new", "unknown"),
    ],
)
def test_message(message, code):
    assert (parse_message(message).code, parse_message(message).raw) == (code, message)


def test_a_cordon_is_on_purpose_and_unhealthy_gpus_are_missing():
    short = kube.node("short")
    short["status"]["capacity"]["nvidia.com/gpu"], short["status"]["allocatable"]["nvidia.com/gpu"] = "8", "7"
    state, _ = captures.judged(read([short, kube.node("closed", unschedulable=True)], []))
    assert {(each.nodes, each.state, each.reason, each.on_purpose) for each in state.nodes.unhealthy} == {
        ("short", "degraded", "only 7 of 8 GPUs are left", False),
        ("closed", "drained", "cordoned", True),
    }


def test_node_states():
    pressed = kube.node("pressed")
    pressed["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    leaving = kube.node(
        "leaving", unschedulable=True, taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    )
    nodes = [kube.node("up"), kube.node("down", "False"), kube.node("silent", "Unknown"), pressed, leaving]
    nodes += [kube.node("empty", unschedulable=True), kube.node("busy", unschedulable=True)]
    seen = read(nodes, [kube.pod("p", nodeName="busy", status={"phase": "Running"})])
    assert [node.state for node in seen.nodes.values()] == [
        "up",
        "down",
        "unresponsive",
        "drained",
        "maintenance",
        "drained",
        "draining",
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"nodeSelector": {"disk": "ssd"}}, "nodes_unhealthy"),
        ({"nodeSelector": {"disk": "tape"}}, "never_fits"),
        ({"nodeSelector": {"pool": "gpu"}}, "never_fits"),
        ({"nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}, "bad_request"),
        (
            {
                "affinity": {
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": {
                            "nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]
                        }
                    }
                }
            },
            "nodes_unhealthy",
        ),
    ],
)
def test_selectors_and_taints_decide_which_nodes_count(spec, cause):
    nodes = [
        kube.node("n1", "False", labels={"disk": "ssd"}),
        kube.node("n2", labels={"pool": "gpu"}, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
    ]
    seen = read(nodes, [kube.pod("p", status=NO_MATCH, **spec)])
    assert Analysis(seen, configure().default_rules.snapshot).diagnose(seen.jobs["default/p"]).cause == cause


def test_a_pod_that_is_deleted_has_not_failed():
    deleted = kube.pod("old", nodeName="n1", status=kube.failed(TIME, 143))
    deleted["metadata"]["deletionTimestamp"] = TIME
    seen = read(pods=[deleted, kube.pod("bad", nodeName="n1", status=kube.failed(TIME, 3))])
    assert [(job.state, job.exit_code) for job in seen.jobs.values()] == [("cancelled", 143), ("failed", 3)]
    assert seen.nodes["n1"].allocated == {}


def test_one_bad_pod_costs_no_other():
    seen = read(pods=[kube.pod("bad", "lots"), kube.pod("good")])
    assert (list(seen.jobs), seen.refusal) == (["default/good"], "pods record 1: 'lots' is not a quantity")


def test_a_list_whose_token_expires_is_read_again_from_its_start():
    with kube.ApiServer([kube.node("n1")], [kube.pod(f"p{index}", nodeName="n1") for index in range(7)]) as server:
        server.expiries = 2
        assert asyncio.run(poll_once([cluster(server, "page_size = 2")]))[0].nodes["n1"].allocated["cpu"] == 7
        server.expiries = 9
        assert "raise page_size" in asyncio.run(poll_once([cluster(server, "page_size = 2")]))[0].error


async def test_time_behind_a_gate_is_no_wait():
    """A pod whose scheduling gate was just lifted has not stalled, however old it is."""
    with kube.ApiServer(
        [kube.node("n1")], [kube.pod("p", "99", created=TIME, schedulingGates=[{"name": "g"}])]
    ) as server:
        settings = cluster(server)
        source = settings.open(None)
        observations = await observe(source, settings)
        server.objects["/api/v1/pods"] = [kube.pod("p", "99", created=TIME, status=NO_MATCH)]
        observations += await observe(source, settings)
        await source.close()
    assert [captures.judged(each)[1] for each in observations] == [{}, {}]


@pytest.mark.parametrize("content", ["users: [{token: hunter2", "current-context: none\ntoken: hunter2"])
def test_a_broken_kubeconfig_is_named_and_not_quoted(write, content):
    toml = f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nkubeconfig = "{write(content, "kubeconfig")}"'
    error = asyncio.run(poll_once(configure(toml).clusters))[0].error
    assert ("cannot load" in error, "hunter2" in error) == (True, False)
