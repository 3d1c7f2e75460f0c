import json

import pytest

from schedwatch.analysis.analysis import Analysis
from tests.support import captures, kube, yunikorn
from tests.support.http import Replies
from tests.support.processes import schedwatch
from tests.support.world import configure

APPLICATIONS = "/ws/v1/partition/default/applications/active"


@pytest.mark.parametrize("folder", sorted(yunikorn.DATA.iterdir()), ids=lambda folder: folder.name)
def test_capture_gives_its_figures_and_causes(folder):
    yunikorn.assert_gives_its_figures(folder)


def test_a_full_cluster_is_not_blamed_on_a_quota_and_the_log_is_yunikorns_own(write):
    with Replies(yunikorn.replies_of(yunikorn.DATA / "cluster-full")) as server:
        config = write(yunikorn.cluster_toml(server))
        job = json.loads(schedwatch("why", "spark-1013", "--json", "--config", config).stdout)["clusters"][0]["job"]
        shown = [schedwatch(command, "--config", config).stdout for command in ("check", "status")]
    assert (job["diagnosis"]["cause"], job["tasks"]) == ("full", 4)
    assert (job["reason"]["code"], job["reason"]["raw"], job["reason"]["inferred"]) == (
        "no_resource",
        "Not enough queue quota",
        True,
    )
    times = [entry["last_at"] for entry in job["reason_log"]]
    assert (times, job["reason_log"][-1]["count"] > 1, len(times) > 1) == (sorted(times), True, True)
    assert all("node readiness, exit codes" in output for output in shown)


def logged(scenario, key, *entries):
    """The capture, with one request's log replaced. Each entry is a message and its age in seconds."""
    replies = yunikorn.replies_of(yunikorn.DATA / scenario)
    applications = json.loads(replies[APPLICATIONS])
    ask = next(ask for each in applications for ask in each.get("requests", ()) if ask["allocationKey"] == key)
    now = ask["allocationLog"][-1]["lastOccurrence"]
    ask["allocationLog"] = [{"message": text, "lastOccurrence": now - age * 10**9, "count": 1} for text, age in entries]
    return replies | {APPLICATIONS: json.dumps(applications).encode()}


def test_an_entry_that_has_stopped_recurring_is_not_believed():
    seen = yunikorn.read(logged("cluster-full", "spark-1013-task-1", ("Not enough user quota", 900)))
    assert seen.jobs["spark-1013-task-1"].reason.code == "no_resource"


def test_a_taint_on_the_one_node_with_room_is_not_the_cause():
    replies, path = (
        logged("cluster-full", "spark-1013-task-1", ("node(s) had untolerated taint(s)", 0)),
        "/ws/v1/partition/default/nodes",
    )
    spare = {"nodeID": "control-plane", "schedulable": True, "capacity": {"vcore": 4000, "memory": 2**34, "pods": 9}}
    seen = yunikorn.read(replies | {path: [*json.loads(replies[path]), spare]})
    assert Analysis(seen, configure().default_rules.snapshot).diagnose(seen.jobs["spark-1013-task-1"]).cause == "full"


def test_kubernetes_supplies_readiness_and_exits(write):
    replies = yunikorn.replies_of(yunikorn.DATA / "cluster-full")
    names = [node["nodeID"] for node in json.loads(replies["/ws/v1/partition/default/nodes"])]
    pods = [
        kube.pod("done", nodeName="worker-02", status=kube.failed("2026-09-11T06:00:00Z", 137, "OOMKilled")),
        kube.pod("live", status={"phase": "Running"}),
    ]
    with kube.ApiServer([kube.node(name, "Unknown" if name == "worker-01" else "True") for name in names], pods) as api:
        contexts = [{"name": "c", "context": {"cluster": "c", "user": "u"}}]
        kubeconfig = {
            "current-context": "c",
            "contexts": contexts,
            "clusters": [{"name": "c", "cluster": {"server": api.url}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        extra = f'kubeconfig = "{write(json.dumps(kubeconfig), "kubeconfig")}"'
        seen = yunikorn.read(replies, extra)
    assert (seen.unwatched, seen.jobs["default/done"].failure, "default/live" in seen.jobs) == (
        (),
        "out_of_memory",
        False,
    )
    assert (
        captures.judged(seen)[1]["worker_health", ""].summary
        == 'worker-01 is unresponsive: "NotReady"; 1 job is cut off'
    )
    assert "cannot connect" in yunikorn.read(replies, extra).error


def test_a_failed_health_check_is_told_unless_it_is_about_an_overcommitted_node():
    replies, path = yunikorn.replies_of(yunikorn.DATA / "cluster-full"), "/ws/v1/scheduler/healthcheck"

    def judged(*messages):
        checks = [{"Name": "Check", "Succeeded": False, "DiagnosisMessage": each} for each in messages]
        seen = yunikorn.read(replies | {path: json.dumps({"HealthChecks": checks}).encode()})
        return captures.judged(seen)[1].get(("scheduler_health", ""))

    overcommitted = 'Nodes with negative resources: ["worker-05"]'
    assert judged(overcommitted) is None
    assert judged(overcommitted, "Orphan allocations: [a]").details[:-1] == ("Failed: Check: Orphan allocations: [a]",)
