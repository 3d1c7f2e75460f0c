import json

import msgspec
import pytest

from schedwatch.schedulers.kubernetes.pods import read_pod
from schedwatch.schedulers.kubernetes.records import build_node, read_node
from schedwatch.schedulers.yunikorn import objects
from tests.support import yunikorn
from tests.support.captures import corpus
from tests.support.world import START


@pytest.mark.parametrize(
    "folder", sorted((corpus() / "captures/yunikorn/1.8.0").iterdir()), ids=lambda folder: folder.name
)
def test_yunikorn_capture_gives_its_figures_and_causes(folder):
    yunikorn.assert_gives_its_figures(folder)


@pytest.mark.parametrize("version", ["1.5.2", "1.9.0"])
@pytest.mark.parametrize(
    ("name", "wire"),
    [
        ("partitions", list[objects.Partition]),
        ("partition-nodes", list[objects.YuniNode]),
        ("partition-queue-applications", list[objects.Application]),
    ],
)
def test_yunikorns_documented_replies_read(version, name, wire):
    file = corpus() / f"samples/yunikorn/apache+yunikorn-site/{version}/{name}.json"
    assert len(msgspec.json.decode(file.read_bytes(), type=wire)) == len(json.loads(file.read_text()))


def items(file):
    document = json.loads(file.read_text())
    return [json.dumps(item).encode() for item in document.get("items", [document])]


SAMPLES = {file.stem: file for file in (corpus() / "samples/kubernetes").rglob("*.json")}
WAITS = {
    "pod-pending-scheduled": "setup",
    "pod-scheduling-gated": "held",
    "pod-missing-pvc": "bad_resreq",
    "pod-pending-nodeselector": "match_fail",
    "pod-pending-required-antiaffinity": "match_fail",
    "pod-pending-topology-spread-donotschedule": "match_fail",
    "message-pending-node-affinity": "match_fail",
    "message-image-pull-fail": "bad_resreq",
    "message-pod-init-crashloop-backoff": "bad_resreq",
}


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_kubernetes_sample_reads(name):
    if name.startswith("node"):
        assert all(build_node(read_node(raw), START, {}, False, ()).capacity["cpu"] > 0 for raw in items(SAMPLES[name]))
        return
    jobs = [read_pod(raw).job for raw in items(SAMPLES[name])]
    assert all(job.request["pods"] == 1 for job in jobs)
    assert {job.reason.code for job in jobs if job.reason} == ({WAITS[name]} if name in WAITS else set())
