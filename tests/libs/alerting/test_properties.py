"""What holds over any history."""

import random
from collections import defaultdict

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from schedwatch.alerting.judgement import ClusterRecord, judge
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.model.observation import Queue
from tests.support.world import World

nodes = st.sampled_from([f"n{index}" for index in range(1, 9)])
reasons = st.sampled_from(["no_resource", "priority", "limit_global", "held", "unknown", None])
steps = st.one_of(
    st.tuples(st.just("state"), nodes, st.sampled_from(["up", "up", "drained", "draining", "down", "maintenance"])),
    st.tuples(st.just("submit"), st.sampled_from([1, 8, 16, 99]), reasons, st.sampled_from([0, 55, 300])),
    st.tuples(st.just("start"), nodes, st.sampled_from([2, 16])),
    st.tuples(st.just("fail"), nodes, st.sampled_from(["ada", "lin", "sam"]), st.integers(1, 15)),
    st.tuples(st.just("forget"), st.integers(1, 4)),
    st.tuples(st.just("queue"), st.sampled_from(["open", "closed"])),
    st.tuples(st.just("error"), st.sampled_from([None, None, "timeout"])),
)
histories = st.lists(st.tuples(steps, st.sampled_from([0, 1, 2, 6, 15])), min_size=3, max_size=25)


def take(world, step):
    match step:
        case "state", node, state:
            world.set(node, state=state)
        case "submit", cpu, reason, waited:
            world.submit({"cpu": cpu}, reason, waited)
        case "start", node, cpu:
            world.start(node, {"cpu": cpu})
        case "fail", node, user, count:
            world.end(count, node, user=user)
        case "forget", count:
            world.jobs = dict(list(world.jobs.items())[count:])
        case "queue", state:
            world.queues["batch"] = Queue(name="batch", state=state)
        case "error", error:
            world.error = error


def lived(history, toml=""):
    world = World(toml=toml)
    for step, minutes in history:
        take(world, step)
        world.run(minutes)
    return world


def snapshots(history):
    world = World()
    rules = world.pipeline.rules_of("alpha")
    for step, minutes in history:
        take(world, step)
        for _ in range(minutes):
            yield build_snapshot(world.pipeline.add_job_history(world.observation()), rules.snapshot)
            world.now += 1


@given(histories, st.sampled_from(["news", "any_change"]))
def test_an_unchanged_cluster_gives_only_what_is_due(history, notify_on):
    world = lived(history, f'[detect]\nnotify_on = "{notify_on}"')
    # Every threshold and cooldown runs out, and all held news is told.
    world.run(480, every=5)
    later = world.run(3000, every=60)
    # A queue that was found closed, and has no jobs, becomes known.
    later = [notice for notice in later if (notice.scenario, notice.reason) != ("scheduler_health", "severity_fell")]
    assert {notice.reason for notice in later} <= {"still_open", "severity_rose"}
    # The one timer that is longer: a wait that reaches a day.
    assert all(notice.scenario == "pend_stall" for notice in later if notice.reason == "severity_rose")


@given(histories)
def test_every_announced_incident_closes_once(history):
    world = lived(history)
    world.error, world.jobs = None, {}
    world.repair(*world.nodes)
    take(world, ("queue", "open"))
    world.run(480, every=5)
    stories = defaultdict(list)
    for notice in world.notices:
        stories[notice.incident].append(notice)
    for story in stories.values():
        assert [notice.ordinal for notice in story] == list(range(1, len(story) + 1))
        kinds = [notice.kind for notice in story]
        assert (kinds[0], kinds[-1], kinds.count("opened"), kinds.count("resolved")) == ("opened", "resolved", 1, 1)
    assert world.pipeline.records["alpha"].incidents == []


@given(histories)
def test_nothing_resolves_while_the_cluster_cannot_be_read(history):
    world = lived(history)
    world.error = "timeout"
    assert "resolved" not in {notice.kind for notice in world.run(600, every=10)}


@given(histories, st.integers())
def test_the_order_of_records_changes_no_snapshot(history, seed):
    world = lived([(step, 0) for step, _ in history])
    observation, settings = world.observation(), world.pipeline.rules_of("alpha").snapshot

    def shuffled(records):
        return dict(random.Random(seed).sample(list(records.items()), len(records)))

    mixed = replace(observation, nodes=shuffled(observation.nodes), jobs=shuffled(observation.jobs))
    assert msgspec.json.encode(build_snapshot(mixed, settings)) == msgspec.json.encode(
        build_snapshot(observation, settings)
    )


@given(histories, st.integers())
def test_repeats_late_snapshots_and_restarts_change_nothing(history, seed):
    rng, scenarios = random.Random(seed), World().pipeline.rules_of("alpha").scenarios
    record, seen, notices = ClusterRecord(), [], []
    for snapshot in snapshots(history):
        seen.append(snapshot)
        for delivered in (snapshot, rng.choice(seen)):
            record = msgspec.json.decode(msgspec.json.encode(record), type=ClusterRecord)
            notices += judge(record, delivered, scenarios).notices
    assert msgspec.json.encode(notices) == msgspec.json.encode(lived(history).notices)
