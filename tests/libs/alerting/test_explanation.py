"""A stall that failed nodes explain is told in their notice, and names their incident."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from schedwatch.alerting import Silence, route, with_notice
from schedwatch.alerting.judgement import ClusterRecord, judge
from schedwatch.alerting.recovery import catch_up
from schedwatch.model.reasons import Reason
from schedwatch.model.route import Route
from schedwatch.model.severity import RANK
from tests.support.timeline import nodes, out, queue, snapshot, stall
from tests.support.world import World, brief, configure, minute


def stalled_by_n1(toml="", **drain):
    world = World(2, toml=toml)
    world.drain("n1", **drain)
    world.ask(cpu=4, required_nodes="n1", waited=90)
    return world


def test_a_new_stall_brings_its_nodes_forward_and_names_their_incident():
    world = stalled_by_n1()
    cause, effect = world.run()
    assert (cause.explained_by, cause.details[-3]) == ("", f"Because of this: {effect.summary}.")
    assert (effect.explained_by, effect.explained_by_scenario) == (cause.incident, "worker_health")


def test_an_open_stall_waits_for_its_nodes_so_that_a_blip_changes_nothing():
    world = World(2)
    world.fill()
    world.ask(cpu=4, waited=90)
    world.run()
    world.drain("n1", state="unresponsive")
    assert world.run() == []
    world.repair("n1")
    assert world.run(10) == []
    world.drain("n1", state="unresponsive")
    assert world.run() == []
    cause, effect = world.run()
    assert (effect.reason, effect.explained_by) == ("severity_rose", cause.incident)


@pytest.mark.parametrize("setting", ['after = "6m"', "enabled = false"])
def test_a_stall_is_told_by_itself_if_its_nodes_will_not_be_told_soon(setting):
    world = stalled_by_n1(f"[detect.worker_health]\n{setting}")
    assert [(notice.scenario, notice.explained_by) for notice in world.run(5)] == [("pend_stall", "")]


def test_a_later_stall_is_news_of_the_nodes_and_raises_known_ones_to_a_warning():
    world = World(2)
    world.now = -20_000
    world.drain("n1")
    world.now = 0
    assert brief(world.run(5)) == [("worker_health", "opened", "info")]
    world.ask(cpu=4, required_nodes="n1", waited=90)
    cause, effect = world.run(30)
    assert (cause.reason, cause.severity, effect.explained_by) == ("severity_rose", "warning", cause.incident)
    assert cause.evidence["news"] == ["it affects 1 job in batch"]


def test_a_stall_that_passes_with_its_cause_is_never_told_by_itself():
    world = stalled_by_n1()
    world.run(30)
    world.repair("n1")
    world.fill("n1")
    told = [notice for notice in world.run(60) if notice.scenario == "pend_stall"]
    assert [(notice.severity, bool(notice.explained_by)) for notice in told if notice.severity != "info"] in (
        [],
        [("warning", True)],
    )
    assert (told[-1].severity, told[-1].explained_by) == ("info", "")


def test_holds_that_outlast_their_node_are_told_by_themselves_after_ten_minutes():
    world = World(2)
    world.drain("n1", reason="Prolog error")
    world.submit(reason=Reason("system_hold", nodes="n1"))
    cause, _ = world.run(5)
    assert "Once that is mended: schedwatch why 1" in cause.details
    world.repair("n1")
    assert world.run(10) == []
    resolve, alone = world.run()
    assert (resolve.kind, alone.reason, alone.severity, alone.explained_by) == ("resolved", "news", "warning", "")
    assert world.run(60) == []


def test_a_stall_with_a_second_fault_is_not_explained():
    world = stalled_by_n1()
    world.ask(cpu=4, waited=90)
    assert {notice.explained_by for notice in world.run(5)} == {""}


def judged(record, at, *stalls, silenced=(), blamed="n1"):
    state = snapshot(at, nodes=nodes(out("n[1-2]")), queues=[queue(*stalls, blamed_nodes=blamed)])
    return judge(record, state, configure().rules_of("alpha").scenarios, frozenset(silenced)).notices


def test_what_silenced_nodes_explain_is_no_news_of_the_others():
    record = ClusterRecord()
    (cause,) = judged(record, 0) + judged(record, 1)
    (effect,) = judged(record, 30, stall("nodes_unhealthy"), silenced=["n1"])
    assert effect.explained_by == cause.incident


def test_a_rise_that_the_cause_does_not_explain_is_told_by_itself_at_once():
    record = ClusterRecord()
    for at in (0, 1):
        judged(record, at, stall("nodes_unhealthy"))
    (rise,) = judged(record, 2, stall("nodes_unhealthy"), stall("not_started", proven=True))
    assert (rise.severity, rise.explained_by) == ("critical", "")


def test_an_incident_that_is_rebuilt_from_its_notice_is_told_by_itself_once_its_cause_is_gone():
    record, rebuilt = ClusterRecord(), ClusterRecord()
    for notice in judged(record, 0, stall("nodes_unhealthy")) + judged(record, 1, stall("nodes_unhealthy")):
        catch_up(rebuilt, notice)
    told = [each for at in (2, 12) for each in judged(rebuilt, at, stall("no_nodes"), blamed="")]
    assert [each.explained_by for each in told if each.scenario == "pend_stall"] == [""]


def test_an_effect_is_news_of_its_cause_each_time_that_it_opens_or_doubles():
    record = ClusterRecord()

    def news(at, *stalls):
        return [each.evidence.get("news") for each in judged(record, at, *stalls) if each.scenario == "worker_health"]

    assert news(0, stall("nodes_unhealthy", 2)) + news(5, stall("nodes_unhealthy", 2)) == [None, None]
    assert news(10, stall("nodes_unhealthy", 3)) + news(20) + news(25, stall("nodes_unhealthy", 2)) == []
    assert news(30, stall("nodes_unhealthy", 4)) == [["it affects 4 jobs in batch"]]
    assert news(40) + news(50) == []
    assert news(90, stall("nodes_unhealthy", 4)) == [["it affects 4 jobs in batch"]]


@pytest.mark.parametrize(("users", "severity"), [(20, "critical"), (4, "warning")])
def test_another_burst_right_after_an_explained_one_is_told_by_itself_at_once(users, severity):
    world = World(100)
    world.drain("n1", state="down")
    for index in range(20):
        world.end(user=f"u{index}", failure="node_failure")
    assert world.run(2)[-1].explained_by
    for index in range(500):
        world.end(node=f"n{2 + index % 80}", user=f"u{index % users}", exit_code=5)
    (burst,) = [notice for notice in world.run() if notice.scenario == "exit_burst"]
    assert (burst.explained_by, "exit code 5" in burst.summary) == ("", True)
    assert RANK[burst.severity] >= RANK[severity]


def test_a_stall_blames_the_nodes_of_all_its_jobs_but_not_those_that_have_long_been_out():
    world = World(4)
    world.now = -20_000
    world.drain("n1")
    world.now = 0
    world.drain("n2", "n3")
    for node in ("n1", "n2", "n3"):
        world.ask(cpu=4, required_nodes=node, waited=90)
    assert world.state().queues[0].blamed_nodes == "n[2-3]"


@pytest.mark.parametrize(("reason", "evidence"), [("severity_rose", {}), ("news", {"news": ["n1 is flapping"]})])
def test_a_silenced_node_in_a_notice_does_not_hold_back_its_other_news(reason, evidence):
    (opening,) = judged(ClusterRecord(), 0, stall("nodes_unhealthy"))[:1]
    routes, silences = [Route("ops", "ops", "ops", "info", lambda _: True)], [silence_of("n3")]
    state = with_notice(None, opening)
    route(state, routes, silences)
    later = replace(opening, id="2", ordinal=2, kind="updated", nodes="n[1-3]", new_nodes="n3", evidence={})
    assert route(with_notice(state, replace(later, reason="news")), routes, silences) == []
    assert route(with_notice(state, replace(later, ordinal=3, reason=reason, evidence=evidence)), routes, silences)


def silence_of(nodes):
    return Silence(id="1", nodes=nodes, created_at=minute(0), ends_at=minute(60), comment="PDU")


STEPS = {
    "drain": lambda world, node: world.drain(node),
    "die": lambda world, node: world.drain(node, state="down"),
    "repair": lambda world, node: world.repair(node),
    "wait": lambda world, node: world.ask(cpu=4, required_nodes=node, waited=90),
    "hold": lambda world, node: world.submit(reason=Reason("system_hold", nodes=node)),
    "clear": lambda world, node: world.jobs.clear(),
}


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.sampled_from(["n1", "n2"]), st.integers(1, 12)), max_size=8))
def test_no_warning_stays_hidden_behind_a_cause_that_is_over_or_milder(steps):
    world = World(3)
    for step, node, minutes in steps:
        STEPS[step](world, node)
        world.run(minutes)
    world.run(30)
    last = {}
    for notice in world.notices:
        assert notice.explained_by in ("", *last)
        last[notice.incident] = notice
    for notice in last.values():
        if notice.kind != "resolved" and (cause := last.get(notice.explained_by)):
            assert cause.kind != "resolved"
            assert RANK[cause.severity] >= RANK[notice.severity]
