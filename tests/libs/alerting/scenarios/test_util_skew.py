from schedwatch.model.snapshot import Skew
from tests.support.timeline import Timeline, nodes, queue, shown


def lopsided(measure="cpu", name="batch", hash="a"):
    skew = Skew(measure=measure, hot=3, cold=5, of=10, hot_nodes="n[1-3]", cold_nodes="n[4-8]", hash=hash)
    return queue(name=name, skew=skew)


def test_skewed_allocation_is_told_after_half_an_hour():
    cluster = Timeline("util_skew")
    assert cluster.reasons(0, 29.9, scope="batch", queues=[lopsided()]) == ["below_threshold"] * 2
    (notice,) = cluster.poll(30, queues=[lopsided(), queue(name="even")])
    assert shown(notice) == [
        "warning: cpu in batch is lopsided while work waits",
        "Hot (over 80% used), 3 of 10 nodes: n[1-3]",
        "Cold (under 11%), 5 of 10 nodes: n[4-8]",
        "Since: 2026-09-11 06:00:00 UTC",
        "Next: schedwatch nodes --buckets --queue batch",
    ]
    assert (notice.scope, notice.count, notice.evidence["of"]) == ("batch", 8, 10)
    assert cluster.reasons(31, scope="batch", queues=[lopsided()]) == ["unchanged"]
    assert cluster.reasons(32, scope="batch", queues=[lopsided(hash="b")]) == ["no_news"]


def test_load_and_allocation_are_two_causes_and_resources_are_not():
    cluster = Timeline("util_skew", 'after = "0s"')
    cluster.poll(0, queues=[lopsided("cpu")])
    assert cluster.poll(400, queues=[lopsided("gpu")]) == []
    assert shown(*cluster.poll(401, queues=[lopsided("load")]))[:4] == [
        "warning: load in batch is lopsided",
        "New: another cause (load).",
        "Hot (overloaded), 3 of 10 nodes: n[1-3]",
        "Cold (idle), 5 of 10 nodes: n[4-8]",
    ]
    other = Timeline("util_skew", 'after = "0s"')
    other.poll(0, queues=[lopsided("load")])
    assert other.poll(400, queues=[lopsided("cpu")])[0].details[0] == "New: another cause (allocation)."


def test_a_queue_may_have_its_own_threshold():
    cluster = Timeline("util_skew", 'queue.debug.after = "5m"')
    assert [notice.scope for notice in cluster.poll(0, 5, queues=[lopsided(), lopsided(name="debug")])] == ["debug"]


def test_nothing_resolves_while_the_nodes_cannot_be_seen():
    cluster = Timeline("util_skew")
    cluster.poll(0, 30, queues=[lopsided()])
    assert cluster.poll(31, 50, nodes=nodes(unknown="n[1-60]")) + cluster.poll(51, 70, error="timeout") == []
    assert shown(*cluster.poll(71, 81))[0] == "warning: batch is no longer lopsided"
