import pytest

from schedwatch.model.snapshot import Loss
from tests.support.timeline import Timeline, nodes, out, queue, shown, stall
from tests.support.world import minute

AT_ONCE, WEEK = 'after = "0s"\ncooldown = "0s"', 7 * 1440


def check(*unhealthy, queues=(), **fields):
    (found,) = Timeline("worker_health").check(nodes=nodes(*unhealthy, **fields), queues=queues)
    return found


def with_n1_out(**fields):
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.poll(0, nodes=nodes(out("n1")), **fields)
    return cluster


def test_a_node_is_told_after_a_minute_with_its_reason_and_what_it_costs():
    cluster = Timeline("worker_health")
    drained = nodes(
        out("n1", reason="bad DIMM", by="root"), losses=[Loss(nodes="n1", queues=("batch",), each={"cpu": 16})]
    )
    queues = [queue(stall("nodes_unhealthy", 3), stall("full"), blamed_nodes="n1", would_start=2), queue(name="other")]
    assert cluster.reasons(0) + cluster.reasons(1, 1.9, nodes=drained) == ["absent", *["below_threshold"] * 2]
    (notice,) = cluster.poll(2, nodes=drained, queues=queues)
    assert shown(notice) == [
        'warning: n1 is drained: "bad DIMM"; 2 jobs could start there',
        'Drained: n1 "bad DIMM", set by root',
        "Cost: batch loses 16 CPUs",
        "Its return would start 2 of the 3 stalled jobs in batch.",
        "Because of this: 4 jobs in batch have waited up to 1 h 30 min; 3 of them waiting for n1.",
        "Since: 2026-09-11 06:01:00 UTC",
        "Next: schedwatch nodes",
    ]
    assert (notice.scope, notice.count, notice.nodes, notice.new_nodes) == ("", 1, "n1", "n1")
    assert notice.evidence == {
        "groups": [{"nodes": "n1", "state": "drained", "reason": "bad DIMM", "by": "root"}],
        "queues": {"batch": {"cpu": 16}},
        "recent_failures": {},
        "peak": 1,
    }


def test_it_dates_from_the_first_node_that_is_not_long_known():
    retired = out("n[1-2]", reason="retired", known=True, since=minute(-99_999))
    assert shown(check(retired))[:2] == [
        "info: 2 of 100 nodes are drained, and long known to be",
        'Known, drained: n[1-2] "retired"',
    ]
    mixed = check(retired, out("n3", "down", since=minute(-5)), out("n4", "down"), powered_off=20)
    assert (mixed.summary, mixed.details[1]) == ("4 of 80 nodes are unhealthy: n[1-4]", "Down: n3 (no reason given)")
    assert (check(retired).since, mixed.since) == (minute(-99_999), minute(-5))


def test_long_lists_are_cut():
    groups = [out(f"n{index}", reason=str(index)) for index in range(1, 14)]
    losses = [Loss(nodes="n1", queues=(f"q{index:02}",), each={"cpu": 1}) for index in range(21)]
    found, four = check(*groups, losses=losses, total=500), "; ".join(f"q0{index} loses 1 CPU" for index in range(4))
    assert found.details[5:-1] == ('Drained: n6 "6"', "Also: n[7-13]", f"Cost: {four}; and 17 more queues")
    assert (len(found.evidence["groups"]), len(found.evidence["queues"])) == (12, 20)
    costs = [check(out("n1"), losses=losses[:count]).details[1] for count in (4, 5)]
    assert costs == [f"Cost: {four}", f"Cost: {four}; and 1 more queues"]
    scattered = check(out("n[101-399/2]"), total=9000).evidence["groups"][0]["nodes"]
    assert scattered.endswith(",245,247,…] (150 in all)")


@pytest.mark.parametrize(
    ("names", "total", "powered_off", "alarm"),
    [
        ("n[1-2]", 4, 0, None),
        ("n[1-3]", 4, 0, "3 of the 4"),
        ("n[1-9]", 100, 0, None),
        ("n[1-10]", 100, 0, "10 of the 100"),
        ("n[1-10]", 101, 0, None),
        ("n[1-5]", 100, 50, "5 of the 50"),
    ],
)
def test_a_tenth_of_the_powered_nodes_and_at_least_three_are_critical(names, total, powered_off, alarm):
    found = check(out(names), total=total, powered_off=powered_off)
    expected = ("critical", (f"Critical: {alarm} powered nodes have failed.",)) if alarm else ("warning", ())
    assert (found.severity, found.details[1:-1]) == expected


@pytest.mark.parametrize(
    ("names", "minutes_ago", "critical"), [("n[1-5]", 10.9, True), ("n[1-5]", 11, False), ("n[1-4]", 1, False)]
)
def test_five_failures_within_ten_minutes_and_the_threshold_are_critical(names, minutes_ago, critical):
    found = check(out(names, since=minute(-minutes_ago)))
    assert ("Critical: 5 nodes failed within 10 min." in found.details, found.severity == "critical") == (critical,) * 2


@pytest.mark.parametrize(("gap", "severity"), [(10, "critical"), (10.1, "warning")])
def test_after_a_gap_in_the_polls_failures_are_not_taken_to_be_sudden(gap, severity):
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.poll(0)
    assert cluster.poll(gap, nodes=nodes(out("n[1-5]")))[0].severity == severity


def test_every_ground_for_a_page_is_given():
    found = check(out("n[1-3]"), total=10, queues=[queue(stranded_by="n[1-2]")])
    assert found.details[-2] == "Critical: 3 of the 10 powered nodes have failed; no node is left in batch."


def test_a_queue_is_without_nodes_only_once_each_has_met_its_threshold_and_unless_that_is_long_known():
    cluster, queues = Timeline("worker_health"), [queue(stranded_by="n[1-2]")]
    cluster.poll(0, 1, nodes=nodes(out("n1")))
    assert cluster.reasons(2, 3, nodes=nodes(out("n[1-2]")), queues=queues) == ["unchanged", "severity_rose"]
    assert check(out("n[1-2]", known=True), out("n3"), queues=queues).severity == "warning"


@pytest.mark.parametrize(
    ("state", "severity", "words"),
    [
        ({"nodes": nodes(maintenance="n1")}, "info", "in maintenance after failing"),
        ({"nodes": nodes(unknown="n1")}, "warning", "not reported since failing"),
        ({"refused": 1}, "warning", "not reported since failing"),
    ],
)
def test_a_failed_node_stays_out_until_it_is_seen_up(state, severity, words):
    cluster = with_n1_out()
    cluster.poll(1, 2, 60, **state)
    assert shown(cluster.situation())[:2] == [f"{severity}: n1 is {words}", f"{words.capitalize()}: n1"]
    assert cluster.poll(61, 71)[-1].summary == "no node is unhealthy any more"


def test_a_node_that_was_seen_up_may_enter_maintenance():
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.poll(0, nodes=nodes(out("n[1-2]")))
    cluster.poll(1, nodes=nodes(out("n1")))
    cluster.poll(2, nodes=nodes(out("n1"), maintenance="n2"), refused=1)
    assert cluster.situation().nodes == "n1"


def test_a_node_that_was_up_and_failed_again_has_to_be_seen_up_again():
    cluster = with_n1_out()
    cluster.poll(1)
    cluster.poll(2, nodes=nodes(out("n1")))
    cluster.poll(3, nodes=nodes(maintenance="n1"))
    assert cluster.situation().summary == "n1 is in maintenance after failing"


def test_a_record_that_was_unreadable_while_the_node_was_listed_is_not_the_nodes():
    assert with_n1_out(refused=1).reasons(1, refused=1) == ["clearing"]


def test_nothing_is_known_to_be_fine_while_most_nodes_are_unknown():
    assert Timeline("worker_health").reasons(0, nodes=nodes(unknown="n[1-51]")) == ["cannot_tell"]


def test_a_blip_is_forgotten_and_a_short_let_up_is_not():
    for let_up, since in (((2, 4), 5), ((2,), 0)):
        cluster = Timeline("worker_health", 'after = "5m"')
        cluster.poll(0, nodes=nodes(out("n1")))
        cluster.poll(*let_up)
        cluster.poll(let_up[-1] + 1, 20, nodes=nodes(out("n1")))
        assert cluster.situation().since == minute(since)


@pytest.mark.parametrize(("up_for", "news"), [(9.9, []), (10, ["New: n1 failed; n1 has failed 2 times in 7 d."])])
def test_a_node_fails_anew_once_it_has_been_up_for_ten_minutes(up_for, news):
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.poll(0, nodes=nodes(out("n[1-2]")))
    cluster.poll(1, 1 + up_for, nodes=nodes(out("n2")))
    assert [notice.details[0] for notice in cluster.poll(12, nodes=nodes(out("n[1-2]")))] == news


@pytest.mark.parametrize(
    ("failures", "counted"),
    [((0, WEEK - 1), {"n1": 2}), ((0, WEEK), {}), ((0, 60, WEEK), {"n1": 2}), (range(0, 1550, 62), {"n1": 20})],
)
def test_up_to_twenty_failures_of_the_last_week_are_counted(failures, counted):
    cluster = Timeline("worker_health", AT_ONCE)
    for at in failures:
        (notice,) = cluster.poll(at, nodes=nodes(out("n1")))
        cluster.poll(at + 1, at + 11)
    assert notice.evidence["recent_failures"] == counted


def test_of_many_nodes_that_fail_again_five_are_named_and_twenty_are_in_the_evidence():
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.poll(0, nodes=nodes(out("n[11-40]")))
    cluster.poll(1, 11)
    (notice,) = cluster.poll(12, nodes=nodes(out("n[11-40]")))
    assert notice.evidence["news"] == [f"n{index} has failed 2 times in 7 d" for index in range(11, 16)]
    assert len(notice.evidence["recent_failures"]) == 20


def test_nothing_is_kept_of_a_node_a_week_after_it_failed():
    cluster, never_failed = with_n1_out(), Timeline("worker_health")
    cluster.poll(1, 11, WEEK)
    never_failed.poll(WEEK)
    assert cluster.record == never_failed.record


def by_hand(names, **fields):
    return out(names, by="root", on_purpose=True, since=minute(0), **fields)


@pytest.mark.parametrize(
    ("group", "total", "severity"),
    [
        (by_hand("n[1-5]"), 2000, "warning"),
        (by_hand("n[1-50]"), 100, "warning"),
        (out("n[1-5]", by="root", since=minute(0)), 2000, "critical"),
        (out("n[1-5]", "down", since=minute(0)), 2000, "critical"),
        (out("n[1-5]", since=minute(0)), 501, "warning"),
        (out("n[1-5]", since=minute(0)), 500, "critical"),
        (out("n[1-50]", "degraded", since=minute(0)), 100, "warning"),
    ],
)
def test_only_nodes_that_have_failed_count_toward_critical(group, total, severity):
    assert check(group, total=total).severity == severity


@pytest.mark.parametrize(("pending", "severity"), [(0, "warning"), (1, "critical")])
def test_a_drain_or_a_silence_is_critical_only_if_it_leaves_work_with_nowhere_to_run(pending, severity):
    queues = [queue(stranded_by="n[1-2]", pending=5, stranded_jobs=pending)]
    assert check(by_hand("n[1-2]"), queues=queues).severity == severity
    cluster = Timeline("worker_health", AT_ONCE)
    cluster.silenced = frozenset({"n1", "n2"})
    assert cluster.poll(0, nodes=nodes(out("n[1-2]", "down")), queues=queues)[0].severity == severity


def test_silenced_nodes_count_again_once_their_silence_ends():
    cluster, down = Timeline("worker_health", AT_ONCE), nodes(out("n[1-10]", "down"))
    cluster.silenced = frozenset({"n1"})
    assert [notice.severity for notice in cluster.poll(0, 1, nodes=down)] == ["warning"]
    cluster.silenced = frozenset()
    assert [notice.severity for notice in cluster.poll(2, nodes=down)] == ["critical"]


def test_the_cost_is_of_the_nodes_that_the_notice_names():
    cluster, losses = Timeline("worker_health"), [Loss(nodes="n[1-3]", queues=("gpu",), each={"cpu": 8, "gpu": 4})]
    cluster.poll(0, nodes=nodes(out("n[1-2]"), losses=losses))
    (notice,) = cluster.poll(1, nodes=nodes(out("n[1-3]"), losses=losses))
    assert shown(notice)[:3] == [
        "warning: 2 of 100 nodes are drained: n[1-2]; gpu loses 8 GPUs",
        "Drained: n[1-2] (no reason given)",
        "Cost: gpu loses 16 CPUs, 8 GPUs",
    ]


def blips(cluster, *minutes):
    return [
        notice for at in minutes for notice in cluster.poll(at - 1) + cluster.poll(at, nodes=nodes(out("n1", "down")))
    ]


def test_three_blips_are_flapping_until_the_node_has_been_up_for_twice_the_longest_gap():
    cluster = Timeline("worker_health")
    (notice,) = blips(cluster, 1, 9, 13)
    assert shown(notice) == [
        "warning: n1 is flapping",
        "Down: n1 (no reason given)",
        "Flapping: n1 has gone out 3 times",
        "Since: 2026-09-11 06:01:00 UTC",
        "Next: schedwatch nodes n1",
    ]
    assert blips(cluster, 20) + cluster.poll(21, 36.9) == []
    assert cluster.situation().details[0] == "Flapping: n1 has gone out 4 times"
    assert cluster.reasons(37, 46.9, 47) == ["clearing", "clearing", "cleared"]


def test_blips_that_are_further_apart_are_not_flapping():
    assert blips(Timeline("worker_health"), 1, 61, 121, 181) == []


def test_nodes_that_do_not_answer_after_a_drain_have_failed_only_once_that_has_lasted():
    cluster, silent = Timeline("worker_health"), nodes(out("n[1-50]", "unresponsive"))
    cluster.poll(0, 1, nodes=nodes(by_hand("n[1-50]")))
    assert cluster.reasons(1.5, 2, 2.5, nodes=silent) == ["no_news", "no_news", "severity_rose"]


@pytest.mark.parametrize("before", [by_hand("n[1-8]"), out("n[1-8]", "degraded")])
@pytest.mark.parametrize("up_at", [(), (61,)])
def test_drained_or_degraded_nodes_that_fail_are_news_and_a_sudden_failure(before, up_at):
    cluster = Timeline("worker_health")
    cluster.poll(0, 1, 60, nodes=nodes(before, total=500))
    cluster.poll(*up_at)
    (notice,) = cluster.poll(65, 66, 67, nodes=nodes(out("n[1-8]", "down"), total=500))
    assert (notice.severity, notice.new_nodes) == ("critical", "n[1-8]")


def test_nodes_that_are_switched_off_while_they_are_drained_have_not_failed():
    cluster = Timeline("worker_health")
    cluster.poll(0, 1, nodes=nodes(by_hand("n[1-50]", reason="BIOS")))
    assert cluster.poll(2, 3, 30, nodes=nodes(out("n[1-50]", "down", reason="BIOS"))) == []


@pytest.mark.parametrize(("names", "flaps"), [("n1", True), ("n[1-2]", False)])
def test_drains_by_a_person_are_flapping_only_for_a_single_node(names, flaps):
    cluster = Timeline("worker_health", AT_ONCE)
    for at in (0, 30, 60):
        cluster.poll(at - 20, at - 1)
        notice = cluster.poll(at, nodes=nodes(by_hand(names)))[-1]
    assert ("flapping" in notice.summary, bool(notice.evidence["recent_failures"])) == (flaps, flaps)


def test_a_queues_only_node_pages_no_more_once_it_is_flapping():
    cluster, notices = Timeline("worker_health"), []
    for at in range(0, 200, 25):
        notices += cluster.poll(at, at + 1, at + 4, nodes=nodes(out("n1", "down")), queues=[queue(stranded_by="n1")])
        notices += cluster.poll(at + 5, at + 16, at + 24)
    assert [(each.kind, each.severity) for each in notices if each.at >= minute(75)] == [("opened", "critical")]
