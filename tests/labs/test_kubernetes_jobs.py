"""Work that has no pods, on a real control plane with its Job controller, through the shipped role."""

import json
import subprocess

import pytest

from tests.labs.test_kubernetes import DEPLOY
from tests.labs.test_story import receiver_toml
from tests.support import kube, kueue
from tests.support.kube_lab import KubeLab
from tests.support.processes import free_port, schedwatch, wait_until

DETECT = '[detect]\nresolve_after = "1s"\ncooldown = "0s"\npend_stall.after = "0s"\nscheduler_health.after = "0s"\n'
KINDS = {"Workload": "Namespaced", "LocalQueue": "Namespaced", "ClusterQueue": "Cluster", "ResourceFlavor": "Cluster"}


@pytest.fixture
def lab():
    with KubeLab() as lab:
        lab.kubectl("apply", "-k", DEPLOY / "reader")
        token = lab.kubectl("create", "token", "schedwatch-reader", "-n", "schedwatch")
        lab.reader = lab.cluster_toml(extra='poll = "500ms"', kubeconfig=lab.write_kubeconfig("reader", token))
        yield lab


def answers(config, *question):
    result = schedwatch(*question, "--json", "--config", config)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)["clusters"][0]


def batch_job(name, cpu, **spec):
    template = {"spec": {"containers": [kube.container(cpu)], "restartPolicy": "Never"}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template} | spec}


def test_jobs_that_a_quota_holds_back_or_that_are_suspended_are_seen(lab, write):
    options = (
        "--secure-port=0",
        "--leader-elect=false",
        "--controllers=job,resourcequota",
        f"--kubeconfig={lab.kubeconfig}",
    )
    controllers, config = (
        subprocess.Popen(["kube-controller-manager", *options], stderr=subprocess.DEVNULL),
        write(lab.reader),
    )

    def waits():
        return {job["id"]: (job["tasks"], job["cause"]) for job in answers(config, "pending")["jobs"]}

    try:
        lab.create(kube.node("n1"))
        lab.kubectl("create", "quota", "team", "--hard=cpu=4")
        wait_until(lambda: lab.kubectl("get", "quota", "team", "-o", "jsonpath={.status.used}"), "the quota to count")
        lab.create(
            batch_job("wide", "2", parallelism=5), batch_job("huge", "6"), batch_job("paused", "1", suspend=True)
        )
        wanted = {"default/wide": (3, "quota"), "default/huge": (1, "bad_request"), "default/paused": (1, "chosen")}
        wait_until(lambda: wanted.items() <= waits().items(), waits)
        why = answers(config, "why", "default/wide")["job"]["diagnosis"]["why"]
        assert "exceeded quota: team, requested: cpu=2, used: cpu=4, limited: cpu=4" in why
        no_events = '[{"op": "remove", "path": "/rules/2"}]'
        lab.kubectl("patch", "clusterrole", "schedwatch-reader", "--type=json", "-p", no_events)
        figures = "ResourceQuota team allows 4 CPUs, with 4 in use, and a pod needs 2"
        wait_until(lambda: figures in answers(config, "why", "default/wide")["job"]["diagnosis"]["why"], waits)
        assert wanted.items() <= waits().items()
        # No kubelet starts the two pods that it has.
        assert [wait for wait in waits().values() if wait not in wanted.values()] == [(2, "setup")]
    finally:
        controllers.kill()
        controllers.wait()


def definition(kind, scope):
    """In place of Kueue's own, which keep the same fields."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    versions = [
        {"name": name, "served": True, "storage": name == "v1beta2", "schema": {"openAPIV3Schema": schema}}
        for name in ("v1beta2", "v1beta1")
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io",
            "names": {"kind": kind, "plural": plural},
            "scope": scope,
            "versions": versions,
        },
    }


def test_kueues_objects_are_found_watched_and_missed(lab, webhook, write, launch):
    with kueue.serving(kueue.DATA / "limits") as captured:
        paths = kueue.NODES, *(f"{kueue.GROUP}/v1beta2/{kind.lower()}s" for kind in KINDS)
        objects = [{"apiVersion": "v1", "kind": "Node"} | item for path in paths for item in captured.objects[path]]
    for item in objects:
        del item["metadata"]["resourceVersion"]
    lab.create(*(definition(*each) for each in KINDS.items()))
    lab.kubectl("wait", "crd", "--all", "--for=condition=Established")
    for namespace in ("team-a", "team-b"):
        lab.kubectl("create", "namespace", namespace)
    lab.create(*objects)
    launch("run", "--config", write(DETECT + lab.reader + receiver_toml(webhook)), "--listen", "127.0.0.1:0")

    def told(words):
        wait_until(lambda: any(words in json.dumps(notice) for notice in webhook.notices), lambda: webhook.notices)

    told("Queue small uses 6 of its 8 CPUs in flavor cpu, and this job needs 4.")
    lab.kubectl("delete", "workloads", "--all", "-A", "--wait=false")
    for name in lab.kubectl("get", "workloads", "-n", "team-b", "-o", "name").split():
        lab.kubectl("patch", name, "-n", "team-b", "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    told("no job in small is stalled any more")

    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/convert"}}
    patch = json.dumps({"spec": {"conversion": {"strategy": "Webhook", "webhook": hook}}})
    lab.kubectl("patch", "crd", "clusterqueues.kueue.x-k8s.io", "--type=merge", "-p", patch)
    told("the controller that admits jobs has stopped")

    lab.kubectl(
        "patch", "clusterrole", "schedwatch-reader", "--type=json", "-p", '[{"op": "remove", "path": "/rules/5"}]'
    )
    told("This account may not list Workloads")
