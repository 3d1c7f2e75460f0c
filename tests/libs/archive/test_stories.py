"""`why` for a job that no longer waits, and `nodes` for a node that has been out."""

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from schedwatch.model.errors import SchedwatchError
from schedwatch.query import story as stories
from schedwatch.query.cluster import Cluster
from schedwatch.query.lookup import Lookup
from schedwatch.report import describe_nodes, describe_why, render
from schedwatch.state import StoredCluster
from tests.support.archives import files_of
from tests.support.world import World, minute


def watch(planter, world, minutes):
    for _ in range(minutes):
        planter.poll(world.observation())
        world.now += 1


def ask(planter, at):
    past = planter.past()
    return Lookup(past.clusters(None, minute(at)), pytest.fail, past)


def why(planter, at, job):
    ((_, answer),) = ask(planter, at).why([job]).by_cluster
    return answer.job, "\n".join(render(describe_why(answer), aligned=False))


def change(world, job, **fields):
    world.jobs[job] = replace(world.jobs[job], **fields)


@pytest.fixture
def long_wait(plant):
    """Job 42 is held for 20 min, waits 200 for its node's repair and 37 for room, runs for 10, and fails."""
    planter, world = plant(), World(2)
    watch(planter, world, 3)
    world.submit({"cpu": 16}, "held", needs={"required_nodes": "n2"}, id="42")
    world.drain("n2")
    watch(planter, world, 20)
    world.submit({"cpu": 16}, waited=20, needs={"required_nodes": "n2"}, id="42")
    watch(planter, world, 200)
    world.repair("n2")
    (other,) = world.fill("n2")
    watch(planter, world, 37)
    del world.jobs[other]
    change(world, "42", state="running", reason=None, started_at=minute(260), placement={"n2": {"cpu": 16}})
    watch(planter, world, 10)
    change(world, "42", state="failed", exit_code=7, ended_at=minute(270))
    watch(planter, world, 5)
    del world.jobs["42"]
    watch(planter, world, 400)
    return planter


@pytest.mark.parametrize(("at", "state"), [(265, "running"), (272, "failed"), (300, "failed"), (674, "failed")])
def test_a_wait_is_split_by_cause_long_after_the_scheduler_has_forgotten_the_job(long_wait, at, state):
    job, text = why(long_wait, at, "42")
    assert (job.state, job.nodes, job.story.waited_seconds) == (state, "n2", 257 * 60)
    assert job.story.seconds_by_cause == {"nodes_unhealthy": 200 * 60, "full": 37 * 60, "chosen": 20 * 60}
    assert ("exit code 7" in text, "bad DIMM" in text) == (state == "failed", True)


def test_with_few_polls_to_spare_it_says_that_it_estimates(long_wait, monkeypatch):
    monkeypatch.setattr(stories, "_BUDGET", 1600)
    job, text = why(long_wait, 300, "42")
    assert job.story.seconds_by_cause == pytest.approx(
        {"nodes_unhealthy": 12000, "full": 2220, "chosen": 1200}, abs=600
    )
    assert "about 3 h" in text


@pytest.mark.parametrize(("at", "job"), [(1, "42"), (600, "4"), (600, "420")])
def test_no_other_job_and_none_of_the_future_is_found(long_wait, at, job):
    with pytest.raises(SchedwatchError, match=f"no job {job} on alpha at that time"):
        why(long_wait, at, job)


def test_a_task_is_followed_out_of_its_array_and_a_gap_is_not_given_a_cause(plant):
    planter, world = plant(), World(1)
    world.fill()
    world.submit(id="9_[1-4]", array="9", tasks=4, waited=30)
    watch(planter, world, 10)
    world.now += 20
    watch(planter, world, 11)
    world.jobs.clear()
    world.start("n1", id="9_2", array="9", submitted_at=minute(-30), started_at=minute(41))
    watch(planter, world, 2)
    world.jobs.clear()
    watch(planter, world, 2)
    job, text = why(planter, 44, "9_2")
    assert [(each.cause, (each.until - each.since).seconds // 60) for each in job.story.stretches] == [
        (None, 30),
        ("full", 9),
        (None, 21),
        ("full", 11),
    ]
    assert "is no longer listed, with no word of how it ended: it was last seen running" in text


@pytest.mark.parametrize(
    ("names", "typed"),
    [
        ({"id": "101.head"}, ["101", "101.head", "101.head.example.org"]),
        ({"id": "7[3].head", "array": "7[].head"}, ["7[3]", "7[]", "7[3].head"]),
        ({"id": "8[2]", "array": "8"}, ["8", "8[2]"]),
        ({"id": "9_2", "array": "9", "alias": "11"}, ["9", "9_2", "11", "9_2.batch"]),
        ({"id": "team/train-1", "alias": "train-1"}, ["train-1", "team/train-1"]),
    ],
)
def test_a_forgotten_job_is_found_by_each_of_its_ids(plant, names, typed):
    planter, world = plant(), World(1)
    world.submit(**names)
    watch(planter, world, 2)
    world.jobs.clear()
    watch(planter, world, 1)
    assert {why(planter, 2, each)[0].story.last_listed_at for each in typed} == {minute(1)}


def test_a_job_that_left_while_no_watcher_ran_is_found(plant):
    planter, world = plant(), World(1)
    world.submit(id="42")
    watch(planter, world, 3)
    world.now, world.jobs = 60, {}
    rules, past = planter.config.rules_of("alpha"), planter.past()
    present = Cluster.stored("alpha", rules, minute(60), world.observation(), None, StoredCluster())
    assert past.last_listing(present, "42").at == minute(2)


def test_a_job_whose_polls_are_damaged_is_not_just_said_to_be_unknown(plant, capsys):
    planter, world = plant(), World(1)
    world.submit(id="42")
    watch(planter, world, 1)
    planter.restart()
    world.jobs.clear()
    watch(planter, world, 1)
    files_of(planter.config, "*.jsonl.zst")[0].write_bytes(b"rubbish")
    with pytest.raises(SchedwatchError, match="no job 42"):
        why(planter, 1, "42")
    assert "job 42 was on alpha, but the history has lost it" in capsys.readouterr().err


def test_a_history_that_fails_midway_costs_only_the_story(plant):
    planter, world = plant(), World(1)
    watch(planter, world, 1)
    world.start("n1", id="42", submitted_at=minute(0), started_at=minute(1))
    watch(planter, world, 1)
    present = planter.past().clusters(None, minute(1))
    for file in files_of(planter.config):
        file.unlink()
        file.mkdir()
    ((_, answer),) = Lookup(present, pytest.fail, planter.past()).why(["42"]).by_cluster
    assert (answer.job.state, answer.job.story) == ("running", UNSET)


def test_a_node_lists_its_outages_latest_first(plant):
    planter, world = plant(), World(2)
    for reason, minutes in [("", 5), ("bad DIMM", 400), ("", 5), ("Xid 79", 3), ("RMA 17", 3)]:
        world.drain("n2", reason=reason) if reason else world.repair("n2")
        watch(planter, world, minutes)
    ((_, answer),) = ask(planter, 415).nodes(["n2"], []).by_cluster
    assert [(each.since, each.until, each.reasons) for each in answer.outages] == [
        (minute(410), None, ["Xid 79", "RMA 17"]),
        (minute(5), minute(405), ["bad DIMM"]),
    ]
    assert "6 h 40 min\tdrained\t0\tbad DIMM" in "\n".join(render(describe_nodes(answer), aligned=False))
    assert ask(planter, 4).nodes(["n2"], []).by_cluster[0][1].outages == []


def test_of_many_forgotten_jobs_only_the_first_are_sought_and_it_says_so(plant):
    planter, world, said = plant(), World(), []
    world.end(12)
    watch(planter, world, 1)
    ids, world.jobs = list(world.jobs), {}
    watch(planter, world, 30)
    past = planter.past()
    answers = Lookup(past.clusters(None, minute(30)), said.append, past).why(ids)
    assert ([job.id for job in answers.by_cluster[0][1].jobs], answers.complete) == (ids[:10], False)
    assert "only for the first 10" in said[0]
