"""Timelines, on simulated time."""

import msgspec

from schedwatch.alerting.judgement import ClusterRecord, retire
from tests.support.world import World, brief, configure, minute, text


def stalled_world(toml=""):
    world = World(toml=toml)
    world.fill()
    world.submit(waited=90)
    assert brief(world.run()) == [("pend_stall", "opened", "info")]
    return world


def drained_world(nodes=100, toml=""):
    world = World(nodes, toml=toml)
    world.drain("n1")
    assert brief(world.run(2)) == [("worker_health", "opened", "warning")]
    return world


def test_one_fault_is_one_opening_and_one_resolve():
    world = drained_world()
    assert world.run(600) == []
    assert world.decision("worker_health").reason == "unchanged"
    world.repair("n1")
    (resolve,) = world.run(600)
    opening = world.notices[0]
    assert (opening.at, resolve.at, resolve.kind) == (minute(1), minute(612), "resolved")
    assert (resolve.incident, resolve.ordinal) == (opening.incident, 2)


def test_a_blip_is_nothing():
    world = World()
    for _ in range(5):
        world.set("n1", state="unresponsive")
        world.run(0.5, every=0.5)
        world.repair("n1")
        world.run(60, every=0.5)
    assert world.notices == []


def test_each_node_has_its_own_threshold():
    world = drained_world()
    world.run(30)
    world.drain("n2")
    assert world.run(1) == []
    (notice,) = world.run(1)
    assert (notice.kind, notice.new_nodes, notice.nodes) == ("updated", "n2", "n[1-2]")


def test_flapping_is_one_incident():
    world = drained_world()
    for _ in range(10):
        world.repair("n1")
        world.run(9)
        world.drain("n1")
        world.run(2)
    assert [(notice.kind, notice.summary.partition(";")[0]) for notice in world.notices] == [
        ("opened", 'n1 is drained: "bad DIMM"'),
        ("updated", "n1 is flapping"),
    ]


def test_draining_to_drained_is_no_news():
    world = World(100)
    world.drain("n1", state="draining")
    world.run(30)
    world.drain("n1")
    assert world.run(30) == []
    assert world.decision("worker_health").reason == "no_news"


def test_a_failed_poll_resolves_nothing():
    world = drained_world()
    world.error = "slurmctld is down"
    (notice,) = world.run(120)
    assert (notice.scenario, notice.severity, notice.at) == ("no_data", "critical", minute(4))
    world.error = None
    assert brief(world.run(20)) == [("no_data", "resolved", "critical")]


def test_a_failed_poll_pauses_the_wait_for_a_resolve():
    world = drained_world()
    world.repair("n1")
    world.run(9)
    world.error = "timeout"
    world.run(2)
    world.error = None
    assert [notice.at for notice in world.run(30)] == [minute(14)]


def test_one_failed_poll_in_ten_gives_no_notice():
    world = World()
    for poll in range(200):
        world.error = "timeout" if poll % 10 == 0 else None
        assert world.run() == []


def test_hidden_jobs_are_said_to_be_hidden_while_nodes_are_judged():
    world = stalled_world()
    world.jobs.clear()
    world.set(*world.nodes, allocated={"cpu": 16})
    world.start("n1", {"cpu": 2})
    world.drain("n8")
    health, blind = world.run(120)
    assert (health.scenario, blind.scenario) == ("worker_health", "no_data")
    assert "jobs are hidden" in blind.summary


def test_a_record_that_cannot_be_read_is_told_and_clears_nothing():
    world = drained_world()
    del world.nodes["n1"]
    world.extras = {"refused": 1, "refusal": "node record 1: `cpus` has no value"}
    (notice,) = world.run(60)
    assert (notice.scenario, notice.severity, "`cpus`" in text(notice)) == ("no_data", "warning", True)


def test_churn_in_a_busy_queue_is_no_news_but_doubling_is():
    world = stalled_world()
    for _ in range(100):
        del world.jobs[max(world.jobs, key=int)]
        world.submit(waited=90)
        assert world.run() == []
    world.submit(waited=90)
    (notice,) = world.run()
    assert (notice.kind, notice.count, notice.details[0]) == ("updated", 2, "New: it has doubled, from 1.")


def test_any_change_announces_each_changed_hash_after_the_cooldown():
    world = stalled_world('[detect.pend_stall]\nnotify_on = "any_change"')
    del world.jobs[max(world.jobs, key=int)]
    world.submit(waited=90)
    assert [(notice.at, notice.reason) for notice in world.run(200)] == [(minute(30), "changed")]


def test_a_new_cause_is_news_once():
    world = stalled_world()
    world.submit(waited=90)
    world.submit(waited=90)
    world.run(60)
    for expected in (1, 0):
        job = world.submit(reason="limit_global", waited=90)
        assert len(world.run(60)) == expected
        del world.jobs[job]
        world.run(60)


def test_the_cooldown_delays_news_that_has_cleared_and_never_drops_it():
    world = drained_world()
    world.drain("n2")
    assert world.run(2) == []
    assert (world.decision("worker_health").reason, world.decision("worker_health").until) == (
        "cooling_down",
        minute(6),
    )
    world.repair("n2")
    (notice,) = world.run(30)
    assert (notice.at, notice.details[:2]) == (minute(6), ("New: n2 failed.", "Recovered: n2"))


def test_a_resolve_carries_news_that_was_still_held():
    world = drained_world(toml='[detect]\ncooldown = "1h"')
    world.drain("n2")
    world.run(2)
    world.repair("n1", "n2")
    (notice,) = world.run(120)
    assert (notice.kind, notice.count, notice.new_nodes) == ("resolved", 2, "n2")


def test_the_cooldown_outlives_a_resolve():
    world = stalled_world()
    del world.jobs[max(world.jobs, key=int)]
    assert brief(world.run(12)) == [("pend_stall", "resolved", "info")]
    job = world.submit(waited=90)
    assert world.run(2) == []
    del world.jobs[job]
    opening, resolve = world.run(60)
    assert (opening.kind, opening.at, resolve.kind) == ("opened", minute(30), "resolved")
    assert "It has cleared since" in text(opening)
    assert opening.incident != world.notices[0].incident


def test_something_worse_does_not_wait_for_the_last_incidents_cooldown():
    world = stalled_world()
    world.jobs.clear()
    world.run(12)
    world.submit(waited=90, reason="queue_closed", queue="batch")
    world.queues.clear()
    assert brief(world.run()) == [("pend_stall", "opened", "warning")]


def test_a_rise_is_told_at_once_and_a_fall_once_it_has_lasted():
    world = drained_world(20)
    world.drain("n2", "n3")
    (rise,) = world.run(2)
    assert (rise.at, rise.severity, rise.reason) == (minute(3), "critical", "severity_rose")
    world.repair("n2", "n3")
    (fall,) = world.run(60)
    assert (fall.at, fall.severity, fall.kind) == (minute(14), "warning", "updated")
    assert "Recovered: n[2-3]" in fall.details


def test_five_nodes_at_once_are_critical_but_five_found_out_at_the_start_are_not():
    for looks_before, severity in ((0, "warning"), (1, "critical")):
        world = World(500)
        world.run(looks_before)
        world.set("n1", "n2", "n3", "n4", "n5", state="unresponsive")
        assert brief(world.run(2)) == [("worker_health", "opened", severity)]


def test_a_queue_left_with_no_node_is_critical():
    world = World(100)
    world.add_node("big1", ("bigmem",), cpu=4)
    world.drain("big1")
    (notice,) = world.run(2)
    assert (notice.severity, "no node is left in bigmem" in text(notice)) == ("critical", True)


def test_a_repaired_node_that_fails_again_is_told_again():
    world = drained_world()
    world.drain("n2")
    world.run(30)
    world.repair("n2")
    assert world.run(30) == []
    world.drain("n2")
    (notice,) = world.run(30)
    assert notice.details[0] == "New: n2 failed; n2 has failed 2 times in 7 d."


def test_entering_maintenance_is_no_recovery():
    world = drained_world()
    world.set("n1", state="maintenance")
    (notice,) = world.run(600)
    assert (notice.kind, notice.severity, notice.summary) == ("updated", "info", "n1 is in maintenance after failing")
    world.repair("n1")
    assert brief(world.run(11)) == [("worker_health", "resolved", "info")]


def test_nodes_drained_for_months_are_one_info():
    world = World(100)
    world.set(*list(world.nodes)[:30], state="drained", reason="retired", reason_at=minute(-200_000))
    assert brief(world.run(10_000, every=20)) == [("worker_health", "opened", "info")]


def test_a_warning_is_recalled_daily():
    world = drained_world()
    assert [(notice.kind, notice.at) for notice in world.run(3000)] == [
        ("reminder", minute(1441)),
        ("reminder", minute(2881)),
    ]


def test_a_full_queue_becomes_a_warning_after_a_day():
    world = stalled_world()
    assert [(notice.severity, notice.at) for notice in world.run(1400)] == [("warning", minute(1350))]


def test_a_disabled_scenario_closes_as_no_longer_watched():
    world = drained_world()
    world.pipeline.rules_of = configure("[detect.worker_health]\nenabled = false").rules_of
    (notice,) = world.run(60)
    assert (notice.kind, notice.reason) == ("resolved", "no_longer_watched")
    assert "not an all-clear" in notice.summary


def test_a_removed_cluster_closes_once():
    record = drained_world().pipeline.records["alpha"]
    assert [notice.reason for notice in retire(record, "alpha", minute(5)).notices] == ["no_longer_watched"]
    assert retire(record, "alpha", minute(6)).notices == []


def test_an_incident_goes_through_its_states_and_a_record_stored_without_them_gives_the_same():
    world = stalled_world()

    def states(minutes=1):
        world.run(minutes)
        record = world.pipeline.records["alpha"]
        stored = msgspec.to_builtins(record)
        for lifecycle in stored["tracks"]["pend_stall"].values():
            (lifecycle["incident"] or {}).pop("state", None)
        found = [incident.state for incident in record.incidents]
        assert [incident.state for incident in msgspec.convert(stored, ClusterRecord).incidents] == found
        return found

    assert states() == ["open"]
    world.error = "timeout"
    assert states() == ["cannot tell"]
    world.error, world.jobs = None, {}
    assert states(10) == ["clearing"]
    assert states() == []
    job = world.submit(reason="license", waited=90)
    assert states() == ["held by cooldown"]
    del world.jobs[job]
    assert states(10) == ["held by cooldown"]
    world.submit(reason="license", waited=90)
    assert states(6) == ["open"]
