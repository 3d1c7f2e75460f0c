"""Replies of a real Kueue, each with what had been set up."""

import asyncio
import gzip
import json
from contextlib import contextmanager
from datetime import UTC, datetime

from schedwatch.analysis.analysis import Analysis
from schedwatch.query.jobs import explain_job
from tests.support import captures, kube
from tests.support.world import configure

DATA = captures.DATA / "kueue/0.19.2"
GROUP = "/apis/kueue.x-k8s.io"
WORKLOADS, CLUSTER_QUEUES, LOCAL_QUEUES, COHORTS = (
    f"{GROUP}/v1beta2/{kind}" for kind in ("workloads", "clusterqueues", "localqueues", "cohorts")
)
NODES, PODS, JOBS = "/api/v1/nodes", "/api/v1/pods", "/apis/batch/v1/jobs"

# By the reason that a capture's author gave, the causes that say the same.
CAUSES = {
    "no_resource": {"full", "fragmented"},
    "limit_global": {"quota"},
    "priority": {"backfill"},
    "bad_resreq": {"never_fits", "bad_request"},
    "match_fail": {"never_fits", "bad_request"},
    "queue_closed": {"queue_closed"},
    "held": {"chosen"},
    "dependency": {"chosen"},
    "unknown": {"admission"},
}


def expected(folder):
    return json.loads((folder / "expect.json").read_text())


@contextmanager
def serving(folder):
    """Its lists are in `objects`, and can be changed."""
    with kube.ApiServer() as server:
        for name, entry in json.loads((folder / "manifest.json").read_text()).items():
            body, path = gzip.decompress((folder / name).read_bytes()), entry["path"]
            if entry["status"] == 200 and "items" in (parsed := json.loads(body)):
                server.objects[path] = parsed["items"]
            elif entry["status"] != 403:
                server.fixed[path] = entry["status"], body
        server.at = datetime.fromtimestamp(expected(folder)["captured_at"], UTC)
        yield server


def cluster_toml(server):
    return f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nurl = "{server.url}"\n'


def open_source(server):
    return configure(cluster_toml(server)).clusters[0].open(None)


async def first_poll(server):
    source = open_source(server)
    try:
        return (await source.read("k", server.at))[0]
    finally:
        await source.close()


def read(server):
    return asyncio.run(first_poll(server))


def why(observation, job):
    analysis = Analysis(observation, configure().default_rules.snapshot)
    return explain_job(analysis, [observation.jobs[job]])


def named(items, name):
    return next(item for item in items if name in item["metadata"]["name"])


def assert_gives_what_was_set_up(folder):
    expect = expected(folder)
    with serving(folder) as server:
        seen = read(server)
    assert (seen.error, seen.refused, seen.unseen_jobs) == (None, 0, "")
    for name, truth in expect["nodes"].items():
        node = seen.nodes[name]
        assert (node.state, truth.get("reason", "") in node.reason) == (truth["state"], True)
        assert {resource: node.capacity.get(resource, 0) for resource in truth["capacity"]} == truth["capacity"]
        held = [job.placement[name].get("cpu", 0) for job in seen.jobs.values() if name in job.placement]
        assert node.allocated.get("cpu", 0) == sum(held)
    for name, truth in expect["queues"].items():
        assert seen.queues[name].state == truth["state"]
        quotas = {quota.flavor: quota.nominal for quota in seen.quotas if quota.queue == name}
        assert quotas == {
            flavor: {key.replace("gpu", "gpu:nvidia"): amount for key, amount in amounts.items()}
            for flavor, amounts in truth["quota"].items()
        }
    assert (seen.health.admission == "up") == expect.get("controller_running", True)
    jobs = {job.array or job.id: job for job in seen.jobs.values()}
    assert (len(seen.jobs), jobs.keys()) == (len(expect["jobs"]), expect["jobs"].keys())
    for key, truth in expect["jobs"].items():
        job = jobs[key]
        assert (key, job.state, job.exit_code) == (key, truth["state"], truth.get("exit_code", job.exit_code))
        if truth["workload"] and truth["cluster_queue"] in expect["queues"]:
            assert job.queue == truth["cluster_queue"]
        # Of a job whose pods differ in state, the request is that of those that run, or of one that waits.
        if truth["workload"] and not truth.keys() & {"pods_left", "pods_running"}:
            assert {resource: job.request[resource] for resource in truth["request"]} == truth["request"]
        if job.state == "pending":
            right = {"nodes_unhealthy"} if "blocked_by" in truth else CAUSES[truth["why"]]
            found = why(seen, job.id).diagnosis
            assert found.cause in (right if truth.get("chosen", True) else {"system_hold"}), (key, found.why)
            assert found.nodes == ",".join(truth.get("blocked_by", ()))
