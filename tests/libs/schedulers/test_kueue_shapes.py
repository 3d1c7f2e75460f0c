"""Kueue with other kinds of work than Jobs, and with parts of it missing, on changed copies of a real one's replies."""

import copy
from datetime import timedelta

import pytest

from tests.support import kueue
from tests.support.kueue import GROUP, JOBS, LOCAL_QUEUES, PODS, WORKLOADS, named, why


@pytest.fixture
def limits():
    """The queue `small` uses 6 of its 8 CPUs. `head` waits for 4, and `behind` has no reason."""
    with kueue.serving(kueue.DATA / "limits") as server:
        named(server.objects[kueue.CLUSTER_QUEUES], "small")["spec"]["queueingStrategy"] = "BestEffortFIFO"
        yield server


@pytest.fixture
def outlived():
    """A Workload is still admitted long after its Job has ended, and nothing else shows a stopped controller."""
    with kueue.serving(kueue.DATA / "controller_down") as server:
        server.fixed[GROUP] = 200, {"versions": [{"version": "v1beta2"}]}
        server.at += timedelta(hours=1)
        assert kueue.read(server).health.admission == "down"
        server.objects = copy.deepcopy(server.objects)
        yield server


def pod_set(name, count, cpu, **more):
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}}
    return {"name": name, "count": count, "template": template} | more


def admitted_in_small(server):
    return next(
        each for each in server.objects[WORKLOADS] if each["status"].get("admission", {}).get("clusterQueue") == "small"
    )


def test_one_stuck_workload_is_no_stopped_controller_while_others_move(outlived):
    moved = named(outlived.objects[WORKLOADS], "waits")["status"]["conditions"][0]
    moved["lastTransitionTime"] = (outlived.at - timedelta(minutes=30)).isoformat()
    assert kueue.read(outlived).health.admission == "up"


def test_a_job_that_kueue_leaves_alone_is_no_sign_of_its_controller(outlived):
    for job in outlived.objects[JOBS]:
        del job["metadata"]["labels"]
    assert kueue.read(outlived).health.admission == "up"


def test_a_controller_is_not_said_to_work_while_its_workloads_cannot_be_seen(outlived):
    outlived.fixed[WORKLOADS] = 403, b"{}"
    assert kueue.read(outlived).health.admission is None


@pytest.mark.parametrize(
    ("pod_sets", "said"),
    [
        ([pod_set("leader", 1, "2"), pod_set("workers", 4, "1")], "and this job needs 6."),
        (
            [pod_set("leader", 1, "2"), pod_set("workers", 7, "1")],
            "at most 8 CPUs in flavor cpu, and this job needs 9.",
        ),
        ([pod_set("main", 20, "1", minCount=3)], "uses 6 of its 8 CPUs in flavor cpu, and this job needs 3."),
    ],
)
def test_the_quota_counts_every_pod_set_and_no_more_than_must_start(limits, pod_sets, said):
    workload = named(limits.objects[WORKLOADS], "behind")
    workload["spec"]["podSets"], workload["status"] = pod_sets, {}
    assert said in why(kueue.read(limits), "team-b/behind").diagnosis.why


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob"])
def test_a_job_sets_jobs_and_pods_are_counted_once_even_without_kueues_mark(limits, kind):
    before = kueue.read(limits)
    limits.objects = copy.deepcopy(limits.objects)
    for workload in limits.objects[WORKLOADS]:
        workload["metadata"]["ownerReferences"][0]["kind"] = kind
    for job in limits.objects[JOBS]:
        name = job["metadata"]["name"]
        owner = {"kind": "JobSet", "name": name, "controller": True}
        job["metadata"] |= {"name": f"{name}-0", "labels": {}, "ownerReferences": [owner]}
    for pod in limits.objects[PODS]:
        (owner,) = pod["metadata"]["ownerReferences"]
        pod["metadata"] |= {"annotations": {}, "labels": {"jobset.sigs.k8s.io/jobset-name": owner["name"]}}
        owner["name"] += "-0"
    assert kueue.read(limits).jobs == before.jobs


async def test_an_elastic_job_that_grows_is_one_job_and_waits_only_for_the_rest(limits):
    old, source = admitted_in_small(limits), kueue.open_source(limits)
    (before,) = await source.read("k", limits.at)
    key, workloads = "team-b/" + old["metadata"]["ownerReferences"][0]["name"], limits.objects[WORKLOADS]
    new = copy.deepcopy(old) | {"status": {}}
    replaces = {"kueue.x-k8s.io/workload-slice-replacement-for": f"team-b/{old['metadata']['name']}"}
    new["metadata"] |= {"name": "a-larger", "annotations": replaces}
    new["spec"]["podSets"][0]["count"] *= 2
    limits.objects[WORKLOADS] = [*workloads, new]
    (seen,) = await source.read("k", limits.at)
    assert (seen.jobs.keys(), seen.jobs[key].placement) == (before.jobs.keys(), before.jobs[key].placement)
    assert seen.jobs == (await kueue.first_poll(limits)).jobs
    assert why(seen, key).diagnosis.why == "Queue small uses 6 of its 8 CPUs in flavor cpu, and this job needs 6."
    limits.objects[WORKLOADS] = workloads
    assert (await source.read("k", limits.at))[0].jobs == before.jobs
    await source.close()


def test_a_new_pod_of_a_job_that_once_timed_out_has_not_waited_since_then(limits):
    workload, pod = admitted_in_small(limits), copy.deepcopy(limits.objects[PODS][0])
    workload["status"]["schedulingStats"] = {"evictions": [{"reason": "PodsReadyTimeout"}]}
    workload["status"]["conditions"].insert(0, {"type": "PodsReady", "status": "False", "reason": "WaitForRecovery"})
    limits.at += timedelta(days=2)
    marks = {"kueue.x-k8s.io/workload": workload["metadata"]["name"]}
    pod["metadata"] = {"namespace": "team-b", "name": "new", "creationTimestamp": limits.at.isoformat()}
    pod["metadata"]["annotations"], pod["spec"]["nodeName"], pod["status"] = marks, "", {}
    limits.objects[PODS].append(pod)
    (job,) = (job for job in kueue.read(limits).jobs.values() if "team-b/new" in job.members)
    assert (job.state, job.waiting_since) == ("pending", limits.at)


def test_a_missing_kind_does_not_pass_for_a_cluster_without_kueue(limits):
    del limits.objects[LOCAL_QUEUES]
    assert "does not serve LocalQueues" in kueue.read(limits).unseen_jobs


def test_workloads_are_judged_without_their_flavors(limits):
    limits.fixed[f"{GROUP}/v1beta2/resourceflavors"] = 403, b"{}"
    seen = kueue.read(limits)
    assert (why(seen, "team-b/head").diagnosis.cause, "ResourceFlavors" in seen.gaps[0]) == ("quota", True)


def test_where_the_server_will_not_say_whether_it_has_kueue_its_pods_show_it(limits):
    limits.fixed[GROUP] = 403, b"{}"
    assert kueue.read(limits).jobs["team-b/head"].queue == "small"
    limits.fixed[WORKLOADS] = limits.fixed[JOBS] = 403, b"{}"
    assert "may not list Workloads" in kueue.read(limits).unseen_jobs
    limits.objects[PODS] = []
    assert kueue.read(limits).unseen_jobs == ""


async def test_the_next_poll_finds_kueue_installed_or_removed(limits):
    source, installed, found = kueue.open_source(limits), (200, {"versions": [{"version": "v1beta2"}]}), []
    for answer in ((404, b""), installed, (404, b"")):
        limits.fixed[GROUP] = answer
        (seen,) = await source.read("k", limits.at)
        found.append((seen.health.admission, seen.jobs["team-b/head"].queue))
    await source.close()
    assert found == [("absent", "team-b"), ("up", "small"), ("absent", "team-b")]
