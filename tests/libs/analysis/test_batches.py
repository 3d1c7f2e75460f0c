"""Jobs that look alike are judged together, and must not take each other's verdicts."""

from typing import NamedTuple

import pytest
from msgspec.structs import replace

from schedwatch.analysis.placement.batches import judged, size_of
from schedwatch.model.observation import Job, Needs, Queue
from schedwatch.model.reasons import Reason
from tests.support.world import World, minute


@pytest.mark.parametrize(
    ("site", "one", "other", "causes"),
    [
        ({"queue": {"max_seconds": 60}}, {}, {"time_limit_seconds": 61}, ["not_started", "never_fits"]),
        (
            {"queue": {"max_seconds": 60}},
            {"time_limit_seconds": 60},
            {"time_limit_seconds": 61},
            ["not_started", "never_fits"],
        ),
        ({"queue": {"min_nodes": 2}}, {}, {"qos": "high"}, ["never_fits", "cannot_tell"]),
        (
            {"queue": {"min_nodes": 2}, "policy": {"exempt_qos": ("high",)}},
            {"qos": "low"},
            {"qos": "high"},
            ["never_fits", "cannot_tell"],
        ),
        ({}, {"cpu": 7, "ranks": 2}, {"cpu": 8, "ranks": 2}, ["cannot_tell", "full"]),
        (
            {},
            {"cpu": 1, "ranks": 1, "unread": ("exclusive",)},
            {"cpu": 8, "ranks": 1, "unread": ("exclusive",)},
            ["cannot_tell", "full"],
        ),
        (
            {},
            {"reason": "reservation"},
            {"reason": Reason("reservation", maintenance=True)},
            ["reserved", "maintenance"],
        ),
        ({}, {}, {"reason": "license"}, ["not_started", "license"]),
        ({}, {}, {"cpu": 0}, ["not_started", "cannot_tell"]),
        ({}, {"user_exclusive": True}, {"user_exclusive": True, "user": "bob"}, ["fragmented", "not_started"]),
    ],
)
def test_jobs_that_differ_in_one_thing(site, one, other, causes):
    world = World.of({"cpu": 8, "used": {"cpu": 1}}, **site)
    jobs = [world.ask(**{"cpu": 1, "priority": -place, **asked}) for place, asked in enumerate((one, other))]
    world.extras["policy"] = replace(world.extras["policy"], backfills=True)
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == causes


class Fits(NamedTuple):
    answers: bool


def test_a_thousand_sizes_are_judged_by_trying_a_few():
    jobs = [Job(id=str(cpu), state="pending", request={"gpu": 0, "memory": 5, "cpu": cpu}) for cpu in range(1, 1001)]
    tried = []

    def judge(size):
        tried.append(size[-1])
        return Fits(size[-1] <= 300)

    parts = judged(jobs, list(map(size_of, jobs)), judge)
    assert sorted(int(job.id) for found, part in parts for job in part if found.answers) == list(range(1, 301))
    assert len(set(tried)) == len(tried) <= 20


def test_more_kinds_of_job_than_are_kept_in_memory():
    world = World.of({"cpu": 1})
    jobs = [world.ask(cpu=1, excluded_nodes=f"n{index}") for index in range(1, 100)]
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == ["never_fits"] + ["not_started"] * 98


def test_only_its_owner_has_room_on_a_node_that_is_not_shared():
    world = World.of({"cpu": 8}, policy={"backfills": True})
    world.start("n1", user="bob", needs=Needs(user_exclusive=True))
    jobs = [world.ask(cpu=1, user=user) for user in ("ada", "bob", "eve")]
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == ["full", "not_started", "full"]


def test_a_size_between_two_that_fit_may_not():
    world = World.of({"cpu": 8}, policy={"backfills": True})
    jobs = [world.ask(cpu=cpu, ranks=2) for cpu in (6, 7, 8)]
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == ["not_started", "cannot_tell", "not_started"]


def test_only_the_jobs_that_the_scheduler_has_looked_at_are_known_to_have_no_room():
    world = World.of({"cpu": 8})
    world.start("n1", started_at=minute(-10))
    since = [{"waited": 10}, {"waited": 11}, {"waited": 11, "eligible_at": minute(-9)}]
    jobs = [world.ask(cpu=1, unread=("exclusive",), **each) for each in since]
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == ["cannot_tell", "fragmented", "cannot_tell"]


def test_verdicts_are_the_same_if_hardly_any_candidates_are_kept(monkeypatch):
    world = World(3)
    world.fill("n1")
    for name in ("a", "b"):
        world.queues[name] = Queue(name=name, nodes_of="batch", state="closed" if name == "b" else "open")
    for queue, cpu, nodes in (("batch", 48, 3), ("a", 4, 1), ("b", 4, 1), ("a", 17, 1)):
        world.ask(queue=queue, cpu=cpu, nodes=nodes)

    def causes():
        analysis = world.analysis()
        return [verdict.cause for _, verdict in sorted(analysis.causes(analysis.job_index.pending).items())]

    kept = causes()
    monkeypatch.setattr("schedwatch.analysis.placement.fitter._KEPT_NODES", 0)
    monkeypatch.setattr("schedwatch.analysis.placement.fitter._LEAST_KEPT", 1)
    assert causes() == kept == ["full", "backfill", "queue_closed", "never_fits"]


def test_reasons_that_name_the_same_nodes_may_differ_in_maintenance():
    world = World.of({"cpu": 8})
    jobs = [world.ask(cpu=1, reason=Reason("reservation", nodes="n1", maintenance=each)) for each in (False, True)]
    found = world.analysis().causes(jobs)
    assert [found[job.id].cause for job in jobs] == ["reserved", "maintenance"]
