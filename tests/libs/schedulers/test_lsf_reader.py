"""What one poll makes of LSF's output."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from schedwatch.analysis import describe_cause
from schedwatch.model.errors import PollError
from schedwatch.model.observation import Dependency
from schedwatch.model.packing import pack_observation
from schedwatch.model.words import Clock
from schedwatch.query.job_ids import split_ids
from schedwatch.query.jobs import explain_job
from schedwatch.query.polling import poll_once
from schedwatch.schedulers.lsf import cells, reasons
from schedwatch.schedulers.lsf.exits import parse_exit
from tests.support import captures, lsf
from tests.support.lsf import EARLIER, IBM, NOW, date, host, job, queue, started
from tests.support.stand_ins import StandIns
from tests.support.world import configure

GIB = 2**30
NEW, NO_SLOTS = ["New job is waiting for scheduling: 1 host"], ["Not enough job slot(s): 2 hosts"]
MISMATCH = ["Job's resource requirements not satisfied: 2 hosts"]
NO_MEMORY = ["Job requirements for reserving resource (mem) not satisfied: 2 hosts"]


@pytest.fixture
def commands(tmp_path):
    return StandIns(tmp_path)


@pytest.fixture
def read(commands):
    return lambda *jobs, **cluster: lsf.poll(lsf.source(lsf.answer(commands, jobs=jobs, **cluster)))


def running(key, *hosts, status="RUN", **more):
    return job(key, status, events=[started(hosts)], **more)


def sentence(seen, key):
    return describe_cause(lsf.analysed(seen).diagnose(seen.jobs[key]), Clock(NOW))


@pytest.mark.parametrize("name", ["node_offline", "limits", "failed", "never_fits", "arrays"])
def test_a_capture_is_read_as_it_was_set_up(name, tmp_path):
    assert lsf.check_capture(lsf.DATA / name, tmp_path).keys() <= {"right"}


def test_ibms_spelling_is_read(commands):
    record = (
        "\nJob <7[2]>, Job Name <md[2]>, User <ada>, Project <fusion>, User Group <lab>, Status <RUN>, Queue <normal>, "
        "Job Priority <50>, Command <mpirun md>, Share group charged </ada>\n"
        "Sun Apr 12 17:23:38 2026: Submitted from host <head>, CWD <$HOME>, 6 Task(s), "
        "Requested Resources <rusage[mem=2]>;\n\n CPULIMIT                 RUNLIMIT\n 10.0 min of n1           90.0 min of n1\n"
        "Sun Apr 12 17:23:40 2026: [2] started 6 Task(s) on Host(s) <4*n1> <2*n2>, Allocated 6 Slot(s) on Host(s) "
        "<4*n1> <2*n2>, Execution Home </home/ada>;\n"
        "Sun Apr 12 18:00:00 2026: Resource usage collected. MEM: 1.2 Gbytes; SWAP: 0 Mbytes; NTHREAD: 9;\n\n"
        " PENDING TIME DETAILS:\n Eligible pending time (seconds):       2\n\n RESOURCE REQUIREMENT DETAILS:\n"
        " Combined: select[type == local] order[-slots] rusage[mem=2.00/task] affinity[core(1)*1]\n Effective: -\n"
    )
    hosts = [host("n1", used=4), host("n2", "closed_Adm", used=2, comment='"fan"')]
    lsf.answer(commands, jobs=[record], hosts=hosts, release=IBM)
    (commands.folder / "lsf.conf").write_text("# LSF_UNIT_FOR_LIMITS=MB\nLSF_UNIT_FOR_LIMITS=GB\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LSF_ENVDIR", str(commands.folder))
        seen = lsf.poll(lsf.source(commands))
    found = seen.jobs["7[2]"]
    assert (found.array, found.name, found.account, found.priority) == ("7", "md", "fusion", 50)
    assert (found.started_at, found.time_limit_seconds) == (datetime(2026, 4, 12, 17, 23, 40, tzinfo=UTC), 5400)
    assert (found.request, found.placement) == ({"cpu": 6, "memory": 12 * GIB}, {"n1": {"cpu": 4}, "n2": {"cpu": 2}})
    assert (seen.nodes["n2"].allocated, seen.nodes["n2"].reason) == ({"cpu": 2, "memory": 4 * GIB}, "fan")
    assert (seen.reservations, seen.private) == (None, True)


@pytest.mark.parametrize(
    ("text", "now", "past", "year"),
    [
        ("Thu Dec 31 23:59:00", "2027-01-01", True, 2026),
        ("Fri Jan  1 00:00:05", "2026-12-31", True, 2027),
        ("Mon Mar  1 08:00:00", "2026-12-31", False, 2027),
        ("Mon Mar  9 08:00:00", "2027-03-10", True, 2026),
        ("Tue Feb 29 08:00:00", "2029-01-10", True, 2028),
    ],
)
def test_a_date_without_a_year_gets_the_right_one(text, now, past, year):
    at = cells.moment(text, datetime.fromisoformat(f"{now}T12:00Z"), past=past)
    assert (at.year, at.tzinfo, date(at)) == (year, UTC, text)


def test_the_commands_run_in_utc_and_try_once(commands, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    (lsf.answer(commands).folder / "bhosts").write_text('#!/bin/sh\necho "$TZ $LC_ALL $LSB_NTRIES" >&2; exit 255')
    with pytest.raises(PollError, match="bhosts failed: UTC C 1; check that LSF's master is up"):
        lsf.poll(lsf.source(commands))


def test_every_host_state_has_its_meaning(read):
    states = {
        **dict.fromkeys(["ok", "closed_Full", "closed_Excl", "closed_Busy", "closed_Wind", "closed_Cu_excl"], "up"),
        **dict.fromkeys(["closed_Adm", "closed_Lock", "closed_LockM"], "drained"),
        **{"unreach": "unresponsive", "closed_LIM": "unresponsive", "unavail": "down", "unlicensed": "down"},
        **{"closed_Power": "powered_off", "closed_Odd": "unknown"},
    }
    seen = read(hosts=[host(status, status) for status in states])
    assert {name: node.state for name, node in seen.nodes.items()} == states
    assert [name for name, node in seen.nodes.items() if node.state == "up" and not node.blocked] == ["ok"]


def test_an_old_comment_is_not_why_a_host_is_dead(read):
    reason = read(hosts=[host("n1", "unreach", comment="repaired")]).nodes["n1"].reason
    assert reason == "unreach: its sbatchd does not answer; last comment: repaired"


def test_a_master_without_slots_is_healthy_and_in_no_queue_even_if_it_is_closed(read):
    seen = read(running(1, *["n1"] * 16), hosts=[host("head", "closed_Adm", 0), host("n1", "closed_Full", used=16)])
    assert (seen.nodes["head"].state, seen.nodes["head"].queues, captures.judged(seen)[1]) == ("up", (), {})


def test_a_preempted_job_and_a_host_without_a_limit_are_no_overcommit(read):
    jobs = [running(1, "n1", "n1"), running(2, "n1", "n1", status="SSUSP"), running(3, *["n2"] * 20)]
    seen = read(*jobs, hosts=[host("n1", "closed_Full", 2, 2, suspended=2)], queues=[queue()])
    assert (seen.jobs["2"].state, seen.nodes["n1"].allocated, captures.judged(seen)[1]) == ("suspended", {"cpu": 2}, {})
    assert captures.judged(read(jobs[2], hosts=[host("n2", slots="-", used=20)]))[1] == {}


def test_a_task_that_has_only_been_dispatched_is_running(read):
    sent = f"{date(EARLIER)}:  [3] dispatched to 1 Task(s) on Host(s) <n1>, Allocated 1 Slot(s) on Host(s) <n1>;"
    seen = read(job("7[3]", "RUN", events=[sent]))
    assert (seen.refused, seen.jobs["7[3]"].placement) == (0, {"n1": {"cpu": 1}})


@pytest.mark.parametrize(
    ("status", "state", "cause"),
    [("Closed:Inact_W", "draining", "time_window"), ("Closed:Inact_A", "closed", "queue_closed")],
)
def test_a_queues_status_that_its_column_cuts_short(read, status, state, cause):
    seen = read(job(1, reasons=NEW), queues=[queue(status=status)])
    assert (seen.queues["normal"].state, lsf.causes(seen)) == (state, {"1": cause})


def test_the_rarer_states_of_a_job(read):
    killed = f"{date(NOW)}: Termination request issued; the job will be killed once the host is ok;"
    zombies = [job(key, "ZOMBI", events=[started(["n1"]), killed]) for key in (4, 5)]
    again = job(5, reasons=NEW)
    seen = read(running(1, "n1", status="UNKWN"), running(2, "n1", status="PROV"), job(3, "WAIT"), again, *zombies)
    assert [seen.jobs[key].state for key in "12345"] == ["running", "running", "pending", "cancelled", "pending"]
    assert lsf.causes(seen)["3"] == "chosen"


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("Exited with exit code 140.", ("timed_out", 140, 12, None)),
        ("Exited with exit code 137.", ("failed", 137, 9, None)),
        ("Exited with exit code 255.", ("failed", 255, None, None)),
        ("Exited by signal 2.", ("cancelled", None, 2, None)),
        ("Exited with exit code 143. Completed <exit>; TERM_ADMIN: job killed", ("cancelled", 143, 15, None)),
        ("Exited with exit code 130. Completed <exit>; TERM_MEMLIMIT: job", ("failed", 130, 2, "out_of_memory")),
        ("Exited by LSF signal TERM_PREEMPT.", ("preempted", None, None, None)),
    ],
)
def test_how_a_job_ended(said, expected):
    assert parse_exit(said, 30, 60) == expected


GPU = {"n2": ("65536M", "gpu ssd")}


@pytest.mark.parametrize(
    ("slots", "options", "requirement", "said", "cause"),
    [
        ("20", "", "", NEW, "not_started"),
        ("4-200", "", "", NEW, "not_started"),
        ("30", "", "", NO_SLOTS, "full"),
        ("16", "", "span[hosts=1]", NO_SLOTS, "fragmented"),
        ("17", "", "span[hosts=1]", NO_SLOTS, "never_fits"),
        ("16", "", "span[ptile=8]", NEW, "not_started"),
        ("20", "", "span[ptile=8]", NO_SLOTS, "never_fits"),
        ("20", "", "span[ptile=14]", NO_SLOTS, "cannot_tell"),
        ("1", ", Exclusive Execution", "", NO_SLOTS, "fragmented"),
        ("14", ", Specified Hosts <n1>", "", NO_SLOTS, "full"),
        ("14", ", Specified Hosts <the_first_hosts+2>", "", NO_SLOTS, "full"),
        ("14", ", Specified Hosts <n1+1>, <others>", "", NEW, "not_started"),
        ("14", ", Specified Hosts <rack7>", "", NO_SLOTS, "cannot_tell"),
        ("14", "", "select[(gpu && ssd) && (type == any)]", MISMATCH, "full"),
        ("17", "", "select[!gpu]", MISMATCH, "never_fits"),
        ("1", "", "select[gpu && !defined(ssd)]", MISMATCH, "never_fits"),
        ("14", "", "select[hname!='n1']", MISMATCH, "full"),
        ("14", "", "select[gpu || hname=n1]", NEW, "not_started"),
        ("1", "", "select[mem>900000]", MISMATCH, "never_fits"),
        ("1", "", "select[ut<0.1]", MISMATCH, "cannot_tell"),
        ("1", "", "select[solver]", MISMATCH, "cannot_tell"),
        ("1", "", "select[" + "(" * 999 + "]", NEW, "cannot_tell"),
        ("1", "", "rusage[mem=1000.00]", NEW, "not_started"),
        ("1", "", "rusage[mem=40000.00]", NO_MEMORY, "fragmented"),
        ("1", "", "rusage[mem=65GB]", NO_MEMORY, "never_fits"),
        ("1", "", "rusage[solver=1.00]", NEW, "cannot_tell"),
        ("4", "", "2*{select[gpu]} + 2*{span[hosts=1]}", NEW, "cannot_tell"),
        ("1", "", "rusage[mem=1000.00]", NO_MEMORY, "cannot_tell"),
        ("1", "", "", ["Waiting for scheduling after resumed by user: 1 host"], "cannot_tell"),
        ("1", ", Requested GPU <num=1>", "", NEW, "cannot_tell"),
        ("1", "", "", ["The CPU utilization (ut) is beyond threshold: 1 host", *NO_SLOTS], "cannot_tell"),
        ("1", "", "", ["A text of the site's own", "Not usable to the queue: 1 host"], "cannot_tell"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_cause_follows_from_hosts_and_requests(read, slots, options, requirement, said, cause):
    waiting = job(1, options=f", {slots} Task(s){options}", combined=requirement or "-", reasons=said)
    hosts = [host(name, used=4, free="30G") for name in ("n1", "n2")]
    jobs = [running(2, *["n1"] * 4), running(3, *["n2"] * 4), waiting]
    seen = read(*jobs, hosts=hosts, hardware=GPU, groups={"the_first_hosts": ["n1"]})
    assert (seen.refused, lsf.causes(seen)) == (0, {"1": cause})


def test_room_does_not_overrule_ibms_lsf_which_has_rules_that_are_not_read(read):
    seen = read(job(1, reasons=["Not enough job slot(s)"]), job(2, reasons=NEW), release=IBM)
    assert lsf.causes(seen) == {"1": "cannot_tell", "2": "not_started"}
    assert not lsf.analysed(seen).diagnose(seen.jobs["2"]).proven


def test_a_dead_host_of_unknown_size_proves_no_job_too_large(read):
    jobs = [
        job(1, combined="rusage[mem=900000]", reasons=NO_MEMORY),
        job(2, options=", 16 Task(s)", combined="rusage[mem=100] span[ptile=8]", reasons=NO_SLOTS),
    ]
    seen = read(*jobs, hosts=[host("n1"), host("n2", "unavail", 1)], hardware={"n2": ("-", "")})
    assert lsf.causes(seen) == {"1": "cannot_tell", "2": "nodes_unhealthy"}


def test_a_queue_that_may_get_more_slots_than_are_shown_has_no_job_that_never_fits(read):
    large = job(1, options=", 99 Task(s)", reasons=NO_SLOTS)
    assert lsf.causes(read(large, queues=[queue() + "RC_HOSTS:  awshost\n"])) == {"1": "scale_up"}
    assert lsf.causes(read(large, queues=[queue() + "SEND_JOBS_TO:  normal@other\n"])) == {"1": "cannot_tell"}
    assert lsf.causes(read(large, hosts=[host("n1", slots="-")], hardware={"n1": ("-", "")})) == {"1": "cannot_tell"}


def test_a_queues_hosts_state_and_window(read):
    queues = [
        queue(
            "night",
            "Open:Inact_Win",
            hosts="all ~n1",
            sections="\nDEFAULT LIMITS:\n RUNLIMIT\n 5.0 min\n\nMAXIMUM LIMITS:\n RUNLIMIT\n 9.0 min\n",
        ),
        queue("off", "Closed:Inact_Adm", hosts="first/+2") + "ADMIN ACTION COMMENT: upgrade\n",
        queue("remote", hosts="n1 unknown/"),
    ]
    inactive = ["The queue is inactivated by the administrator"]
    jobs = [job(1, queue="night", reasons=NEW), job(2, queue="off", reasons=inactive), job(3, queue="remote")]
    seen = read(*jobs, queues=queues, groups={"first": ["n1", "gone"]})
    assert [node.queues for node in seen.nodes.values()] == [("off",), ("night",)]
    assert [(each.state, each.refuses_jobs) for each in seen.queues.values()][:2] == [("open", False), ("closed", True)]
    assert (seen.queues["night"].max_seconds, seen.queues["off"].reason) == (540, "upgrade")
    assert lsf.causes(seen) == {"1": "time_window", "2": "queue_closed", "3": "cannot_tell"}


@pytest.mark.parametrize(
    ("cluster", "said", "figures"),
    [
        ({"users": {"ada": 4}}, reasons.USER_LIMIT[0], "User ada may use 4 CPUs at once (MAX_JOBS). It is using 4"),
        ({"queues": [queue(limits="4 - - -")]}, reasons.QUEUE_LIMIT[0], "Queue normal may use 4 CPUs at once"),
        ({"queues": [queue(limits="- 4 - -")]}, reasons.USER_IN_QUEUE_LIMIT[0], "normal, user ada may use 4 CPUs"),
        ({"queues": [queue(limits="- - - 2")]}, "Queue's per-host job slot limit reached", "2 slots on each host"),
        ({"hosts": [host("n1", per_user=2)]}, "Host's per-user job slot limit reached", "at most 2 slots on a host"),
    ],
)
def test_a_limit_is_told_with_its_figures(read, cluster, said, figures):
    seen = read(running(1, "n1", "n1", "n2", "n2"), job(2, reasons=[f"{said}: 1 host"]), **cluster)
    assert (lsf.causes(seen), figures in sentence(seen, "2")) == ({"2": "quota"}, True), sentence(seen, "2")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("The job was suspended by LSF admin or root while pending", "held"),
        ("The job array has reached its job slot limit", "throttled"),
        ("Job will not finish before queue's run window is closed", "time_window"),
        ("Dispatch windows closed", "time_window"),
        ("Job no longer satisfies queue PROCLIMIT configuration", "bad_resreq"),
        ("One of user's groups has not enough job slots for the parallel job", "limit_global"),
        ("Resource (slot) limit defined on queue has been reached", "limit_global"),
        ("Resource limit defined on user or user group has been reached", "limit_user"),
        ("Resource (mem) limit defined on host(s) and/or host group has been reached", "limit_host"),
        ("User group's per-CPU job slot limit reached", "limit_host"),
        ("Job slot limit reached", "no_resource"),
        ("Not enough hosts to meet the queue's spanning requirement", "no_resource"),
        ("Unable to reach slave batch server", "host_unavail"),
        ("Unable to fork process to run job", "unknown"),
        ("Waiting for re-scheduling after switching queue", "priority"),
    ],
)
def test_a_reason_has_its_code_and_is_quoted(text, code):
    raw, meaning = reasons.interpret(f" {text};\n Not specified in job submission;")
    assert (meaning.code, raw.startswith(text)) == (code, True)


def test_a_job_that_lsf_stopped_after_failed_starts_is_held_by_the_system(read):
    seen = read(job(1, "PSUSP", reasons=["The job's pre-exec command exited with non-zero status"]))
    assert lsf.causes(seen) == {"1": "system_hold"}


def test_dependencies_count_only_while_they_hold_the_job_back(read):
    def depending(key, condition, said):
        return job(key, options=f", Dependency Condition <{condition}>, Specified Hosts <n1>", reasons=[said])

    unmet = "Job dependency condition not satisfied"
    seen = read(
        running(1, "n1"),
        depending(2, 'ended(1) || exit(9[2], > 1) || done("secret")', unmet),
        depending(3, "done(1) && 8", reasons.NEVER_SATISFIED),
        depending(4, "done(3)", unmet),
        depending(5, "done(8)", NEW[0]),
    )
    assert lsf.causes(seen) == {"2": "chosen", "3": "bad_request", "4": "bad_request", "5": "not_started"}
    assert seen.jobs["2"].dependencies[:2] == (
        Dependency(job="1", condition="afterany"),
        Dependency(job="9[2]", condition="exit"),
    )
    assert ("done(1), done(8)" in sentence(seen, "3"), b"secret" in pack_observation(seen)) == (True, False)


def test_a_wait_counts_from_the_begin_time(read):
    begin = NOW - timedelta(minutes=5)
    record = job(1, reasons=NEW).replace(", CWD", f", Specified Start Time <{date(begin)}>, CWD")
    found = read(record).jobs["1"]
    assert (found.submitted_at, found.waiting_since) == (EARLIER, begin)


FORGED = "x>, User <root>, Project <p>, Status <RUN>, Queue <gpu>, Command <y"


@pytest.mark.parametrize("field", ["name", "command"])
def test_a_name_or_a_command_cannot_pass_for_other_fields(commands, field):
    lsf.answer(commands, jobs=[job(1, reasons=NEW, **{field: FORGED}), job(2, reasons=NEW)])
    opened = lsf.source(commands)
    assert ([*(seen := lsf.poll(opened)).jobs], seen.refused_jobs) == (["2"], 1)
    commands.answer(
        "bjobs -u all -a -w", b"JOBID USER STAT QUEUE\n1   ada   PEND  normal  head  -  x[3] Mar 10 09:00\n"
    )
    found = (seen := lsf.poll(opened)).jobs["1"]
    assert (found.user, found.state, found.queue, seen.refused) == ("ada", "pending", "normal", 0)
    assert found.name == (FORGED if field == "name" else "work")
    commands.take_run()
    assert (lsf.poll(opened).jobs, "bjobs -u all -a -w" in commands.take_run()) == (seen.jobs, False)


@pytest.mark.parametrize("key", ["2", "99"])
def test_a_directory_with_line_breaks_cannot_pass_for_another_job(commands, key):
    inside = job(key, user="root", queue="gpu").partition("CWD <")[0]
    odd = job(1, reasons=NEW).replace("$HOME", f"/x>;\n{lsf.BETWEEN_JOBS}{inside}CWD <")
    lsf.answer(commands, jobs=[odd, job(2, reasons=NEW)])
    commands.answer("bjobs -u all -a -w", b"1 ada PEND normal head - work\n2 ada PEND normal head - work\n")
    seen = lsf.poll(lsf.source(commands))
    assert ({key: job.user for key, job in seen.jobs.items()}, seen.refused_jobs) == ({"1": "ada", "2": "ada"}, 1)
    assert lsf.causes(seen)["1"] == "cannot_tell"


def test_a_command_line_is_not_kept(read):
    seen = read(job(1, name="", command="run --password hunter2", reasons=NEW))
    assert (seen.jobs["1"].name, "hunter2" in repr(seen)) == ("", False)


def test_a_bad_record_costs_only_itself(read):
    hosts = [host("n1"), host("n2", slots="many")]
    seen = read(job(1, "ODD"), job(2, at="Mon Feb 31 10:00:00"), job(3, "RUN"), job(4), hosts=hosts)
    assert ([*seen.jobs], [*seen.nodes], seen.refused, seen.refused_jobs) == (["4"], ["n1"], 4, 3)
    assert seen.refusal == "host record 2: MAX is 'many', not a number"


def test_no_job_found_is_an_empty_queue_unless_lsf_counts_jobs(read):
    assert lsf.analysed(read()).hidden_jobs is None
    assert lsf.analysed(read(hosts=[host("n1", used=8)])).hidden_jobs.allocated_cpu == 8
    assert lsf.analysed(read(job(1), queues=[queue(used=9)])).hidden_jobs.counted == 9
    assert lsf.analysed(read(job(1, options=", 1-9 Task(s)"), queues=[queue(used=9)])).hidden_jobs is None


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((b"", 255, "Connection refused by server\n"), "bjobs failed: Connection refused by server; check"),
        ((b"LSF is down. Please wait ...\n", 255), "bjobs failed: LSF is down"),
        ((job(1).encode(), 255, "No job found\n"), "bjobs failed"),
        ((b"",), "printed nothing"),
        ((b"JOBID USER\n1 ada\n",), 'printed "JOBID USER"'),
        ((job(1).encode()[:150],), "cut short"),
    ],
    ids=range(6),
)
def test_any_other_answer_of_bjobs_fails_the_poll(commands, answer, error):
    lsf.answer(commands).answer(lsf.JOBS, *answer)
    with pytest.raises(PollError, match=re.escape(error)):
        lsf.poll(lsf.source(commands))


def test_a_command_that_hangs_fails_the_poll(commands):
    lsf.answer(commands).hang(lsf.JOBS)
    (seen,) = asyncio.run(poll_once(configure(commands.cluster_toml("lsf") + 'timeout = "500ms"').clusters))
    assert "no answer" in seen.error


def test_a_poll_does_without_the_other_commands_and_says_so(commands):
    waiting = job(1, combined="select[gpu] rusage[mem=9]", reasons=NO_SLOTS)
    lsf.answer(commands, jobs=[waiting, job(2, queue="grouped")], queues=[queue(), queue("grouped", hosts="some/")])
    for command in ("lsid", "lshosts -w", "bmgroup -r", "busers -w all", "lsload -w"):
        commands.answer(command, b"", 255, "Permission denied\n")
    seen = lsf.poll(lsf.source(commands))
    assert ["Permission denied" in gap for gap in seen.gaps] == [True] * 4
    assert set(lsf.causes(seen).values()) == {"cannot_tell"}


def test_a_host_with_an_exclusive_job_is_not_idle(read):
    jobs = [running(1, *["n1"] * 16), running(2, "n2", options=", Exclusive Execution"), job(3, reasons=NO_SLOTS)]
    seen = read(*jobs, hosts=[host("n1", "closed_Full", used=16), host("n2", "closed_Excl", used=1)])
    assert [scenario for scenario, _ in captures.judged(seen)[1]] == ["pend_stall"]
    assert sentence(seen, "3").endswith("On n2, the scheduler keeps 15 CPUs from other jobs for now.")


def test_an_exclusive_job_is_sent_only_to_a_queue_that_takes_it(read):
    takes = "SCHEDULING POLICIES:  EXCLUSIVE\n"
    queues = [queue(hosts="n1") + takes, queue("shared", hosts="n2"), queue("whole", hosts="n2") + takes]
    jobs = [running(1, "n1"), job(2, options=", Exclusive Execution", reasons=NO_SLOTS)]
    analysis = lsf.analysed(seen := read(*jobs, hosts=[host("n1", used=1), host("n2")], queues=queues))
    suggestions = analysis.suggest(seen.jobs["2"], analysis.diagnose(seen.jobs["2"]))
    assert [each.queue for each in suggestions if each.queue] == ["whole"]


@pytest.mark.parametrize(
    ("cluster", "said"),
    [
        ({"users": {"ada": 4}}, reasons.USER_LIMIT[1]),
        ({"queues": [queue(limits="- 4 - -")]}, reasons.USER_IN_QUEUE_LIMIT[1]),
    ],
)
def test_a_job_that_is_over_its_owners_limit_by_itself_stalls(read, cluster, said):
    waiting = [job(slots, options=f", {slots} Task(s)", reasons=[f"{said}: 1 host"]) for slots in (4, 5)]
    seen = read(running(1, "n1"), *waiting, **cluster)
    answers = [explain_job(lsf.analysed(seen), [seen.jobs[key]]) for key in "45"]
    assert [(each.diagnosis.cause, each.stalled) for each in answers] == [("quota", False), ("bad_request", True)]


@pytest.mark.parametrize("command", ["bhosts -l", "bqueues -l"])
def test_a_list_that_breaks_off_fails_the_poll(commands, command):
    whole = lsf.answer(commands).output(command)
    commands.answer(command, whole[: whole.index(b"loadSched")])
    with pytest.raises(PollError, match=f"`{command}` is cut short"):
        lsf.poll(lsf.source(commands))


def test_what_bsub_and_bjobs_print_around_an_id_can_be_pasted():
    typed = ["Job", "<12>", "is submitted to default queue <normal>.", "Job <7[3]>"]
    assert [each.id for each in split_ids(typed)] == ["12", "7[3]"]
