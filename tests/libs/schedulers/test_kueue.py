"""Kueue, on replies of a real one and on changed copies of them."""

import copy
import json
import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from schedwatch.feed.writer import FeedWriter
from schedwatch.model.packing import pack_observation, unpack_observation
from schedwatch.replay.anonymize import Anonymizer
from tests.support import captures, feeds, kueue
from tests.support.kueue import CLUSTER_QUEUES, COHORTS, GROUP, JOBS, LOCAL_QUEUES, NODES, PODS, WORKLOADS, named, why
from tests.support.processes import schedwatch

STATES = sorted(folder.name for folder in kueue.DATA.iterdir())


@pytest.fixture
def server(request):
    with kueue.serving(kueue.DATA / request.param) as server:
        yield server


def on(*states):
    return pytest.mark.parametrize("server", states, indirect=True)


def cpu_quota(server, queue):
    return named(server.objects[CLUSTER_QUEUES], queue)["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]


@pytest.mark.parametrize("state", STATES)
def test_a_capture_gives_what_was_set_up(state):
    kueue.assert_gives_what_was_set_up(kueue.DATA / state)


@on("limits")
def test_why_gives_the_quota_and_the_head_of_a_strict_queue(server):
    seen = kueue.read(server)
    assert (
        why(seen, "team-b/head").diagnosis.why
        == "Queue small uses 6 of its 8 CPUs in flavor cpu, and this job needs 4."
    )
    assert "strictly in order, and team-b/head is first" in why(seen, "team-b/behind").diagnosis.why


@on("cohort_preemption")
@pytest.mark.parametrize(
    ("lender", "borrower", "cohort", "free", "most"),
    [
        ({}, {}, None, (8, 8), (32, 32)),
        ({"lendingLimit": "10"}, {}, None, (8, 2), (32, 26)),
        ({}, {"borrowingLimit": "9"}, None, (8, 1), (32, 25)),
        ({}, {}, "100", (108, 108), (132, 132)),
    ],
)
def test_a_queue_may_borrow_what_its_cohort_lends(server, lender, borrower, cohort, free, most):
    """Each has 16 CPUs, and physics uses 24."""
    cpu_quota(server, "biology").update(lender)
    cpu_quota(server, "physics").update(borrower)
    if cohort:
        shared = [{"flavors": [{"name": "cpu", "resources": [{"name": "cpu", "nominalQuota": cohort}]}]}]
        server.objects[COHORTS] = [
            {"metadata": {"name": "science"}, "spec": {"parentName": "all"}},
            {"metadata": {"name": "all"}, "spec": {"resourceGroups": shared, "parentName": "all"}},
        ]
    quotas = [quota for quota in kueue.read(server).quotas if quota.cohort == "science"]
    assert (tuple(each.free["cpu"] for each in quotas), tuple(each.most["cpu"] for each in quotas)) == (free, most)


@on("cohort_preemption")
def test_borrowing_is_told_in_why_and_in_the_queue(server, write):
    config = write(kueue.cluster_toml(server))
    assert "others in cohort science have borrowed 8" in schedwatch("why", "team-b/lender", "--config", config).stdout
    assert "24 of 16 CPUs (8 borrowed)" in schedwatch("queues", "physics", "--config", config).stdout


@on("healthy")
def test_a_job_is_found_by_the_name_of_its_owner_its_workload_or_a_pod(server, write):
    ids = "team-b/wide", "team-a/job-train-4997a", "team-a/small-5gjx2"
    (answer,) = json.loads(schedwatch("why", *ids, "--json", "--config", write(kueue.cluster_toml(server))).stdout)[
        "clusters"
    ]
    assert [job["id"] for job in answer["jobs"]] == ["team-b/wide", "team-a/train", "team-a/small"]


@on("limits")
@pytest.mark.parametrize("path", [WORKLOADS, CLUSTER_QUEUES])
def test_without_the_right_to_list_them_workloads_are_said_to_be_unseen(server, path):
    server.fixed[path] = 403, b"{}"
    seen = kueue.read(server)
    told = captures.judged(seen)[1]["no_data", ""]
    assert (told.summary, "Workloads cannot be seen" in told.details[0]) == ("some jobs cannot be seen", True)
    assert {key: job.reason.code for key, job in seen.jobs.items() if job.reason} == dict.fromkeys(
        ("team-b/head", "team-b/behind"), "admission"
    )


@on("controller_down")
def test_a_stopped_controller_also_shows_in_a_workload_that_outlives_its_job(server):
    server.fixed[GROUP] = 200, {"versions": [{"version": "v1beta2"}]}
    assert kueue.read(server).health.admission == "up"
    server.at += timedelta(minutes=5)
    told = captures.judged(kueue.read(server))[1]["scheduler_health", ""]
    assert (told.severity, told.summary) == ("critical", "the controller that admits jobs has stopped; 1 job waits")


@on("cohort_preemption")
def test_the_older_version_gives_the_same_waits(server):
    newer = kueue.read(server)
    for kind in ("localqueues", "resourceflavors", "admissionchecks"):
        server.objects[f"{GROUP}/v1beta1/{kind}"] = server.objects[f"{GROUP}/v1beta2/{kind}"]
    server.fixed[GROUP] = 200, {"versions": [{"version": "v1beta1"}]}
    for pod in server.objects[PODS]:
        del pod["metadata"]["annotations"]
    server.objects[PODS] = [*server.objects[PODS]]
    assert kueue.read(server) == newer


@on("limits")
def test_on_an_autoscaled_cluster_a_quota_is_still_the_cause(server):
    for node in server.objects[NODES]:
        node["metadata"]["labels"]["karpenter.sh/nodepool"] = "general"
        node["status"]["allocatable"]["cpu"] = "2"
    assert why(kueue.read(server), "team-b/head").diagnosis.cause == "quota"


@on("limits")
def test_a_workload_with_quota_and_room_is_not_blamed_on_the_scheduler(server):
    named(server.objects[CLUSTER_QUEUES], "small")["spec"]["queueingStrategy"] = "BestEffortFIFO"
    found = why(kueue.read(server), "team-b/behind").diagnosis
    assert (found.cause, found.not_considered) == ("cannot_tell", ["Kueue's other rules"])


@on("healthy")
def test_a_namespace_and_a_cluster_queue_of_one_name_stay_apart_and_so_do_a_pod_and_a_job(server):
    pod = copy.deepcopy(named(server.objects[PODS], "small"))
    server.objects[PODS] += [
        pod | {"metadata": {"namespace": space, "name": "small"}} for space in ("general", "team-a")
    ]
    jobs = kueue.read(server).jobs
    assert {key: jobs[key].queue for key in jobs if "small" in key} == {
        "general/small": "namespace/general",
        "team-a/small": "team-a",
        "workload/team-a/job-small-cbbc0": "general",
    }


@on("failed")
def test_a_pod_that_failed_and_was_replaced_is_a_failure_of_its_own(server):
    earlier = copy.deepcopy(named(server.objects[PODS], "crash"))
    earlier["metadata"] |= {"name": "crash-first", "creationTimestamp": "2027-01-01T20:00:00Z"}
    earlier["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = "2027-01-01T21:00:00Z"
    server.objects[PODS] += [earlier]
    assert {key for key in kueue.read(server).jobs if "crash" in key} == {"team-a/crash", "team-a/crash-first"}


@on("odd_text", "cohort_preemption")
def test_an_observation_survives_the_bus_a_recording_and_anonymizing(server, write):
    seen = kueue.read(server)
    line = FeedWriter().line(seen)
    assert (unpack_observation(pack_observation(seen)), feeds.read(write(line, "r.jsonl"))) == (seen, ([seen], []))
    anonymized = Anonymizer().apply(seen)
    assert b"team-" not in FeedWriter().line(anonymized)
    causes = [
        [why(each, key).diagnosis.cause for key, job in each.jobs.items() if job.reason] for each in (seen, anonymized)
    ]
    assert causes[0] == causes[1]


@pytest.mark.parametrize("seed", range(3))
async def test_a_later_poll_equals_a_first_one(seed):
    """Each kind jumps to that of another capture, or loses some objects, so that they disagree in every way."""
    rng, lists = random.Random(seed), []
    for state in STATES:
        with kueue.serving(kueue.DATA / state) as server:
            lists.append(server.objects)
    with kueue.serving(kueue.DATA / "healthy") as server:
        source = kueue.open_source(server)
        for _ in range(25):
            chosen = rng.choice(lists)
            for path in rng.sample([WORKLOADS, PODS, JOBS, NODES, CLUSTER_QUEUES, LOCAL_QUEUES], rng.randint(1, 6)):
                server.objects[path] = [item for item in chosen[path] if path == NODES or rng.random() < 0.85]
            server.at += timedelta(seconds=30)
            (seen,) = await source.read("k", server.at)
            fresh = await kueue.first_poll(server)
            # Only a watcher can see a gate being lifted.
            waits = [{key: replace(job, eligible_at=None) for key, job in each.jobs.items()} for each in (seen, fresh)]
            assert (replace(seen, jobs={}), waits[0]) == (replace(fresh, jobs={}), waits[1])
        await source.close()
