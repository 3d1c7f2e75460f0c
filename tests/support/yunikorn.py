"""Replies of a real YuniKorn 1.8.0, each with the ledger of what its driver had sent it."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from schedwatch.analysis.analysis import Analysis
from schedwatch.model.hostlist import expand
from schedwatch.query.nodes import bucket_members
from schedwatch.query.polling import poll_once
from tests.support import captures
from tests.support.http import Replies
from tests.support.world import configure

DATA = captures.DATA / "yunikorn/1.8.0"
NAMES = {"vcore": "cpu", "nvidia.com/gpu": "gpu"}
# The ledger's cause, as a reason code and as a diagnosis.
CAUSES = {
    "queue_quota": ("limit_global", "quota"),
    "queue_max_running_apps": ("limit_global", "quota"),
    "user_quota": ("limit_user", "quota"),
    "user_max_running_apps": ("limit_user", "quota"),
    "larger_than_queue_max": ("bad_resreq", "bad_request"),
    "larger_than_cluster": ("bad_resreq", "never_fits"),
    "no_node_big_enough": ("bad_resreq", "never_fits"),
    "resource_no_node_offers": ("bad_resreq", "never_fits"),
    "required_node_missing": ("host_unavail", "never_fits"),
    "required_node_full": ("no_resource", "full"),
    "predicate": ("match_fail", "bad_request"),
    "cluster_full": ("no_resource", "full"),
    "fragmentation": ("no_resource", "fragmented"),
    "gang_incomplete": ("no_resource", "fragmented"),
    "no_nodes": ("no_resource", "no_nodes"),
}


def replies_of(folder):
    return {f"/ws/v1/{file.stem.replace('_', '/')}": file.read_bytes() for file in folder.glob("*.json")}


def ask(name, amounts, node=""):
    tags = {"kubernetes.io/meta/namespace": "default", "kubernetes.io/meta/podName": name}
    return {"allocationKey": name, "resource": amounts, "allocationTags": tags, "nodeId": node}


def application(name, *asks, state="Running"):
    return {"applicationID": name, "queueName": "root.q", "user": "ada", "applicationState": state} | {
        "requests": [each for each in asks if not each["nodeId"]],
        "allocations": [each for each in asks if each["nodeId"]],
    }


def partition(capacities, applications, queue=None, **other_routes):
    """The replies for one partition with the queue root.q. `capacities` are by node."""
    held = {name: Counter() for name in capacities}
    for each in (each for application in applications for each in application["allocations"]):
        held[each["nodeId"]].update(each["resource"])
    nodes = [
        {"nodeID": name, "capacity": size, "allocated": held[name], "schedulable": True}
        for name, size in capacities.items()
    ]
    queues = {"queuename": "root", "children": [{"queuename": "root.q"} | (queue or {})]}
    routes = {"nodes": nodes, "queues": queues, "applications/active": applications} | other_routes
    return {"/ws/v1/partitions": [{"name": "default"}]} | {
        f"/ws/v1/partition/default/{route}": reply for route, reply in routes.items()
    }


def cluster_toml(server, name="yk", extra=""):
    return f'[[cluster]]\nname = "{name}"\nscheduler = "yunikorn"\nurl = "{server.url}"\n{extra}\n'


def read(replies, extra=""):
    with Replies(replies) as server:
        return asyncio.run(poll_once(configure(cluster_toml(server, extra=extra)).clusters))[0]


def in_our_units(amounts):
    ours = {NAMES.get(name, name): value / 1000 if name == "vcore" else value for name, value in amounts.items()}
    return {name: value for name, value in (ours | {"gpu:nvidia": ours.get("gpu")}).items() if value}


def assert_gives_its_figures(folder):
    expect, observation = json.loads((folder / "expect.json").read_text()), read(replies_of(folder))
    if not expect["partitions"]:
        assert "no partition" in observation.error
        return
    assert (observation.error, observation.refused) == (None, 0)
    observation = replace(observation, at=datetime.fromtimestamp(expect["capture_time"], UTC))
    state, situations = captures.judged(observation)
    analysis = Analysis(observation, configure().default_rules.snapshot)
    assert ("no_data", "") not in situations
    truths = expect["partitions"].values()
    assert state.pending.tasks == sum(truth["pending_ask_count"] for truth in truths)
    assert sorted(expand(state.overcommit.nodes)) == sorted(
        name for truth in truths for name in truth["overcommitted_nodes"]
    )
    assert (("overcommit", "") in situations) == bool(state.overcommit.nodes)
    out = sorted(name for group in state.nodes.unhealthy for name in expand(group.nodes))
    assert out == sorted(name for truth in truths for name in truth["unschedulable_nodes"] if name in truth["nodes"])

    for partition, truth in expect["partitions"].items():
        root = "root" if partition == "default" else f"{partition}/root"
        summary = next(queue for queue in state.queues if queue.name == root)
        assert sum(summary.nodes.values()) == truth["node_count"]
        for figure, key in (
            ("total", "total_capacity"),
            ("allocated", "total_allocated"),
            ("foreign", "total_foreign"),
        ):
            ours = {name: getattr(usage, figure) for name, usage in summary.resources.items() if getattr(usage, figure)}
            assert ours == pytest.approx(in_our_units(truth[key]))
        for cause, asks in truth["pending_by_cause"].items():
            for ask in asks:
                job = observation.jobs[ask["ask"]]
                assert (job.reason.code, analysis.diagnose(job).cause) == CAUSES[cause], ask
                assert (job.request, job.user, analysis.waited_seconds(job)) == (
                    in_our_units(ask["resource"]),
                    ask["user"],
                    ask["age_seconds"],
                )
        _assert_buckets_are_yunikorns_own(folder, partition, summary, bucket_members(analysis.pools.of_queue(root)))


def _assert_buckets_are_yunikorns_own(folder, partition, summary, members):
    file = folder / "scheduler_node-utilizations.json"
    if not file.exists():
        # The route fails exactly when a node holds more than it has.
        assert "overcommit" in folder.name or folder.name == "mixed"
        return
    (own,) = (each for each in json.loads(file.read_text()) if each["partition"] == partition)
    for entry in own.get("utilizations") or ():
        resource, theirs = (
            NAMES.get(entry["type"], entry["type"]),
            [sorted(each.get("nodeNames", [])) for each in entry["utilization"]],
        )
        assert [sorted(names) for names in members[resource]] == theirs
        assert summary.buckets[resource] == list(map(len, theirs))
