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


AT, SUBMITTED = datetime(2027, 1, 2, 12, tzinfo=UTC), "Sat Jan  2 09:00:00 2027"


def _line(heading, fields):
    """In a keyword, `__` stands for a dot."""
    return "|".join([heading, *(f"{k.replace('__', '.')}={v}" for k, v in fields.items() if v is not None)]) + "\n"


def job(number, select="1:ncpus=1", place="free", state="Q", **fields):
    first = {"Job_Name": "work", "Job_Owner": "ada@head", "job_state": state, "queue": "workq", "ctime": SUBMITTED}
    asked = {"Resource_List.place": place, "Resource_List.select": select, "Resource_List.walltime": "01:00:00"}
    return _line(f"Job Id: {number}.head", first | asked | fields)


def running(number, vnodes, **fields):
    return job(number, **{"state": "R", "exec_vnode": vnodes, "stime": SUBMITTED} | fields)


def vnode(name, state="free", used=0, has=None, **fields):
    available = {"host": name.partition("[")[0], "mem": "64gb", "ncpus": 16, "vnode": name} | (has or {})
    resources = {f"resources_available.{key}": value for key, value in available.items()}
    first = {"Mom": available["host"], "state": state, **resources, "resources_assigned.ncpus": used}
    return _line(f"Name={name}", first | fields | {"resv_enable": "True"})


def queue(name="workq", **fields):
    return _line(f"Queue: {name}", {"queue_type": "Execution", "enabled": "True", "started": "True"} | fields)


def server(**fields):
    usual = {"server_state": "Active", "scheduling": "True", "query_other_jobs": "True", "job_history_enable": "True"}
    return _line("Server: head", usual | fields)


def reservation(name, vnodes, start="Sat Jan 02 11:00:00 2027", state="RESV_RUNNING", place="excl"):
    times = f"reserve_start = {start}\nreserve_end = Sun Jan 03 11:00:00 2027"
    return f"Resv ID: {name}.head\nreserve_state = {state}\n{times}\nqueue = {name}\nResource_List.place = {place}\nresv_nodes = {vnodes}\n\n"


def stage(folder, jobs=(), nodes=None, queues=None, head=None, reservations=(), schedulers=None):
    """Stand-ins for a cluster that is written by hand. By default it has the idle nodes n1 to n3."""
    commands = StandIns(folder)
    for command, lines in {
        JOBS: jobs,
        LIVE_JOBS: jobs,
        NODES: nodes or [vnode("n1"), vnode("n2"), vnode("n3")],
        QUEUES: queues or [queue()],
        SERVER: head or server(),
        RESERVATIONS: reservations,
        SCHEDULERS: schedulers or "Sched default\n    state = idle\n",
    }.items():
        commands.answer(command, "".join(lines).encode())
    return commands
