"""Which nodes a pod may use. Each answer is the one that a live kube-scheduler gives, but for numeric tolerations."""

import asyncio
import random

import pytest

from schedwatch.analysis.analysis import Analysis
from schedwatch.query.polling import poll_once
from schedwatch.schedulers.source import observe
from tests.support import kube
from tests.support.world import configure

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PIN = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}


def cause_of(pod, nodes, others=()):
    with kube.ApiServer(nodes, [pod, *others]) as server:
        toml = f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nurl = "{server.url}"'
        (seen,) = asyncio.run(poll_once(configure(toml).clusters))
    return Analysis(seen, configure().default_rules.snapshot).diagnose(seen.jobs["default/p"]).cause


def any_of(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def where(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def tainted(key, value=""):
    return {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("spec", "node", "fits"),
    [
        (any_of({}), {}, False),
        (any_of({}, where("disk", "Exists")), {}, False),
        (any_of({}, where("disk", "DoesNotExist")), {}, True),
        (any_of(where("size", "Gt", "4")), {"labels": {"size": "05"}}, True),
        (any_of(where("size", "Gt", "4")), {"labels": {"size": "1_0"}}, False),
        (any_of(PIN), {}, True),
        (any_of(PIN), tainted("team"), False),
        (any_of(PIN | where("disk", "Exists")), {}, False),
        (any_of(PIN) | {"nodeSelector": {"disk": "ssd"}}, {}, False),
        ({}, tainted("node.kubernetes.io/role"), False),
        ({"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]}, tainted("sla", "950"), True),
        ({"tolerations": [{"key": "sla", "operator": "Lt", "value": "900"}]}, tainted("sla", "900"), False),
    ],
)
def test_terms_and_taints(spec, node, fits):
    assert cause_of(kube.pod("p", **spec), [kube.node("n1", **node)]) == ("not_started" if fits else "never_fits")


def test_a_sidecars_host_port_may_be_taken():
    sidecar = kube.container("1", "side", restartPolicy="Always", ports=[{"containerPort": 80, "hostPort": 80}])
    assert cause_of(kube.pod("p", initContainers=[sidecar]), [kube.node("n1")]) == "cannot_tell"


def shunning(selector, namespace="default", **term):
    rule = {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": "host"} | term]}}
    return kube.pod("other", namespace=namespace, nodeName="n1", status={"phase": "Running"}, affinity=rule)


def labelled(app, name="p", **spec):
    pod = kube.pod(name, **spec)
    pod["metadata"]["labels"] = {"app": app}
    return pod


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (shunning({"matchLabels": {"app": "web"}}), "cannot_tell"),
        (shunning(where("app", "Exists")), "cannot_tell"),
        (shunning({}), "cannot_tell"),
        (shunning(where("app", "In", "db", "web"), "far", namespaceSelector={}), "cannot_tell"),
        (shunning({"matchLabels": {"app": "db"}}), "not_started"),
        (shunning({"matchLabels": {"app": "web"}}, "far"), "not_started"),
    ],
)
def test_a_running_pod_may_keep_it_away(other, cause):
    assert cause_of(labelled("web"), [kube.node("n1")], [other]) == cause


async def test_who_is_kept_away_at_a_later_poll_is_as_at_a_first_one():
    rng, pods, doubted = random.Random(0), {}, set()
    with kube.ApiServer([kube.node("n1")]) as server:
        (cluster,) = configure(f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nurl = "{server.url}"').clusters
        source = cluster.open(None)
        for _ in range(25):
            name, app = rng.choice("abcd"), rng.choice(("web", "db"))
            nominated = labelled(app, status={"nominatedNodeName": "n1"})
            pods[name] = pod = rng.choice((labelled(app), nominated, shunning({"matchLabels": {"app": app}}), None))
            if pod:
                pod["metadata"]["name"] = name
            server.objects["/api/v1/pods"] = [*filter(None, pods.values())]
            (later,), (first,) = await observe(source, cluster), await poll_once([cluster])
            assert (later.jobs, later.nodes) == (first.jobs, first.nodes)
            doubted |= {job.needs.between_jobs for job in later.jobs.values()}
        await source.close()
    assert doubted == {True, False}


def test_a_rule_between_pods_is_no_bad_request():
    status = kube.unschedulable("0/1 nodes are available: 1 node(s) didn't match pod affinity rules.")
    rule = {"podAffinity": {REQUIRED: [{"labelSelector": {}, "topologyKey": "host"}]}}
    assert cause_of(kube.pod("p", status=status, affinity=rule), [kube.node("n1")]) == "cannot_tell"


def test_room_that_is_promised_to_a_pod_that_preempts_is_not_free():
    status = kube.unschedulable("0/1 nodes are available: 1 Insufficient cpu.")
    victim = kube.pod("victim", "4", nodeName="n1", status={"phase": "Running"})
    first = kube.pod("first", "8", priority=9, status=status | {"nominatedNodeName": "n1"})
    assert cause_of(kube.pod("p", status=status), [kube.node("n1")], [victim, first]) == "full"


@pytest.mark.parametrize(
    ("effect", "status", "cause"),
    [
        ("NoSchedule", None, "cannot_tell"),
        ("NoExecute", None, "nodes_unhealthy"),
        ("NoSchedule", kube.unschedulable("1 node(s) had untolerated taint {node.kubernetes.io/x}"), "nodes_unhealthy"),
    ],
)
def test_a_pod_may_tolerate_a_cordon(effect, status, cause):
    pod = kube.pod("p", status=status, tolerations=[{"operator": "Exists", "effect": effect}])
    assert cause_of(pod, [kube.node("n1", unschedulable=True)]) == cause
