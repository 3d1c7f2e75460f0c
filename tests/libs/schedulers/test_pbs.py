"""What the PBS reader makes of captures, of odd output, and of a cluster that changes."""

import asyncio
import random
import time
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from schedwatch.model.arrays import fold_ids
from schedwatch.model.job_finder import JobFinder
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.query.job_ids import find_jobs, split_ids
from schedwatch.replay.anonymize import Anonymizer
from schedwatch.schedulers.pbs.hosts import HostLines
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.source import observe
from schedwatch.schedulers.table import local_cluster
from schedwatch.state import StoredSource
from schedwatch.store import SqliteStore, fetch
from tests.benchmarks import pbs_commands
from tests.benchmarks.churn import Churn
from tests.support import captures, pbs
from tests.support.pbs import job, queue, running, server, vnode
from tests.support.stand_ins import StandIns
from tests.support.world import configure


@pytest.fixture
def read(tmp_path):
    return lambda *jobs, keys="", **cluster: pbs.read(pbs.stage(tmp_path, jobs, **cluster), pbs.AT, keys)


def settings_of(commands):
    return configure(commands.cluster_toml("pbs")).clusters[0]


@pytest.mark.parametrize("folder", sorted(pbs.DATA.iterdir()), ids=lambda folder: folder.name)
def test_a_capture_is_read_as_it_was_set_up(folder, tmp_path):
    seen = pbs.read_capture(folder, tmp_path)
    pbs.assert_as_set_up(folder, seen)
    assert {key: pair for key, pair in pbs.causes(folder, seen).items() if pair[0] != pair[1]} == {}
    assert not any(word in msgspec.json.encode(seen) for word in (b"PBS_O_", b"/bin/sleep", b"/home/"))


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        *((each, "up") for each in ("free", "job-busy", "job-exclusive,resv-exclusive", "job-sharing", "busy")),
        *((each, "down") for each in ("down", "state-unknown,down", "down,offline", "Stale", "unresolvable")),
        *((each, "starting") for each in ("down,provisioning", "wait-provisioning", "initializing")),
        *((each, "drained") for each in ("offline", "offline_by_mom")),
        ("state-unknown", "unresponsive"),
        ("maintenance", "maintenance"),
        ("down,sleep", "powered_off"),
        ("free,hibernating", "unknown"),
    ],
)
def test_a_nodes_state(read, state, expected):
    assert read(nodes=[vnode("n1", state)]).nodes["n1"].state == expected


def test_a_host_that_has_lost_one_vnode_is_degraded(read):
    nodes = [vnode("g[0]"), vnode("other", "offline", used=4, has={"host": "g"}, comment="ECC")]
    seen = read(running(1, "(other:ncpus=4)"), nodes=nodes)
    node = seen.nodes["g"]
    assert (node.state, node.reason, node.missing["cpu"]) == ("degraded", "other offline: ECC", 12)
    assert seen.jobs["1.head"].placement == {"g": {"cpu": 4}}
    assert {scenario for scenario, _ in captures.judged(seen)[1]} == {"worker_health"}


@pytest.mark.parametrize(("name", "keys"), [("ngpus", ""), ("gpus", ""), ("cards", 'gpu_resource = "cards"')])
def test_gpus_are_found_under_other_names(read, name, keys):
    seen = read(job(1, f"2:{name}=2"), nodes=[vnode("n1", has={name: 4, "gpu_id": 7})], keys=keys)
    assert seen.nodes["n1"].capacity == {"cpu": 16, "memory": 64 * 2**30, "gpu": 4}
    assert seen.jobs["1.head"].request == {"cpu": 2, "gpu": 4}


def test_a_suspended_job_does_not_overcommit_its_node(read):
    jobs = running(1, "(n1:ncpus=16)", state="S"), running(2, "(n1:ncpus=16)")
    assert captures.judged(read(*jobs, nodes=[vnode("n1", "job-busy", used=16)]))[1] == {}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (-27, ("failed", "out_of_memory")),
        (-20, ("failed", "node_failure")),
        (-28, ("timed_out", None)),
        (-1, ("failed", None)),
    ],
)
def test_an_exit_status_of_pbs_itself(read, status, expected):
    ended = read(running(1, "(n1:ncpus=1)", state="F", substate=93, Exit_status=status)).jobs["1.head"]
    assert (ended.state, ended.failure) == expected


@pytest.mark.parametrize(
    "printed",
    [
        "a\\|job_state=R",
        # A control character before the bar, and a character that begins with a raw line break.
        "a^\\\\|job_state=R",
        "a^\nJob Id: 9.head\\|Job_Name=x\\|job_state=R\\|queue=workq",
        "a^\nJob Id: 9.head",
        "a^",
        "a\\\\",
    ],
)
def test_a_value_can_forge_no_field_and_no_job(read, printed):
    seen = read(job(1, Account_Name=printed, Checkpoint="u", Submit_Host=printed), job(2))
    assert (seen.refused, {key: each.state for key, each in seen.jobs.items()}) == (
        0,
        {"1.head": "pending", "2.head": "pending"},
    )


def test_output_is_read_alike_wherever_it_is_cut():
    output = (vnode("n1", "offline", comment="a|state=free\nName=ghost|state=free\n\nb") + vnode("n2")).encode()
    for size in (1, 7, len(output)):
        lines, refusals = HostLines(), Refusals()
        lines.begin()
        for start in range(0, len(output), size):
            lines.take_chunk(output[start : start + size])
        lines.finish(refusals)
        assert (refusals.count, {name: host.vnodes[0].states for name, host in lines.records.items()}) == (
            0,
            {"n1": {"offline"}, "n2": {"free"}},
        )


def test_a_comment_in_another_place_takes_no_field_and_no_node_with_it(read):
    early = vnode("n1", "offline|comment=fan")
    last = "Name=n2|state=offline|resources_available.ncpus=4|comment=fan\n"
    nodes = read(nodes=[early, last, "Name=n3|state=free|resources_available.ncpus=2\n"]).nodes.values()
    assert [(node.reason, node.capacity["cpu"]) for node in nodes] == [("fan", 16), ("fan", 4), ("", 2)]


def test_a_bad_record_costs_only_itself(read):
    seen = read(
        job(1, state="Z"), job(2, ctime="gestern"), job(3, state="W", Execution_Time="Sat Jan  2 09:00:00 12027")
    )
    assert (list(seen.jobs), seen.refused_jobs, "unknown state 'Z'" in seen.refusal) == (["3.head"], 2, True)


@pytest.mark.parametrize("command", [pbs.SERVER, pbs.QUEUES, pbs.NODES, pbs.JOBS])
@pytest.mark.parametrize("fault", ["fails", "unknown", "cut"])
def test_a_poll_fails_with_its_cause(tmp_path, command, fault):
    commands = pbs.stage(tmp_path, [job(1)])
    answer, cause = {
        "fails": ((b"", 1, "No Permission.\n"), "failed: No Permission."),
        "unknown": ((b"Job id  Name  User\n",), 'printed "Job id  Name  User"'),
        "cut": ((commands.output(command)[:-3],), "is cut short"),
    }[fault]
    commands.answer(command, *answer)
    error = pbs.read(commands, pbs.AT).error
    assert (cause in error, command.split()[0] in error) == (True, True), error


def test_an_empty_list_is_not_believed_against_a_complaint_or_the_servers_count(tmp_path):
    commands = pbs.stage(tmp_path, head=server(total_jobs=2, state_count="Queued:2 Running:0 "))
    assert ("no_data", "") in captures.judged(pbs.read(commands, pbs.AT))[1]
    commands.answer(pbs.JOBS, b"", 0, "qstat: End of File\n")
    assert "End of File" in pbs.read(commands, pbs.AT).error


def test_history_that_has_just_been_switched_off_hides_no_running_job(tmp_path):
    commands = pbs.stage(tmp_path, [job(1)])
    commands.answer(pbs.JOBS, b"", 0, "qstat: PBS is not configured to maintain job history \n")
    seen = pbs.read(commands, pbs.AT)
    assert (list(seen.jobs), "job_history_enable" in seen.unwatched[0]) == (["1.head"], True)


def test_only_the_end_of_a_long_history_is_kept(tmp_path):
    hours_ago = [int((pbs.AT - timedelta(hours=hours)).timestamp()) for hours in (0.5, 3, 3)]
    jobs = [job(number, state="F", history_timestamp=at) for number, at in enumerate(hours_ago)]
    source = settings_of(pbs.stage(tmp_path, jobs, head=server(total_jobs=50_000))).open_for(["2"])
    assert list(asyncio.run(source.read("pbs", pbs.AT))[0].jobs) == ["0.head", "2.head"]
    assert list(asyncio.run(source.read("pbs", pbs.AT + timedelta(hours=2)))[0].jobs) == ["2.head"]
    assert "job_history_duration" in pbs.read(pbs.stage(tmp_path, head=server(total_jobs=10**6)), pbs.AT).unwatched[0]


@pytest.mark.parametrize(("owners", "hidden"), [(["ada", "ada"], True), (["ada", "bo"], False), (["ada"] * 3, False)])
def test_private_jobs_are_hidden_unless_we_see_them_all_and_that_is_stored(tmp_path, owners, hidden):
    jobs = [job(number, Job_Owner=owner) for number, owner in enumerate(owners)]
    settings = settings_of(
        pbs.stage(tmp_path, jobs, head=server(query_other_jobs="False", total_jobs=3, state_count="Queued:3"))
    )

    async def poll():
        state = StoredSource(SqliteStore(tmp_path / "state.db"), "pbs")
        (seen,), stored = (
            await observe(settings.open(state), settings),
            await fetch(state.store, state.key(PRIVACY), Privacy),
        )
        await state.store.aclose()
        return ("no_data", "") in captures.judged(seen)[1], seen.private, stored.private

    assert asyncio.run(poll()) == (hidden, True, True)


def test_a_scheduler_that_cannot_be_asked_is_not_known_to_be_up(tmp_path):
    commands = pbs.stage(tmp_path)
    commands.hang(pbs.SCHEDULERS)
    seen = pbs.read(commands, pbs.AT, 'timeout = "2s"')
    assert (seen.health.scheduling, seen.gaps) == (
        None,
        ("the scheduler's state cannot be read: qmgr gave no answer in time",),
    )


def test_the_scheduler_of_one_partition_is_dead(read):
    schedulers = "Sched default\n state = idle\nSched b\n partition = p\n state = down\nSched spare\n state = down\n"
    health = read(queues=[queue(), queue("other", partition="p")], schedulers=schedulers).health
    assert (health.scheduling, health.failed_checks) == ("up", ("scheduler b is down",))


def test_times_are_asked_for_and_read_in_utc(tmp_path, monkeypatch):
    commands = pbs.stage(tmp_path, [job(1, ctime="Tue Mar  2 01:02:03 2027")])
    script = tmp_path / "qstat"
    script.write_text(script.read_text().replace("\n", '\n[ "$TZ $LC_ALL" = "UTC C" ] || exit 9\n', 1))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        seen = pbs.read(commands, pbs.AT)
    time.tzset()
    assert seen.jobs["1.head"].submitted_at.isoformat() == "2027-03-02T01:02:03+00:00"


def test_a_job_is_found_by_each_id_that_people_type(read):
    array = (
        job("7[]", state="B", array_indices_remaining="4-8:2"),
        running("7[1]", "(n1:ncpus=1)"),
        running("7[2]", "(n1:ncpus=1)"),
    )
    seen = read(job(101), *array, job("7[4]"))

    def found(typed):
        return [fold_ids(jobs) for each in split_ids([typed]) for jobs in find_jobs(JobFinder(seen), each.id)]

    for typed in ("101", "101.head", "101.HEAD.example.org", "101.he*", "101.head@head", "Job Id: 101.head"):
        assert found(typed) == [["101.head"]], typed
    for typed in ("7", "7[]", "7[].head", "7.head", "7[6]", "7[4].head.example.org"):
        assert found(typed) == [["7[].head"]], typed
    assert (found("7[1]"), found("7[1-2].head")) == ([["7[1].head"]], [["7[1-2].head"]])
    assert [found(typed) for typed in ("10", "101.other", "101.header", "7[5]", "101[1]")] == [[]] * 5


@pytest.mark.parametrize("seed", range(3))
def test_a_later_poll_equals_a_first_one(tmp_path, seed):
    rng, cluster, commands = random.Random(seed), Churn("c", 12, 150, pbs.AT, seed), StandIns(tmp_path)
    edits = [
        (pbs.QUEUES, b"default_chunk.pool=part0", b"default_chunk.pool=part1"),
        (pbs.SERVER, b"Queued:", b"Queued:9000 Held:"),
        (pbs.SERVER, b"total_jobs=", b"total_jobs=9"),
        (pbs.SERVER, b"max_run=[p:", b"max_run=[g:"),
        (pbs.RESERVATIONS, b"RESV_CONFIRMED", b"RESV_RUNNING"),
        (pbs.NODES, b"state=free", b"state=offline"),
        (pbs.NODES, b"host=cn00001", b"host=cn00002"),
        (pbs.NODES, b"|resv_enable", b"|queue=part0|resv_enable"),
        (pbs.JOBS, b"select=1:", b"select=1:pool=part1:"),
        (pbs.JOBS, b"Job Id: 100002", b"Job Id: x"),
        (pbs.JOBS, b"Job Id", b"<html>"),
    ]

    async def compare():
        settings, last = settings_of(commands), None
        source = settings.open(None)
        for _ in range(12):
            cluster.advance(30)
            pbs_commands.write(cluster, commands)
            for command, old, new in rng.sample(edits, rng.randrange(4)):
                commands.answer(command, commands.output(command).replace(old, new, rng.choice((1, 3, -1))))
            (later,), (first,) = await observe(source, settings), await observe(settings.open(None), settings)
            assert replace(later, at=first.at) == first
            last = last if later.error else later
        assert len(last.jobs) > 100

    asyncio.run(compare())


def test_what_only_moves_makes_nothing_new(tmp_path):
    cluster, commands = Churn("c", 12, 150, pbs.AT), StandIns(tmp_path)
    source, polls = settings_of(commands).open(None), []
    for _ in range(2):
        cluster.at += timedelta(seconds=30)
        pbs_commands.write(cluster, commands)
        polls += asyncio.run(source.read("c", cluster.at))
    for part in ("jobs", "nodes", "queues", "limits", "reservations", "licenses"):
        assert getattr(polls[0], part) is getattr(polls[1], part), part


def test_with_no_configuration_the_scheduler_that_is_first_on_path_is_read(tmp_path, monkeypatch):
    pbs.stage(tmp_path / "pbs")
    StandIns(tmp_path / "slurm").answer("sinfo", b"")
    for order in (["pbs", "slurm"], ["slurm", "pbs"]):
        monkeypatch.setenv("PATH", ":".join(str(tmp_path / name) for name in order))
        assert local_cluster().scheduler == order[0]


def test_an_anonymized_observation_keeps_its_ids_and_loses_its_names(tmp_path):
    seen = pbs.read_capture(pbs.DATA / "arrays", tmp_path)
    anonymized = Anonymizer().apply(seen)
    assert anonymized.jobs.keys() == seen.jobs.keys()
    assert not any(name in msgspec.json.encode(anonymized) for name in (b"alice", b"sweep"))
