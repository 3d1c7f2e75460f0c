from schedwatch.model.snapshot import HiddenJobs
from tests.support.timeline import Timeline, shown


def test_the_third_failed_poll_is_told_with_its_error_and_the_time_of_the_first():
    cluster = Timeline("no_data")
    assert cluster.reasons(0) + cluster.reasons(1, 2, error="timeout") == ["absent", *["below_threshold"] * 2]
    (notice,) = cluster.poll(3, error="timeout")
    assert shown(notice) == [
        "critical: the cluster cannot be read",
        "Cause: timeout",
        "Open incidents stay open until it can be seen again.",
        "Since: 2026-09-11 06:01:00 UTC",
        "Next: schedwatch check",
    ]
    assert (notice.scope, notice.count) == ("", 1)
    assert notice.evidence == {"cause": "unreadable", "error": "timeout", "peak": 1}
    assert shown(*cluster.poll(4, 14)) == ["critical: the cluster can be seen again", "It was open for 1 min."]


def test_a_good_poll_takes_one_off_the_count():
    cluster = Timeline("no_data")
    cluster.poll(0, 1, error="timeout")
    cluster.poll(2)
    opening = cluster.poll(3, error="timeout"), cluster.poll(4, error="timeout")[0].details[-2]
    assert opening == ([], "Since: 2026-09-11 06:00:00 UTC")


def test_failures_that_good_polls_have_made_up_for_are_forgotten():
    cluster = Timeline("no_data")
    cluster.poll(0, error="timeout")
    cluster.poll(1, 2, 3)
    assert cluster.poll(4, 5, error="timeout") == []
    assert "Since: 2026-09-11 06:04:00 UTC" in cluster.poll(6, error="timeout")[0].details


def test_both_the_polls_and_the_time_must_be_met():
    cluster = Timeline("no_data", 'polls = 1\nafter = "5m"')
    assert cluster.reasons(0, 4.9, 5, error="timeout") == ["below_threshold", "below_threshold", "threshold_met"]


def test_another_cause_is_news():
    cluster = Timeline("no_data")
    cluster.poll(0, 1, 2, error="timeout")
    assert cluster.reasons(3, error="refused") == ["unchanged"]
    (notice,) = cluster.poll(32, hidden_jobs=HiddenJobs(allocated_cpu=64, explained_cpu=2))
    assert notice.details[0] == "New: another cause (jobs hidden)."


def test_check_needs_only_one_poll():
    assert [found.severity for found in Timeline("no_data", 'after = "1h"').check(refused=1)] == ["warning"]
