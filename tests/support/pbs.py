"""Captures of OpenPBS, each with what was set up, and a way to read them."""

import asyncio
import json
from datetime import UTC, datetime

from msgspec.structs import replace

from schedwatch.analysis import Analysis
from schedwatch.query.polling import poll_once
from tests.support import captures
from tests.support.stand_ins import StandIns
from tests.support.world import configure

DATA = captures.DATA / "openpbs/23.06.06"
JOBS, LIVE_JOBS, NODES = "qstat -x -f -t -F dsv", "qstat -f -t -F dsv", "pbsnodes -a -v -F dsv"
SERVER, QUEUES = "qstat -B -f -F dsv", "qstat -Q -f -F dsv"
RESERVATIONS, SCHEDULERS = "pbs_rstat -f", "qmgr -c 'list sched'"

_CAUSES = {
    **dict.fromkeys(("held", "dependency", "deferred", "throttled"), "chosen"),
    **dict.fromkeys(("limit_user", "limit_global"), "quota"),
    **{"no_resource": "full", "license": "license", "queue_closed": "queue_closed", "reservation": "reserved"},
    # These fit, and the scheduler is off or dead.
    "unknown": "not_started",
}


def expected(folder):
    return json.loads((folder / "expect.json").read_text())


def read(commands, at, keys=""):
    (seen,) = asyncio.run(poll_once(configure(commands.cluster_toml("pbs") + keys).clusters))
    return replace(seen, at=at)


def read_capture(folder, scratch):
    return read(StandIns(scratch).play(folder), datetime.fromtimestamp(expected(folder)["captured_at"], UTC))


def analysis_of(observation):
    return Analysis(observation, configure("").default_rules.snapshot)


def causes(folder, observation):
    """By job, the cause that is found and the right one."""
    analysis, found = analysis_of(observation), {}
    for key, truth in expected(folder).get("jobs", {}).items():
        if "why" in truth and expected(folder).get("jobs_visible", True):
            special = {"never_fits": "never_fits", "blocked_by": "nodes_unhealthy", "maintenance": "maintenance"}
            right = next((cause for sign, cause in special.items() if truth.get(sign)), None) or _CAUSES[truth["why"]]
            found[key] = analysis.diagnose(observation.jobs[key]).cause, right
    return found


def assert_as_set_up(folder, observation):
    truth = expected(folder)
    if truth.get("poll_fails"):
        assert "cannot connect to server" in observation.error
        return
    assert (observation.error, observation.refused, observation.gaps) == (None, 0, ())
    assert {
        name: (node.state, node.capacity, node.allocated, node.reserved) for name, node in observation.nodes.items()
    } == {
        name: (node["state"], node["capacity"], node["allocated"], node.get("reserved", False))
        for name, node in truth["nodes"].items()
    }
    for name, node in truth["nodes"].items():
        # A byte that is no UTF-8 cannot be told from a caret once OpenPBS has printed it.
        assert observation.nodes[name].reason.startswith(node.get("reason", "").rstrip("\ufffd"))
    reserved = {name.partition(".")[0]: "open" for name in truth.get("reservations", ())}
    assert {name: queue.state for name, queue in observation.queues.items()} == truth["queues"] | reserved
    assert observation.reservations.keys() == truth.get("reservations", {}).keys()
    assert bool(observation.unwatched) == (truth.get("exits_visible") is False)

    _, situations = captures.judged(observation, '[detect.scheduler_health]\nafter = "0s"')
    stopped = False in (truth.get("scheduling"), truth.get("scheduler_running"))
    assert (("scheduler_health", "") in situations) == stopped
    assert (("no_data", "") in situations) == (truth.get("jobs_visible") is False)
    assert ("overcommit", "") not in situations
    if truth.get("jobs_visible", True):
        _assert_jobs(truth.get("jobs", {}), observation.jobs)


def _assert_jobs(truths, jobs):
    states = {}
    for key, truth in truths.items():
        for state, tasks in truth.get("tasks", {truth["state"]: [""]}).items():
            ids = [key] if state == "pending" else [key.replace("[]", f"[{task}]") for task in tasks]
            states |= dict.fromkeys(ids, (state, len(tasks) // len(ids)))
            for job in map(jobs.__getitem__, ids):
                assert (job.name, job.user, job.queue, job.request) == tuple(
                    truth[field] for field in ("name", "user", "queue", "request")
                )
        if job := jobs.get(key):
            assert (job.exit_code, job.signal) == (truth.get("exit_code", job.exit_code), truth.get("signal"))
            assert job.placement.keys() == truth.get("placement", job.placement).keys()
            assert job.state != "running" or job.placement == truth["placement"]
    assert {key: (job.state, job.tasks) for key, job in jobs.items()} == states
