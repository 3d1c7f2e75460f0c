"""Whatever one record holds, the rest of the cluster is read, and every later stage can take the observation."""

import asyncio
import json
from copy import deepcopy
from datetime import UTC, datetime
from functools import reduce as fold_left
from operator import getitem

import msgspec
import pytest

from schedwatch.model.errors import PollError
from schedwatch.model.packing import pack_observation, unpack_observation
from schedwatch.model.snapshot import ClusterState
from schedwatch.model.times import EARLIEST, LATEST
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slurm import replies, text
from schedwatch.schedulers.slurm.commands import SlurmCommands
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.slurm.text_listings import RECORD_END
from schedwatch.schedulers.slurm.wire_jobs import WireJob
from tests.libs.schedulers.test_slurm_records import JOB
from tests.support import captures, kube, yunikorn
from tests.support.world import configure

NOW, TIME = datetime(2030, 1, 1, tzinfo=UTC), "2026-09-11T06:00:00Z"
NUMBERS = [0, -1, 253402300799, 2**63 - 1, 10**30, float("nan"), float("inf")]
WORDS = ["\ud800", "n[1-", "9" * 30, "cpu=" + "9" * 30, "gpu:" + "9" * 30]
TIMES = ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "1970-01-01T00:00:00Z", "2026-09-11T06:00:00"]
EVERY_WAIT = '[detect.pend_stall]\nafter = "0s"'


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    elif not isinstance(value, bool):
        yield path, TIMES if value == TIME else WORDS if isinstance(value, str) else NUMBERS


def changed(document, path, value):
    document = deepcopy(document)
    fold_left(getitem, path[:-1], document)[path[-1]] = value
    return document


def assert_usable(observation):
    merged = observation.merged()
    assert unpack_observation(pack_observation(observation)) == merged
    records = [*merged.nodes.values(), *merged.jobs.values(), *(merged.reservations or {}).values()]
    times = [value for record in records for value in msgspec.structs.astuple(record) if isinstance(value, datetime)]
    assert all(EARLIEST <= at <= LATEST for at in times)
    state, _ = captures.judged(observation, EVERY_WAIT)
    msgspec.json.decode(msgspec.json.encode(state), type=ClusterState)


def slurm_replies():
    def few(name, keep):
        return {name: keep(json.loads(captures.newest("pending_reasons")[f"/slurm/v0.0.45/{name}"])[name])}

    def trimmed(record, wire):
        return {key: record[key] for key in wire.__struct_fields__ if key in record}

    def one_of_each_state(jobs):
        return [trimmed(job, WireJob) for job in {job["job_state"][0]: job for job in jobs}.values()]

    booked = {"name": "r", "start_time": 1798782026, "end_time": 1998782026, "node_list": "cpu1"}
    return {
        "jobs": few("jobs", one_of_each_state),
        "nodes": few("nodes", lambda nodes: [trimmed(node, replies.WireNode) | {"reason": "x"} for node in nodes[:2]]),
        "partitions": few("partitions", lambda found: [trimmed(each, replies.WirePartition) for each in found[:2]]),
        "reservations": {"reservations": [booked]},
        "diag": {"statistics": {"server_thread_count": 2}},
    }


def kubernetes_replies():
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": TIME}
    nodes = [kube.node("n1", unschedulable=True, taints=[cordon]), kube.node("n2", "False", since=TIME)]
    nodes[1]["metadata"]["creationTimestamp"] = TIME
    pods = [
        kube.pod("a", created=TIME, nodeName="n1", status={"phase": "Running", "startTime": TIME}),
        kube.pod("b", created=TIME, priority=1, status=kube.unschedulable("Insufficient cpu")),
        kube.pod("c", created=TIME, nodeName="n1", status=kube.failed(TIME)),
    ]
    return {"nodes": {"items": nodes}, "pods": {"items": pods}}


def yunikorn_replies():
    found = yunikorn.replies_of(yunikorn.DATA / "cluster-full")
    nodes, active = (json.loads(found[f"/ws/v1/partition/default/{each}"]) for each in ("nodes", "applications/active"))
    waiting = next(each for each in active if each.get("requests"))
    ask = waiting["requests"][0] | {"allocationTags": {}, "requiredNodeId": nodes[0]["nodeID"]}
    keys = ("applicationID", "queueName", "submissionTime")
    return {
        "partitions": [{"name": "default"}],
        "queues": {"queuename": "root"},
        "nodes": [{key: node[key] for key in ("nodeID", "capacity", "allocated")} for node in nodes[:2]],
        "active": [{key: waiting[key] for key in keys} | {"requests": [ask]}],
    }


@pytest.mark.parametrize(
    ("scheduler", "make", "route"),
    [
        *(("slurm", slurm_replies, route) for route in ("jobs", "nodes", "partitions", "reservations", "diag")),
        *(("kubernetes", kubernetes_replies, route) for route in ("pods", "nodes")),
        *(("yunikorn", yunikorn_replies, route) for route in ("active", "nodes")),
    ],
)
def test_any_value_in_any_field_of_a_reply(scheduler, make, route, monkeypatch):
    (cluster,) = configure(f'[[cluster]]\nname = "c"\nscheduler = "{scheduler}"\nurl = "http://127.0.0.1:1"').clusters
    plain, source = make(), cluster.open(None)
    served = dict(plain)

    async def get(_, path, headers):
        reply = served.get(path.partition("?")[0].rpartition("/")[2])
        return (200, json.dumps(reply).encode()) if reply else (404, b"")

    async def read_each():
        (whole,) = await source.read("c", NOW)
        assert not whole.refused
        for path, values in leaves(plain[route]):
            for value in values:
                served[route] = changed(plain[route], path, value)
                print(path, ascii(value))
                (observation,) = await source.read("c", NOW)
                lost_nodes, lost_jobs = (
                    len(whole.nodes) - len(observation.nodes),
                    len(whole.jobs) - len(observation.jobs),
                )
                assert lost_nodes + lost_jobs == observation.refused <= 1
                assert observation.refused_jobs == lost_jobs
                assert_usable(observation)

    monkeypatch.setattr(HttpClient, "get", get)
    asyncio.run(read_each())


NODE = dict.fromkeys(text.NODE_FIELDS, "1") | {"Partition": "gpu", "NodeList": "n1", "StateComplete": "idle+drain"}
NODE |= {"CPUsState": "0/8/0/8", "Gres": "gpu:4", "GresUsed": "gpu:0", "TimeStamp": "1798782026"}


@pytest.mark.parametrize("state", ["PENDING", "FAILED"])
async def test_any_value_in_any_field_of_slurms_text(state, monkeypatch):
    async def run(_, command, *arguments, take=None):
        if command not in listed or not take:
            raise PollError("not read")
        for record in listed[command]:
            take(f"{text.FIELD_END.join(record.values())}{RECORD_END}\n".encode(errors="surrogatepass"))

    monkeypatch.setattr(SlurmCommands, "run", run)
    job, source = JOB | {"State": state}, SlurmSettings(name="c", scheduler="slurm").open(None)
    for value in (*map(str, NUMBERS), *WORDS, "9" * 30 + "-00:00:00", "9" * 400):
        pairs = [*((job | {key: value}, NODE) for key in job), *((job, NODE | {key: value}) for key in NODE)]
        for odd_job, odd_node in pairs:
            listed = {"squeue": [odd_job], "sinfo": [odd_node, NODE | {"NodeList": "n2"}]}
            (observation,) = await source.read("c", NOW)
            nodes, jobs = len(observation.nodes), len(observation.jobs)
            assert (observation.refused, observation.refused_jobs) == (3 - nodes - jobs, 1 - jobs)
            assert_usable(observation)


def test_a_bad_partition_costs_only_itself_and_a_reservation_without_end_still_counts():
    refusals = Refusals()
    (good,) = text.parse_partitions("PartitionName=a MaxNodes=many\nPartitionName=b State=DOWN", refusals)
    assert (good.name, good.state, refusals.count) == ("b", "closed", 1)
    (held,) = text.parse_reservations(f"ReservationName=r StartTime=1 EndTime={2**63} Nodes=n[1-999999]", refusals)
    assert (held.starts_at, held.ends_at) == (EARLIEST, LATEST)
