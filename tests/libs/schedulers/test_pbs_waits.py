"""Why PBS jobs wait, in states that were not captured. The texts are those of OpenPBS's source."""

import pytest

from schedwatch.query.jobs import explain_job
from tests.support import captures, pbs
from tests.support.pbs import job, queue, reservation, running, server, vnode

SHORT = "Not Running: Insufficient amount of resource: ncpus"
HALF_FULL = [vnode(name, used=10) for name in ("n1", "n2", "n3")]
BUSY = [running(f"9{n}", f"(n{n}:ncpus=10)", Job_Owner="bo@head", project="optics") for n in (1, 2, 3)]
LABELLED = [
    vnode("n1", has={"pool": "a,b", "fast": "True"}),
    vnode("n2", "offline", has={"pool": "c"}),
    vnode("n3", has={"pool": "d"}),
]
SPLIT = [vnode("g", has={"ncpus": 0, "mem": "0b"}), vnode("g[0]"), vnode("g[1]")]


@pytest.fixture
def why(tmp_path):
    def ask(waiting, others=(), **cluster):
        seen = pbs.read(pbs.stage(tmp_path, [*others, waiting], **cluster), pbs.AT)
        assert (seen.error, seen.refused) == (None, 0), seen.refusal
        return explain_job(pbs.analysis_of(seen), [each for each in seen.jobs.values() if each.id[0] == "1"])

    return ask


@pytest.mark.parametrize(
    ("select", "place", "cause"),
    [
        ("6:ncpus=8", "free", "not_started"),
        ("7:ncpus=8", "free", "never_fits"),
        ("4:ncpus=12", "free", "never_fits"),
        ("4:ncpus=1:mem=40gb", "free", "never_fits"),
        ("4:mem=1gb", "free", "not_started"),
        ("2:ncpus=8", "pack", "not_started"),
        ("3:ncpus=8", "pack", "never_fits"),
        ("3:ncpus=16:mem=64gb", "scatter:exclhost", "not_started"),
        ("4:ncpus=1", "vscatter", "never_fits"),
        ("2:ncpus=1", "group=switch", "cannot_tell"),
        ("1:ncpus=2+2:ncpus=16", "free", "cannot_tell"),
        ("1:ncpus=17+8:ncpus=4", "free", "never_fits"),
        ("1:ncpus=2+3:ncpus=4", "scatter", "never_fits"),
        ("1:ncpus=8:host=N1+1:ncpus=8:host=n2", "free", "not_started"),
        ("1:ncpus=9:host=n1+1:ncpus=8:host=n1", "free", "never_fits"),
        ("1:ncpus=16:host=n1+2:ncpus=16", "free", "cannot_tell"),
        ("1:ncpus=1:vnode=n3", "free", "not_started"),
        ("1:ncpus=1:mpiprocs=1:ompthreads=4", "free", "not_started"),
        ('1:ncpus=1:site="a+b:c"', "free", "cannot_tell"),
        ("1:ncpus=1:host=n[1,", "free", "cannot_tell"),
        (f"{10**25}:ncpus={10**25}:mem={10**25}pw", "scatter", "never_fits"),
    ],
)
def test_chunks_on_idle_nodes(why, select, place, cause):
    assert why(job(1, select, place)).diagnosis.cause == cause


@pytest.mark.parametrize(
    ("select", "place", "cause"),
    [
        ("2:ncpus=8", "free", "fragmented"),
        ("3:ncpus=8", "free", "full"),
        ("1:ncpus=1", "excl", "fragmented"),
        ("1:ncpus=1+2:ncpus=12", "free", "full"),
    ],
)
def test_chunks_on_busy_nodes(why, select, place, cause):
    assert why(job(1, select, place, comment=SHORT), BUSY, nodes=HALF_FULL).diagnosis.cause == cause


@pytest.mark.parametrize(
    ("select", "cause"),
    [
        ("1:pool=b", "not_started"),
        ("1:pool=c", "nodes_unhealthy"),
        ("1:fast=t", "not_started"),
        ("1:fast=false", "never_fits"),
        ("1:pool=d:fast=false", "not_started"),
        ("2:ncpus=16", "never_fits"),
    ],
)
def test_labels_select_nodes_and_may_replace_the_queues_default(why, select, cause):
    assert why(job(1, select), nodes=LABELLED, queues=[queue(default_chunk__pool="a")]).diagnosis.cause == cause


@pytest.mark.parametrize(
    ("select", "place", "cause"),
    [
        ("1:ncpus=24", "free", "not_started"),
        ("2:ncpus=1", "vscatter", "cannot_tell"),
        ("1:vnode=g[1]", "free", "cannot_tell"),
    ],
)
def test_a_host_with_several_vnodes(why, select, place, cause):
    assert why(job(1, select, place), nodes=SPLIT).diagnosis.cause == cause


def test_a_node_that_is_tied_to_a_queue_serves_only_that(why):
    cluster = {"nodes": [vnode("n1", queue="own"), vnode("n2")], "queues": [queue(), queue("own")]}
    assert "on n1," in why(job(1, queue="own"), **cluster).diagnosis.why
    assert "on n2," in why(job(1), **cluster).diagnosis.why


def test_what_an_exclusive_job_leaves_is_not_free(why):
    others, nodes = [running(9, "(n1:ncpus=1)")], [vnode("n1", "job-exclusive", used=1)]
    assert why(job(1), others, nodes=nodes).diagnosis.cause == "full"


@pytest.mark.parametrize(
    ("comment", "cause"),
    [
        ("Not Running: Job will run in primetime only", "time_window"),
        ("Not Running: Job will cross into nonprime-time", "time_window"),
        ("Not Running: Job would cross dedicated time boundary", "time_window"),
        ("Not Running: Job would break strict sorted order", "cannot_tell"),
        ("Not Running: Job would interfere with a confirmed reservation", "reserved"),
        ("Not Running: Node has reached user run limit", "quota"),
        ("Not Running: Insufficient amount of server resource: flex (R: 2 A: 0 T: 0)", "license"),
        ("Not Running: Insufficient amount of resource: vmem", "cannot_tell"),
        ("Not Running: PBS Error: Execution server rejected request", "cannot_tell"),
        ("Can Never Run: can't fit in the largest placement set, and can't span psets", "bad_request"),
        ("waiting for the tape robot", "cannot_tell"),
    ],
)
def test_a_comment_on_a_job_that_has_room(why, comment, cause):
    answer = why(job(1, comment=comment))
    assert (answer.diagnosis.cause, answer.reason.raw) == (cause, comment)


def test_strict_order_keeps_a_job_behind_one_with_an_estimated_start(why):
    plan = {
        "estimated__start_time": "Sat Jan  2 12:30:00 2027",
        "estimated__exec_vnode": "(n1:ncpus=16)+(n2:ncpus=16)+(n3:ncpus=16)",
    }
    top = job(2, "3:ncpus=16", comment=SHORT, ctime="Sat Jan  2 08:00:00 2027", **plan)
    answer = why(job(1, comment="Not Running: Job would break strict sorted order"), [*BUSY, top], nodes=HALF_FULL)
    assert answer.diagnosis.cause == "backfill"
    assert "2.head (ada, planned to start at 12:30 UTC)" in answer.diagnosis.why


@pytest.mark.parametrize(
    ("on_server", "on_queue", "comment", "figures"),
    [
        ({"max_running": 3}, {}, "Server job limit has been reached.", "The cluster may run 3 jobs at once"),
        ({}, {"max_user_run": 3}, "User has reached queue workq running job limit.", "user bo may run 3 jobs"),
        ({"max_user_res__ncpus": 30}, {}, "Server per-user limit reached on resource ncpus", "It is using 30"),
        ({"max_run": "[u:bo=3]"}, {}, "Server job limit reached for user bo", "User bo may run 3 jobs"),
        ({}, {"max_run": "[p:PBS_GENERIC=3]"}, "Project has reached queue workq's running limit.", "optics may run 3"),
        (
            {"max_run_res__ncpus": "[p:optics=30]"},
            {},
            "would exceed project optics's limit on resource ncpus in complex",
            "optics may use 30 CPUs",
        ),
        ({}, {"max_run": "[g:lab=3]"}, "Queue workq job limit reached for group lab", "is 3 for group lab"),
        ({"max_group_run": 3}, {}, "Group has reached server running limit.", "is 3 for each group"),
        (
            {},
            {"resources_available__ncpus": 30},
            "Insufficient amount of queue resource: ncpus (R: 1 A: 0 T: 30)",
            "may use 30 CPUs",
        ),
    ],
)
def test_a_limit_comes_with_its_figures(why, on_server, on_queue, comment, figures):
    waiting = job(1, Job_Owner="bo@head", project="optics", comment=f"Not Running: {comment}")
    found = why(waiting, BUSY, nodes=HALF_FULL, head=server(**on_server), queues=[queue(**on_queue)]).diagnosis
    assert found.cause == "quota"
    assert figures in found.why


def test_a_users_own_limit_replaces_the_one_for_each_user(why):
    head = server(max_run="[u:PBS_GENERIC=2]|max_run=[u:bo=5]")
    assert why(job(1, Job_Owner="bo@head"), BUSY, nodes=HALF_FULL, head=head).diagnosis.cause != "quota"


@pytest.mark.parametrize(("state", "cause"), [("R", "quota"), ("S", "not_started")])
def test_a_suspended_job_does_not_count_toward_a_limit(why, state, cause):
    other = running(9, "(n1:ncpus=1)", state=state)
    assert why(job(1), [other], queues=[queue(max_run="[o:PBS_ALL=1]")]).diagnosis.cause == cause


def test_a_job_that_is_over_its_owners_limit_by_itself_stalls(why):
    waiting = job(1, "1:ncpus=8", comment="Not Running: Server per-user limit reached on resource ncpus")
    answer = why(waiting, head=server(max_run_res__ncpus="[u:PBS_GENERIC=4]"))
    assert (answer.diagnosis.cause, answer.stalled) == ("bad_request", True)


@pytest.mark.parametrize(
    ("route", "destination", "cause"),
    [
        ({"started": "False"}, {}, "queue_closed"),
        ({}, {"max_queued": "[o:PBS_ALL=2]"}, "quota"),
        ({}, {"enabled": "False"}, "queue_closed"),
        ({}, {}, "cannot_tell"),
    ],
)
def test_a_job_in_a_routing_queue(why, route, destination, cause):
    queues = [queue("entry", queue_type="Route", route_destinations="workq", **route), queue(**destination)]
    assert why(job(1, None, queue="entry", Resource_List__ncpus=4), queues=queues).diagnosis.cause == cause


def test_a_system_hold_is_a_fault_with_its_command(why):
    held = {"state": "H", "Hold_Types": "s", "substate": 20}
    answer = why(job(1, **held, run_count=21, comment="job held, too many failed attempts to run"))
    assert (answer.diagnosis.cause, answer.next.partition("See: ")[2]) == ("system_hold", "qrls -h s 1.head")
    comment = "Job Array Held, too many failed attempts to run subjob 1[1].head"
    task = job("1[1]", **held, array_index=1, comment="job held, too many failed attempts to run")
    answer = why(job("1[]", **held, array_indices_remaining="2-5", comment=comment), [task])
    assert (answer.tasks, answer.next.partition("See: ")[2]) == (5, "qrls -h s '1[].head'")
    assert why(task).next.partition("See: ")[2] == "qrls -h s '1[].head'"
    assert why(job(1, **held, comment="Job held by root on Sat Jan  2 09:00:00 2027")).diagnosis.cause == "chosen"


def test_an_array_that_has_begun_is_never_said_to_fit(why):
    begun = job("1[]", state="B", array_indices_remaining="2-9:2,20", comment="Job Array Began at Sat Jan 02 at 09:00")
    answer = why(begun)
    assert (answer.tasks, answer.diagnosis.cause) == (5, "cannot_tell")


def test_a_job_may_depend_on_an_array(why):
    waiting = job(1, state="H", Hold_Types="s", substate=22, depend="afterok:7[].head@head:8.head@head")
    others = [job("7[]", state="B", array_indices_remaining="-"), running("7[1]", "(n1:ncpus=1)")]
    assert "7[1].head (ada) is running" in why(waiting, others).diagnosis.why


def test_reservations(why):
    later = reservation("S5", "(n1:ncpus=16)", "Sat Jan 02 12:30:00 2027", "RESV_CONFIRMED")
    cluster = {"queues": [queue(), queue("S5", started="False")], "reservations": [later]}
    assert "its reservation, S5.head, which begins at 12:30" in why(job(1, queue="S5"), **cluster).diagnosis.why
    conflict = "Not Running: Job would conflict with reservation or top job"
    assert why(job(1, "3:ncpus=16", comment=conflict), **cluster).diagnosis.cause == "reserved"
    under_way = reservation("M6", "(n1:ncpus=16)+(n2:ncpus=16)+(n3:ncpus=16)")
    assert why(job(1, comment=SHORT), reservations=[under_way]).diagnosis.cause == "maintenance"


def test_a_reservations_queue_is_no_closed_queue_even_if_pbs_rstat_fails(tmp_path):
    commands = pbs.stage(tmp_path, queues=[queue(), queue("R5", started="False", resources_available__ncpus=4)])
    commands.answer(pbs.RESERVATIONS, b"", 1, "pbs_rstat: Unauthorized Request\n")
    seen = pbs.read(commands, pbs.AT)
    assert (seen.reservations, "Unauthorized Request" in seen.gaps[0]) == (None, True)
    assert captures.judged(seen, '[detect.scheduler_health]\nafter = "0s"')[1] == {}


@pytest.mark.parametrize(("state", "cause"), [("idle", "cannot_tell"), ("down", "not_started")])
def test_only_a_dead_schedulers_word_that_there_is_no_room_is_overruled(why, state, cause):
    assert why(job(1, comment=SHORT), schedulers=f"Sched default\n state = {state}\n").diagnosis.cause == cause
