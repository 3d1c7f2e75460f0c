from schedwatch.model.snapshot import Excess, Overcommit
from tests.support.timeline import Timeline, shown


def over(names, *worst):
    excesses = (Excess(node=name, resource="cpu", held=20, capacity=16, jobs="7, 8") for name in worst)
    return Overcommit(nodes=names, worst=tuple(excesses))


def test_a_node_is_told_after_a_minute_with_what_it_holds():
    cluster = Timeline("overcommit")
    assert cluster.reasons(0) + cluster.reasons(1, 1.9, overcommit=over("n1")) == ["absent", *["below_threshold"] * 2]
    (notice,) = cluster.poll(2, overcommit=over("n[1-2]", "n2", "n1"))
    assert shown(notice) == [
        "warning: n1 holds more than it has",
        "n1: 20 of 16 CPUs, held by 7, 8",
        "Since: 2026-09-11 06:01:00 UTC",
        "Next: schedwatch nodes n1",
    ]
    assert (notice.scope, notice.count, notice.nodes) == ("", 1, "n1")
    assert notice.evidence["worst"] == [{"node": "n1", "resource": "cpu", "held": 20, "capacity": 16, "jobs": "7, 8"}]


def test_each_further_node_is_news_and_those_without_figures_are_named():
    cluster = Timeline("overcommit")
    cluster.poll(0, 1, overcommit=over("n2"))
    assert cluster.reasons(2, overcommit=over("n2")) == ["unchanged"]
    assert shown(*cluster.poll(30, 31, overcommit=over("n[1-3]", "n2"))) == [
        "warning: 3 nodes hold more than they have",
        "New: another cause (n1); another cause (n3).",
        "n2: 20 of 16 CPUs, held by 7, 8",
        "Also: n[1,3]",
        "Since: 2026-09-11 06:00:00 UTC",
        "Next: schedwatch nodes n1",
    ]
    assert cluster.reasons(32, overcommit=over("n2")) == ["no_news"]


def test_only_a_node_that_is_seen_to_be_fine_resolves():
    cluster = Timeline("overcommit")
    cluster.poll(0, 1, overcommit=over("n1"))
    assert cluster.reasons(2, 20, overcommit=Overcommit(unjudged="n1")) == ["cannot_tell"] * 2
    assert cluster.reasons(21, 40, error="timeout") == ["cannot_tell"] * 2
    assert shown(*cluster.poll(41, 51))[0] == "warning: no node holds more than it has"
