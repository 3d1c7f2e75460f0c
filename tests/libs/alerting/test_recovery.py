"""A record that is older than the notices which have gone out."""

import copy

from msgspec.structs import replace

from schedwatch.alerting.judgement import ClusterRecord
from schedwatch.alerting.recovery import catch_up
from schedwatch.alerting.wording import restate
from tests.support.timeline import Timeline, nodes, out, queue, stall
from tests.support.world import minute


def stalled(tasks=1, cause="full"):
    return [queue(stall(cause, tasks))]


def backed_up(tasks=1):
    cluster = Timeline("pend_stall")
    (opening,) = cluster.poll(0, queues=stalled(tasks))
    return cluster, opening, copy.deepcopy(cluster.record)


def test_a_lost_incident_is_taken_over_as_it_was_told():
    cluster = Timeline("worker_health")
    cluster.poll(0, 1, nodes=nodes(out("n1")))
    (update,) = cluster.poll(9, 10, nodes=nodes(out("n[1-2]")))
    cluster.record = record = ClusterRecord(retired=True)
    assert (catch_up(record, update), record.retired) == (update, False)
    again = restate("alpha", *record.incidents)
    assert again == replace(update, id=again.id, details=again.details, new_nodes="")
    assert set(again.details) >= set(update.details)
    assert cluster.poll(11, nodes=nodes(out("n[1-2]"))) == []
    (resolve,) = cluster.poll(12, 22)
    assert (resolve.incident, resolve.ordinal, resolve.details[-1]) == (update.incident, 3, "Recovered: n[1-2]")


def test_the_nodes_of_a_lost_incident_have_to_be_seen_up():
    cluster = Timeline("worker_health")
    (opening,) = cluster.poll(0, 1, nodes=nodes(out("n1")))
    cluster.record = ClusterRecord()
    catch_up(cluster.record, opening)
    cluster.poll(2, nodes=nodes(unknown="n1"))
    assert (cluster.situation().summary, cluster.situation().since) == ("n1 is not reported since failing", minute(2))


def test_news_and_the_cooldown_are_measured_from_the_notice_that_was_taken_over():
    cluster, opening, _ = backed_up(10)
    cluster.record = ClusterRecord()
    catch_up(cluster.record, opening)
    assert cluster.reasons(1, scope="batch", queues=stalled(19, "cannot_tell")) == ["unchanged"]
    assert cluster.reasons(29, 30, scope="batch", queues=stalled(20, "cannot_tell")) == ["cooling_down", "news"]


def test_a_backup_keeps_the_peak_and_the_causes_that_it_knew():
    cluster, _, backup = backed_up(10)
    (update,) = cluster.poll(30, queues=stalled(1, "quota"))
    cluster.record = backup
    catch_up(backup, update)
    assert cluster.poll(99, queues=stalled()) == []
    assert [(notice.ordinal, notice.count) for notice in cluster.poll(100, 110)] == [(3, 10)]


def test_a_notice_from_after_the_record_holds_up_no_news():
    cluster, _, backup = backed_up()
    (update,) = cluster.poll(600, queues=stalled(2))
    cluster.record = backup
    catch_up(backup, update)
    assert cluster.reasons(29, 30, scope="batch", queues=stalled(4)) == ["cooling_down", "news"]


def test_a_notice_that_the_record_knows_changes_nothing():
    cluster, opening, backup = backed_up()
    assert (catch_up(backup, opening), backup) == (opening, cluster.record)


def test_a_resolve_ends_its_own_incident_and_no_other():
    cluster, _, backup = backed_up()
    (resolve,) = cluster.poll(1, 11)
    for record in (backup, ClusterRecord()):
        assert (catch_up(record, resolve), record.incidents) == (resolve, [])
    for at, state in ((12, "held by cooldown"), (30, "open")):
        cluster.poll(at, queues=stalled())
        assert catch_up(cluster.record, resolve) == resolve
        assert [incident.state for incident in cluster.record.incidents] == [state]


def test_an_open_incident_whose_place_another_has_taken_is_closed_with_no_all_clear():
    _, opening, _ = backed_up()
    cluster = Timeline("pend_stall")
    cluster.poll(5, queues=stalled())
    closing = catch_up(cluster.record, opening)
    assert (closing.incident, closing.kind, closing.reason) == (opening.incident, "resolved", "no_longer_watched")
    assert [incident.opened_at for incident in cluster.record.incidents] == [minute(5)]
