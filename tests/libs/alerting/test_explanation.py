"""A stall that failed nodes explain is told in their notice, and names their incident."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.alerting.judgement import ClusterRecord, judge
from schedwatch.alerting.recovery import catch_up
from schedwatch.model.reasons import Reason
from schedwatch.model.severity import RANK
from tests.support.timeline import nodes, out, queue, snapshot, stall
from tests.support.world import World, brief, configure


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
