"""Which nodes a pod may use. Each answer is the one that a live kube-scheduler gives, but for numeric tolerations."""

import asyncio

import pytest

from schedwatch.analysis.analysis import Analysis
from schedwatch.query.polling import poll_once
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
