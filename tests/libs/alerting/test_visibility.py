"""What counts as evidence of health, and what follows when there is none."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from schedwatch.alerting.judgement import ClusterRecord, judge, judge_self
from schedwatch.alerting.recovery import catch_up
from schedwatch.alerting.scenarios.self_health import SelfReport
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.analysis.visibility import Evidence, assess_visibility
from schedwatch.bus import SNAPSHOTS
from schedwatch.model.snapshot import HiddenJobs
from schedwatch.state.polls import LastPoll, next_position
from tests.support.world import World, brief, minute, text


def outage(nodes=10, down=5):
    world = World(nodes)
    world.set(*list(world.nodes)[:down], state="down")
    assert brief(world.run(2)) == [("worker_health", "opened", "critical")]
    return world


def stall():
    world = World()
    job = world.submit(reason="license", waited=90)
    return world, job


@pytest.mark.parametrize(
    ("fields", "age", "expected"),
    [
        ({}, 1, ("whole", None)),
        ({"node_states": {"up": 5, "unknown": 5}}, 0, ("whole", None)),
        ({"node_states": {"up": 1, "unknown": 2, "powered_off": 90}}, 0, ("partial", "nodes_unknown")),
        ({"refused": 1}, 0, ("partial", "records_refused")),
        ({"refused": 1, "hidden_jobs": HiddenJobs(allocated_cpu=8, explained_cpu=0)}, 0, ("partial", "jobs_hidden")),
        ({"error": "timeout"}, 0, ("none", "unreadable")),
        ({}, 3, ("none", "stale")),
        ({}, -3, ("none", "stale")),
    ],
)
def test_how_far_a_cluster_is_seen(fields, age, expected):
    seen = assess_visibility(Evidence(at=minute(0), **fields), now=minute(age), fresh_for=timedelta(minutes=2))
    assert (seen.extent, seen.cause, seen.since) == (*expected, minute(0) if seen.cause else None)


def test_the_time_since_which_it_is_not_seen_is_that_of_the_first_bad_poll():
    world = World()
    world.run(5)
    world.error = "timeout"
    world.run(5)
    assert world.pipeline.records["alpha"].unseen_since == minute(5)


def test_nodes_that_are_all_unknown_are_no_data_and_no_recovery():
    world = outage()
    world.set(*world.nodes, state="unknown")
    (notice,) = world.run(600)
    assert (notice.scenario, notice.severity, notice.summary) == (
        "no_data",
        "critical",
        "the state of 10 of 10 nodes is unknown",
    )


def test_a_list_of_nodes_that_has_emptied_is_no_data_until_they_are_back():
    world = outage()
    nodes, world.nodes = world.nodes, {}
    (notice,) = world.run(600)
    assert (notice.scenario, "it lists 0 nodes, and it had 10" in text(notice)) == ("no_data", True)
    world.nodes = nodes
    assert brief(world.run(20)) == [("no_data", "resolved", "critical")]


def test_the_last_nodes_may_be_scaled_away():
    world = World(2)
    world.set("n1", "n2", state="maintenance")
    world.run(1)
    world.nodes = {}
    assert world.run(60) == []


def test_a_page_ends_when_all_that_is_left_is_in_maintenance():
    world = outage()
    world.repair(*world.nodes)
    world.set("n1", state="maintenance")
    (notice,) = world.run(3000)
    assert (notice.reason, notice.severity, notice.nodes) == ("severity_fell", "info", "n1")
    assert "Recovered: n[2-5]" in notice.details


def test_an_unreadable_job_hides_no_node():
    world = outage()
    world.repair(*world.nodes)
    world.extras = {"refused": 1, "refused_jobs": 1, "refusal": "job 7"}
    assert brief(world.run(60)) == [("no_data", "opened", "warning"), ("worker_health", "resolved", "critical")]


@pytest.mark.parametrize(("unreadable_before", "resolves"), [(1, True), (0, False)])
def test_an_unreadable_job_may_be_the_stalled_one_unless_it_was_unreadable_before(unreadable_before, resolves):
    world, job = stall()
    world.extras = {"refused": unreadable_before, "refused_jobs": unreadable_before}
    world.run(5)
    del world.jobs[job]
    world.extras = {"refused": 1, "refused_jobs": 1}
    assert (("pend_stall", "resolved", "info") in brief(world.run(60))) == resolves


def test_flaky_polls_keep_nothing_open():
    world = outage()
    world.error = "timeout"
    world.run(5)
    world.repair(*world.nodes)
    for poll in range(30):
        world.error = "timeout" if poll % 8 == 7 else None
        world.run()
    assert world.pipeline.records["alpha"].incidents == []


def test_flaky_polls_do_not_hold_up_a_fall_in_severity():
    world = outage(40)
    world.repair("n2", "n3", "n4", "n5")
    for poll in range(20):
        world.error = "timeout" if poll % 8 == 7 else None
        world.run()
    assert world.notices[-1].reason == "severity_fell"


@pytest.mark.parametrize("period", [3, 4, 10])
@pytest.mark.parametrize("scenario", ["worker_health", "no_data", "overcommit"])
def test_trouble_that_lets_up_now_and_then_is_told_once(scenario, period):
    world = World(toml='[detect]\nworker_health.after = "10m"\novercommit.after = "10m"\nno_data.polls = 10')
    for poll in range(300):
        wrong = poll % period > 0
        world.set("n1", state="down" if wrong and scenario == "worker_health" else "up")
        world.set("n2", allocated={"cpu": 17 if wrong and scenario == "overcommit" else 1})
        world.jobs = {}
        world.start("n2", world.nodes["n2"].allocated)
        world.error = "timeout" if wrong and scenario == "no_data" else None
        world.run()
    told = [notice for notice in world.notices if notice.evidence.get("news") != ["n1 is flapping"]]
    assert [(notice.scenario, notice.kind) for notice in told] == [(scenario, "opened")]


def test_no_cooldown_holds_what_is_critical_after_a_resolve():
    world = World()
    for error, minutes in (("timeout", 3), (None, 11), ("timeout", 3)):
        world.error = error
        world.run(minutes)
    assert [(notice.kind, notice.at) for notice in world.notices][-1] == ("opened", minute(16))


def test_sums_past_the_bound_of_one_amount_still_make_a_snapshot():
    world = World(0)
    for name in ("n1", "n2", "n3"):
        world.add_node(name, state="down", scratch=2**62)
    snapshot = build_snapshot(world.observation(), world.pipeline.rules_of("alpha").snapshot)
    assert SNAPSHOTS.decode(SNAPSHOTS.encode(snapshot)).state.resources["scratch"].total == 3 * 2**62


class Watcher:
    """Stamps and judges as ingest and detect do, on a clock that is off by `offset` minutes."""

    def __init__(self, world):
        self.world, self.offset, self._stamp, self._record = world, 0, None, ClusterRecord()

    def run(self, minutes):
        notices, rules = [], self.world.pipeline.rules_of("alpha")
        for _ in range(minutes):
            steps, at = next_position(self._stamp, minute(self.world.now + self.offset))
            self._stamp = LastPoll(at=at, clock_steps=steps, written_at=at, interval_seconds=60)
            snapshot = build_snapshot(replace(self.world.observation(), at=at, clock_steps=steps), rules.snapshot)
            self._record = msgspec.json.decode(msgspec.json.encode(self._record), type=ClusterRecord)
            notices += judge(self._record, snapshot, rules.scenarios).notices
            self.world.now += 1
        return notices


@pytest.mark.parametrize("jump", [120, -120, 10**6, -(10**6)])
def test_once_the_clock_is_right_again_so_is_everything(jump):
    world = World(100)
    watcher = Watcher(world)
    watcher.run(5)
    watcher.offset = jump
    world.drain("n1")
    (opening,) = watcher.run(2)
    watcher.offset = 0
    world.submit(reason="license")
    world.drain("n2")
    world.end(50)
    told = {(notice.scenario, notice.new_nodes): notice for notice in watcher.run(7)}
    assert (told["exit_burst", ""].at, ("worker_health", "n2") in told) == (minute(7), True)
    world.repair("n1", "n2")
    ends = {notice.scenario: notice for notice in watcher.run(20)}
    assert (sorted(ends), ends["worker_health"].kind) == (["exit_burst", "worker_health"], "resolved")
    assert ends["worker_health"].incident == opening.incident


def test_a_list_that_has_nearly_emptied_is_no_data_for_a_day():
    world = outage(20, 18)
    world.nodes = {name: world.nodes[name] for name in ("n19", "n20")}
    assert brief(world.run(1400, every=5)) == [("no_data", "opened", "critical")]
    assert {notice.scenario for notice in world.run(100) if notice.kind == "resolved"} == {"no_data", "worker_health"}


def test_a_node_that_is_up_once_and_then_unknown_has_not_recovered():
    world = outage()
    world.repair(*world.nodes)
    world.run(1)
    world.set("n1", "n2", "n3", state="unknown")
    assert world.run(600) == []


def test_one_failed_poll_is_no_page_beside_a_standing_warning():
    world = World()
    world.extras = {"refused": 1}
    for poll in range(60):
        world.error = "timeout" if poll % 20 == 19 else None
        world.run()
    assert brief(world.notices) == [("no_data", "opened", "warning")]


def test_a_record_that_became_unreadable_beside_a_stall_does_not_keep_it_open():
    world, job = stall()
    world.run(5)
    world.extras = {"refused": 1, "refused_jobs": 1}
    world.run(5)
    del world.jobs[job]
    assert brief(world.run(60)) == [("pend_stall", "resolved", "info")]


@pytest.mark.parametrize("state", ["down", "unknown"])
def test_an_incident_that_is_taken_back_knows_its_nodes(state):
    world = outage(10, 4)
    catch_up(record := ClusterRecord(), world.notices[0])
    world.pipeline.records["alpha"] = record
    world.set("n1", "n2", "n3", "n4", state=state)
    assert world.run(60) == []


def test_our_own_downtime_does_not_count_toward_a_missing_service():
    record, scenarios = ClusterRecord(), World().pipeline.rules_of("alpha").scenarios
    report = SelfReport(missing_services=["ingest"])
    times = [minute(0), *(minute(60) + timedelta(seconds=5 * step) for step in range(6))]
    assert [len(judge_self(record, report, scenarios, at).notices) for at in times] == [0, 0, 0, 0, 0, 1, 0]
