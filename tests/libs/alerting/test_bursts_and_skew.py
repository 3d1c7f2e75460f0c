import pytest

from tests.support.world import World, brief, minute, text

USERS = ("ada", "lin", "sam", "kim", "joe")


def burst(world):
    (notice,) = world.run()
    return notice.evidence["cause"], notice.evidence.get("culprit", ""), notice.severity


def test_failures_that_the_scheduler_has_purged_count_once():
    world = World()
    for _ in range(10):
        world.end()
        world.jobs = {key: job for key, job in world.jobs.items() if job.ended_at > minute(world.now - 5)}
        world.run(1, every=0.5)
    assert [(notice.at, notice.count) for notice in world.notices] == [(minute(9), 10)]


def test_a_requeued_job_fails_once_each_time():
    world = World(toml="[detect.exit_burst]\ncount = 3")
    for attempt in range(3):
        world.end(id="7", started_at=minute(attempt - 1))
        world.run(2)
    assert [notice.count for notice in world.notices] == [3]


def test_failures_must_be_a_fifth_of_what_ended():
    world = World()
    world.end(10)
    world.end(41, state="completed")
    assert world.run() == []


def test_a_burst_lasts_until_failures_fall_below_half():
    world = World()
    world.end(10)
    for _ in range(30):
        world.end()
        world.run(2)
    assert "resolved" not in [notice.kind for notice in world.notices]
    assert brief(world.run(15)) == [("exit_burst", "resolved", "info")]


def test_a_node_that_kills_many_users_jobs_is_named():
    world = World()
    for user in USERS[:3]:
        world.end(5, "n3", user=user)
        world.end(2, "n4", state="completed", user=user)
    world.end(1, "n5")
    assert burst(world) == ("node", "n3", "critical")


def test_wide_jobs_do_not_incriminate_the_bad_nodes_neighbours():
    world = World(20)
    for index in range(12):
        world.add(
            state="failed", user=USERS[index % 3], ended_at=minute(0), placement={"n1": {}, f"n{2 + index % 4}": {}}
        )
    assert burst(world) == ("node", "n1", "critical")


def test_jobs_lost_with_a_node_name_it():
    world = World(toml="[detect.worker_health]\nenabled = false")
    world.set("n2", state="down")
    world.end(10, "n2", failure="node_failure")
    assert burst(world) == ("node", "n2", "critical")


def test_one_user_on_many_nodes_is_named():
    world = World()
    for node in world.nodes:
        world.end(3, node, user="lin")
    world.end(1, "n1", user="ada")
    assert burst(world) == ("user", "lin", "info")


def test_one_user_on_one_node_cannot_be_told_apart_until_another_runs_there():
    for neighbour, expected in ((False, ("cannot_tell", "")), (True, ("user", "lin"))):
        world = World()
        world.end(12, "n1", user="lin")
        if neighbour:
            world.end(1, "n1", state="completed")
        assert burst(world) == (*expected, "info")


def test_an_array_is_named():
    world = World()
    for node in world.nodes:
        world.end(2, node, array="88")
    assert burst(world) == ("array", "88", "info")


@pytest.mark.parametrize(("code", "expected"), [(127, ("exit_code", "exit code 127")), (1, ("cluster", ""))])
def test_many_users_on_many_nodes(code, expected):
    world = World()
    for node in world.nodes:
        for user in USERS:
            world.end(1, node, user=user, exit_code=code)
    assert burst(world) == (*expected, "critical")


def test_one_users_failures_on_top_of_everyones_usual_few_are_that_users():
    world = World()
    for node, user in zip(world.nodes, USERS * 2, strict=False):
        world.end(4, node, user="max")
        world.end(2, node, user=user)
        world.end(12, node, state="completed", user=user)
    assert burst(world) == ("user", "max", "info")
    assert world.notices[0].summary == "48 jobs failed, mostly max's"


@pytest.mark.parametrize(
    ("others", "fields", "expected"),
    [
        (USERS, {"exit_code": 127}, ("exit_code", "exit code 127", "critical")),
        (USERS, {"failure": "node_failure"}, ("node", "n[1-8]", "critical")),
        (("lin", "lin"), {}, ("user", "max", "warning")),
    ],
)
def test_one_users_flood_does_not_hide_a_burst_among_the_others(others, fields, expected):
    world = World()
    for node in world.nodes:
        world.end(100, node, user="max")
        for user in others:
            world.end(1, node, user=user, **fields)
    assert burst(world) == expected
    assert "800 of the" in text(world.notices[0])
    assert "Also: " in text(world.notices[0])


def test_a_burst_ends_on_a_cluster_that_always_has_some_failures():
    world = World()
    world.end(40, user="max")
    for now in range(30):
        world.end(1, f"n{now % 8 + 1}", user=USERS[now % 5])
        world.end(19, "n2", state="completed")
        world.run()
    assert brief(world.notices) == [("exit_burst", "opened", "info"), ("exit_burst", "resolved", "info")]


def test_the_headline_gives_the_whole_burst_and_the_part_that_the_cause_is_of():
    world = World(toml='[detect]\ncooldown = "0s"')
    world.end(10)
    world.run(8)
    world.end(5)
    world.run(4)
    world.end(7)
    (notice,) = world.run()
    assert (notice.count, notice.summary) == (22, "22 jobs failed, 12 of them in the last 10 min, all ada's")


@pytest.mark.parametrize("minutes_between", [1, 3])
def test_the_resolve_gives_the_whole_burst(minutes_between):
    world = World()
    world.end(400)
    for _ in range(6):
        world.run(minutes_between)
        world.end(100)
    world.run(60)
    assert (world.notices[0].count, world.notices[-1].kind, world.notices[-1].count) == (400, "resolved", 1000)
    assert "peaked at 1,000 failed jobs" in text(world.notices[-1])


def lopsided():
    world = World(toml="[detect.pend_stall]\nenabled = false")
    world.fill("n1", "n2", "n3")
    return world


def test_skew_names_hot_and_cold_nodes():
    world = lopsided()
    world.submit(needs={"required_nodes": "n1"})
    (notice,) = world.run(45)
    assert (notice.scenario, notice.at, notice.evidence["measure"]) == ("util_skew", minute(30), "cpu")
    assert (notice.evidence["hot_nodes"], notice.evidence["cold_nodes"]) == ("n[1-3]", "n[4-8]")


def test_packing_is_no_skew_unless_work_waits_for_capacity():
    world = lopsided()
    world.submit(reason="held")
    world.submit({"cpu": 128}, needs={"nodes": 8})
    assert world.run(60) == []


def test_reserved_nodes_are_not_cold():
    world = lopsided()
    world.set(*list(world.nodes)[3:], reserved=True)
    world.submit()
    assert world.run(60) == []


def test_skew_by_measured_load():
    world = World()
    world.set(*world.nodes, load=14.0)
    world.set("n1", load=60.0)
    assert world.run(40) == []
    world.set("n8", load=0.1)
    (notice,) = world.run(40)
    assert (notice.summary, notice.evidence["hot_nodes"], notice.evidence["cold_nodes"]) == (
        "load in batch is lopsided",
        "n1",
        "n8",
    )
