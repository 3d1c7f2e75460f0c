"""The readers, over every capture and public sample."""

import gzip
import json
from collections import Counter
from functools import partial

import pytest
import zstandard

from schedwatch.model.errors import PollError
from schedwatch.model.settings import Secret
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slurm import replies
from schedwatch.schedulers.slurm.reasons import parse_reason
from schedwatch.schedulers.slurm.settings import API_VERSIONS
from schedwatch.schedulers.slurm.wire_listings import WireJobs, WireNodes
from tests.support import captures

CAPTURES = captures.corpus() / "captures/slurm"


def listed(kind, body, refusals):
    listing = kind()
    listing.read(body, refusals)
    return list(listing.records.values())


READERS = {
    "jobs": partial(listed, WireJobs),
    "nodes": partial(listed, WireNodes),
    "partitions": replies.read_partitions,
    "reservations": replies.read_reservations,
    "statistics": replies.read_diagnostics,
}


@pytest.mark.parametrize("folder", captures.api_folders(CAPTURES), ids=captures.label)
def test_capture_gives_its_figures(folder):
    captures.assert_gives_its_figures(folder)


def test_every_supported_version_is_captured():
    assert {folder.name for folder in captures.api_folders(CAPTURES)} == set(API_VERSIONS)


def test_a_version_without_node_flags_is_not_read():
    observation = captures.read(captures.replies_of(CAPTURES / "22.05.8/node_states/rest/v0.0.36"))
    assert "serves no Slurm API from v0.0.37" in observation.error


def failures():
    for file in sorted(CAPTURES.glob("*/errors_*/replies.json.gz")):
        for key, reply in json.loads(gzip.decompress(file.read_bytes())).items():
            path = reply.get("path", "")
            if path.startswith("/slurm/") and path.endswith(("/jobs", "/nodes")) and path.split("/")[2] in API_VERSIONS:
                yield pytest.param(file.parent, reply, id=f"{file.parent.name}-{key}")


@pytest.mark.parametrize(("scenario", "reply"), list(failures()))
def test_failure_is_no_data_and_never_an_empty_cluster(scenario, reply):
    healthy = captures.replies_of(scenario.parent / "healthy/rest" / reply["path"].split("/")[2])
    served = healthy | {reply["path"]: (reply["status"], reply["body"].encode())}
    observation = captures.read(served, token=Secret("token", value="a.b.c"))
    if reply["status"] == 200:
        assert observation.error is None
        assert observation.jobs
    else:
        state, situations = captures.judged(observation)
        assert state is None
        assert list(situations) == [("no_data", "")]
        assert ("token" if scenario.name == "errors_auth" else "slurmctld") in observation.error


def samples():
    for file in sorted((captures.corpus() / "samples/slurm").rglob("*.json")):
        document = json.loads(file.read_bytes())
        # Accounting replies are another API, which schedwatch does not call.
        if "slurmdb" not in file.name and "from_db" not in file.name:
            for key in READERS.keys() & document.keys():
                yield pytest.param(file, document, key, id=f"{file.parent.name}-{file.name}")


@pytest.mark.parametrize(("file", "document", "key"), list(samples()))
def test_public_sample_reads(file, document, key):
    refusals = Refusals()
    if document.get("errors"):
        with pytest.raises(PollError, match="slurmrestd reports"):
            READERS[key](file.read_bytes(), refusals)
        return
    found = READERS[key](file.read_bytes(), refusals)
    assert refusals.first == ""
    if key == "statistics":
        assert found.keys() >= {"jobs_pending", "server_threads", "accounting_queue", "backfill_mean_microseconds"}
    else:
        assert len(found) == len(document[key])
    if "job-gpus" in file.name:
        assert all(job.request["gpu"] > 0 for job in found)


def test_every_reason_for_a_wait_has_a_code():
    lines = (captures.corpus() / "notes/slurm-reasons.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    waits = [name for name, constant, *_ in rows if constant.startswith("WAIT_") and name != "None"]
    assert len(waits) > 200
    assert [name for name in waits if parse_reason(name).code == "unknown"] == []


def test_large_cluster():
    files = {name: CAPTURES.parent / f"slurm-large/{name}-v0.0.45.json.zst" for name in ("jobs", "nodes", "partitions")}
    served = {f"/slurm/v0.0.45/{name}": zstandard.open(file).read() for name, file in files.items()}
    state, situations = captures.judged(
        captures.read(served), '[detect.pend_stall]\nafter = "0s"\nwarn_after = "9999d"'
    )
    assert state.nodes.by_state == {"up": 8, "powered_off": 5000}
    assert state.pending.stalled == state.pending.tasks == 20_000
    assert Counter(found.severity for found in situations.values()) == {"info": 1}
