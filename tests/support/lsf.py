"""LSF's commands: their output for clusters that a test makes up, and captures checked against what was set up."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from schedwatch.analysis import Analysis
from schedwatch.schedulers.lsf.settings import LsfSettings
from tests.support import captures
from tests.support.stand_ins import StandIns
from tests.support.world import configure

DATA = captures.DATA / "volclava/2.2.0-beta"
NOW = datetime(2027, 3, 10, 12, tzinfo=UTC)
EARLIER = NOW - timedelta(hours=3)
JOBS = "bjobs -u all -a -UF"
VOLCLAVA, IBM = "volclava project 2.2, Jan  1 2027", "IBM Spectrum LSF Standard 10.1.0.15, May 13 2025"
BETWEEN_JOBS = "-" * 78 + "\n"
THRESHOLDS = (
    "           r15s   r1m  r15m   ut      pg    io   ls    it    tmp    swp    mem\n"
    " loadSched   -     -     -     -       -     -    -     -     -      -      -  \n"
    " loadStop    -     -     -     -       -     -    -     -     -      -      -  \n"
)


def date(at):
    return at.ctime()[:19]


def started(hosts, at=EARLIER):
    on = f"on Host(s) {' '.join(f'<{name}>' for name in hosts)}"
    places = "Execution Home </home/ada>, Execution CWD </home/ada>"
    return f"{date(at)}: Started {len(hosts)} Task(s) {on}, Allocated {len(hosts)} Slot(s) {on}, {places};"


def job(
    key,
    status="PEND",
    *,
    name="work",
    user="ada",
    queue="normal",
    command="sleep 9",
    at=EARLIER,
    options="",
    events=(),
    reasons=(),
    combined="select[type == local] order[r15s:pg]",
    sections="",
):
    lines = [
        f"Job <{key}>,{f' Job Name <{name}>,' * bool(name)} User <{user}>, Project <default>, Status <{status}>, "
        f"Queue <{queue}>, Command <{command}>",
        f"{at if isinstance(at, str) else date(at)}: Submitted from host <head>, CWD <$HOME>{options};",
        *events,
        *([" PENDING REASONS:", *(f" {reason};" for reason in reasons)] if reasons else []),
    ]
    details = f" RESOURCE REQUIREMENT DETAILS:\n Combined: {combined}\n Effective: {combined if events else '-'}\n"
    return "\n" + "\n".join(lines) + f"\n{sections}\n SCHEDULING PARAMETERS:\n{THRESHOLDS}\n{details}"


def host(name, status="ok", slots=16, used=0, *, suspended=0, reserved=0, per_user="-", free="60G", load=0, comment=""):
    loads = (
        " CURRENT LOAD USED FOR SCHEDULING:\n"
        "              r15s   r1m  r15m    ut    pg    io   ls    it   tmp   swp   mem  slots\n"
        f" Total         0.0 {load:5.1f}   4.8   39%   0.0 4e+04    0     0   12G    0M {free:>5}     16\n"
        " Reserved      0.0   0.0   0.0    0%   0.0     0    0     0    0M    0M    0M      -\n\n\n"
    )
    figures = (per_user, slots, used + suspended + reserved, used, suspended, 0, reserved, "-")
    return (
        f"HOST  {name}\nSTATUS           CPUF  JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV DISPATCH_WINDOW\n"
        f"{status:14} 100.00 {' '.join(f'{each:>6}' for each in figures)}\n\n{loads * (not status.startswith('un'))}"
        f" LOAD THRESHOLD USED FOR SCHEDULING:\n{THRESHOLDS}\n{f'ADMIN ACTION COMMENT:  {comment}' * bool(comment)}\n\n"
    )


def queue(name="normal", status="Open:Active", *, hosts="all", limits="- - - -", used=0, sections=""):
    return (
        f"\nQUEUE: {name}\n  -- No description provided.\n\nPARAMETERS/STATISTICS\n"
        "PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV \n"
        f" 30    0  {status} {limits} {used} 0 0 0 0 0\n{sections}\nSCHEDULING PARAMETERS\n{THRESHOLDS}\n"
        f"USERS:  all\nHOSTS:  {hosts} \n\n"
    )


def answer(commands, *, jobs=(), hosts=(), queues=(), hardware=(), groups=(), users=(), loads=(), release=VOLCLAVA):
    """By default there are two idle hosts, with 64 GiB each, in one queue."""
    hosts = hosts or [host("n1"), host("n2")]
    hardware = {text.split()[1]: ("65536M", "") for text in hosts} | dict(hardware)
    tables = {
        "lsid": [release, "", "My cluster name is lab", "My master name is head"],
        "bhosts -l": hosts,
        "bqueues -l": queues or [queue()],
        "lshosts -w": [
            "HOST_NAME type model cpuf ncpus maxmem maxswp server RESOURCES",
            *(
                f"{name} X86_64 plain 100.0 {'-' if size == '-' else 8} {size} - Yes ({has})"
                for name, (size, has) in hardware.items()
            ),
        ],
        "bmgroup -r": ["GROUP_NAME    HOSTS", *(f"{name:12.12} {' '.join(of)} " for name, of in dict(groups).items())],
        "busers -w all": ["USER/GROUP JL/P MAX NJOBS", *(f"{name} - {most} 0" for name, most in dict(users).items())],
        "lsload -w": [
            "HOST_NAME status r15s r1m r15m",
            *(f"{name} ok 0 {load} 0" for name, load in dict(loads).items()),
        ],
    }
    for command, lines in tables.items():
        commands.answer(command, "\n".join([*lines, ""]).encode())
    commands.answer(JOBS, BETWEEN_JOBS.join(jobs).encode(), *(() if jobs else (254, "No job found\n")))
    return commands


def source(commands, state=None):
    return LsfSettings(name="lab", scheduler="lsf", command_prefix=f"env 'PATH={commands.path}'").open(state)


def poll(opened, at=NOW):
    return asyncio.run(opened.read("lab", at))[0]


def analysed(observation):
    return Analysis(observation, configure("").default_rules.snapshot)


def causes(observation):
    waiting = [job for job in observation.jobs.values() if job.state == "pending"]
    return {key: verdict.cause for key, verdict in analysed(observation).causes(waiting).items()}


_CAUSES = {
    "no_resource": ("full", "fragmented"),
    **dict.fromkeys(("limit_user", "limit_global"), ("quota",)),
    **dict.fromkeys(("held", "deferred", "throttled", "dependency"), ("chosen",)),
    "queue_closed": ("queue_closed",),
}


def _right_causes(expected):
    if expected.get("never_fits"):
        return ("bad_request",) if expected["why"] == "dependency" else ("never_fits",)
    return ("nodes_unhealthy",) if expected.get("blocked_by") else _CAUSES[expected["why"]]


def _each_job(expected):
    for key, each in expected.items():
        if each["state"] != "array":
            yield key, each
        for state, tasks in each.get("tasks", {}).items():
            yield from ((f"{key}[{task}]", each | {"state": state}) for task in tasks)


def check_capture(capture, folder):
    """Asserts that it is read as it was set up. Gives how many waits get the right cause, and how many each other."""
    expect = json.loads((capture / "expect.json").read_text())
    seen = poll(source(StandIns(folder).play(capture)), datetime.fromtimestamp(expect["captured_at"], UTC))
    assert (seen.refused, seen.gaps, seen.counted_jobs, analysed(seen).hidden_jobs) == (0, (), 0, None)
    assert {name: queue.state for name, queue in seen.queues.items()} == expect["queues"]
    assert seen.nodes.keys() == expect["nodes"].keys()
    for name, wanted in expect["nodes"].items():
        node = seen.nodes[name]
        found = (node.state, node.capacity["cpu"], node.allocated.get("cpu"), list(node.features))
        assert found == (
            wanted["state"],
            wanted["capacity"]["cpu"],
            wanted["allocated"].get("cpu"),
            wanted.get("features", []),
        )
        assert node.reason == wanted.get("reason", node.reason)
    jobs, told, counts = dict(_each_job(expect["jobs"])), causes(seen), Counter()
    assert seen.jobs.keys() == jobs.keys()
    for key, wanted in jobs.items():
        found = seen.jobs[key]
        assert found.request["cpu"] == wanted["request"]["cpu"]
        assert timedelta() <= seen.at - found.submitted_at < timedelta(minutes=5)
        for field in wanted.keys() & {"state", "name", "user", "queue", "placement", "exit_code", "signal"}:
            assert getattr(found, field) == wanted[field], (key, field)
        if key in told:
            counts["right" if told[key] in _right_causes(wanted) else told[key]] += 1
    return counts
