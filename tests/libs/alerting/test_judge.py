"""What holds for every scenario: the order of snapshots, records that cannot be read, and settings that change."""

import pytest

from schedwatch.alerting.judgement import ClusterRecord, Decision, judge, retire
from schedwatch.model.snapshot import HiddenJobs
from tests.support.timeline import Timeline, nodes, out, queue, snapshot, stall
from tests.support.world import minute

N1_OUT = nodes(out("n1"))


def stalled(tasks=1):
    return [queue(stall(tasks=tasks))] if tasks else []


def test_an_incidents_id_is_the_same_in_every_release():
    (notice,) = Timeline("worker_health").poll(0, 1, nodes=N1_OUT)
    assert (notice.incident, notice.id[:-10]) == ("d62aec4f82d3ecf0", "d62aec4f82d3ecf0-1-")


@pytest.mark.parametrize(
    ("at", "clock_steps", "judged"), [(5, 1, False), (4, 1, False), (9, 0, False), (6, 1, True), (4, 2, True)]
)
def test_a_snapshot_is_judged_only_if_it_is_newer_or_the_clock_was_set_back(at, clock_steps, judged):
    cluster = Timeline("pend_stall")
    cluster.poll(5, clock_steps=1)
    assert bool(cluster.poll(at, clock_steps=clock_steps, queues=stalled())) == judged


def test_every_scenario_gives_a_decision_for_each_of_its_scopes():
    cluster = Timeline("pend_stall")
    cluster.poll(0, queues=[queue(stall(), name=name) for name in "ba"])
    assert judge(cluster.record, snapshot(1, queues=[queue(stall(), name="b")]), cluster.settings).decisions == [
        Decision("no_data", "", "absent"),
        Decision("worker_health", "", "absent"),
        Decision("pend_stall", "a", "clearing", minute(11)),
        Decision("pend_stall", "b", "unchanged"),
        *(Decision(name, "", "absent") for name in ("exit_burst", "overcommit", "util_skew", "scheduler_health")),
    ]
    assert {each.reason for each in judge(cluster.record, snapshot(2, "timeout"), cluster.settings).decisions[1:]} == {
        "cannot_tell"
    }


def test_a_clock_that_is_set_back_holds_up_no_timer():
    cluster = Timeline("worker_health")
    cluster.poll(100, nodes=N1_OUT, refused=1)
    cluster.poll(0, clock_steps=1, error="timeout")
    assert (cluster.record.seen_at, cluster.record.unseen_since) == (minute(0), minute(0))
    assert [notice.at for notice in cluster.poll(1, clock_steps=1, nodes=N1_OUT)] == [minute(1)]


@pytest.mark.parametrize(
    ("polls", "reason"),
    [
        ([(1, 0), (0, 1)], "cannot_tell"),
        ([(1, 0), (0, 1), (0, 1)], "cannot_tell"),
        ([(1, 0), (0, 1), (0, 0)], "clearing"),
        ([(1, 0), (0, 0), (0, 1)], "clearing"),
        ([(1, 1), (0, 1)], "clearing"),
        ([(1, 1), (0, 2)], "cannot_tell"),
        ([(1, 1), (1, 2), (0, 2)], "clearing"),
        ([(2, 0), (1, 1), (0, 1)], "cannot_tell"),
        ([(3, 1), (2, 2), (2, 2), (0, 2)], "cannot_tell"),
        ([(2, 2), (2, 1), (0, 1)], "clearing"),
        ([(1, 1), (1, 0), (0, 1)], "cannot_tell"),
        ([(1, 1), None, (0, 1)], "clearing"),
        ([(1, 0), None, (0, 1)], "cannot_tell"),
    ],
)
def test_a_record_may_hide_a_stall_only_if_it_became_unreadable_as_the_stall_shrank(polls, reason):
    """Each poll gives the stalled jobs and the unreadable records, or has failed."""
    cluster = Timeline("pend_stall")
    for at, poll in enumerate(polls):
        cluster.poll(at, **({"queues": stalled(poll[0]), "refused": poll[1]} if poll else {"error": "timeout"}))
    assert cluster.decisions["batch"].reason == reason


@pytest.mark.parametrize("obstacle", [{"refused": 1}, {"hidden_jobs": HiddenJobs(allocated_cpu=64, explained_cpu=0)}])
def test_finding_no_stall_proves_nothing_while_jobs_are_missing(obstacle):
    reasons = [Timeline(scenario).reasons(0, **obstacle) for scenario in ("pend_stall", "worker_health")]
    assert reasons == [["cannot_tell"], ["absent"]]


def test_a_scenario_that_is_enabled_again_starts_afresh():
    cluster = Timeline("worker_health", "enabled = false")
    assert (cluster.reasons(0, 5, nodes=N1_OUT), cluster.check(nodes=N1_OUT)) == (["unwatched"] * 2, [])
    cluster.configure("")
    assert cluster.reasons(6, 7, nodes=N1_OUT) == ["below_threshold", "threshold_met"]


def test_a_scenario_may_be_enabled_for_one_queue_alone():
    cluster = Timeline("pend_stall", "enabled = false\nqueue.batch.enabled = true")
    queues = [queue(stall(minutes=5000), name=name) for name in ("batch", "other")]
    assert [found.scope for found in cluster.check(queues=queues)] == ["batch"]
    cluster.poll(0, queues=[queue(behind_maintenance=True)])
    assert [(notice.scope, notice.severity) for notice in cluster.poll(1, queues=queues)] == [("batch", "info")]


def test_nothing_is_kept_of_an_incident_once_its_cooldown_is_over():
    cluster = Timeline("pend_stall")
    cluster.poll(0, queues=stalled())
    cluster.poll(1, 11, 29.9)
    assert list(cluster.record.lifecycles["pend_stall"]) == ["batch"]
    cluster.poll(30)
    assert cluster.record.lifecycles["pend_stall"] == {}


def test_a_removed_cluster_is_no_all_clear_and_starts_afresh_if_it_returns():
    cluster = Timeline("worker_health")
    cluster.poll(0, 1, clock_steps=3, nodes=N1_OUT, refused=1)
    (notice,) = retire(cluster.record, "alpha", minute(60)).notices
    assert (notice.cluster, notice.at, notice.summary) == (
        "alpha",
        minute(60),
        "worker_health is no longer watched; this is not an all-clear",
    )
    assert cluster.record == ClusterRecord(at=minute(60), refused=1, lifecycles=cluster.record.lifecycles, retired=True)
    assert cluster.reasons(61, 62, nodes=N1_OUT) == ["below_threshold", "threshold_met"]
    assert cluster.record.retired is False
