from datetime import timedelta

import pytest

from schedwatch.alerting.judgement import ClusterRecord, judge_self
from schedwatch.alerting.scenarios.self_health import FailingReceiver, SelfReport
from tests.support.timeline import Timeline, shown
from tests.support.world import START, minute

BLIND = "No cluster is watched meanwhile."


class SelfWatch:
    def __init__(self, toml=""):
        self.record, self.settings, self.seconds = ClusterRecord(), Timeline("self_health", toml).settings, 0

    def run(self, seconds, **report):
        """Reports every five seconds, and returns the notices."""
        notices = []
        for _ in range(0, seconds, 5):
            at = START + timedelta(seconds=self.seconds)
            judgement = judge_self(self.record, SelfReport(**report), self.settings, at)
            notices += judgement.notices
            self.reasons, self.seconds = {each.scope: each.reason for each in judgement.decisions}, self.seconds + 5
        return notices


@pytest.mark.parametrize(
    ("report", "scope", "count", "lines"),
    [
        (
            {"bus_connected": False, "missing_services": ["ingest", "detect"]},
            "services",
            1,
            ["critical: NATS cannot be reached", BLIND, "Next: schedwatch status"],
        ),
        (
            {"missing_services": ["ingest", "detect"]},
            "services",
            2,
            ["critical: no replica of ingest, detect is running", BLIND, "Next: schedwatch status"],
        ),
        (
            {"dead_letters": 3},
            "dead letters",
            3,
            ["warning: 3 messages could not be handled", "Next: schedwatch dead-letters list"],
        ),
    ],
)
def test_trouble_is_told_after_thirty_seconds(report, scope, count, lines):
    watch = SelfWatch()
    assert (watch.run(30, **report), watch.reasons) == ([], {scope: "below_threshold"})
    (notice,) = watch.run(5, **report)
    assert (notice.cluster, notice.scenario, notice.scope, notice.count) == ("schedwatch", "self_health", scope, count)
    assert shown(notice) == [*lines[:-1], "Since: 2026-09-11 06:00:30 UTC", lines[-1]]
    assert (watch.run(5, **report), watch.reasons) == ([], {scope: "unchanged"})
    assert [each.summary for each in watch.run(605)] == [f"the trouble with the {scope} is over"]


@pytest.mark.parametrize(("min_severity", "severity"), [("critical", "critical"), ("info", "warning")])
def test_a_receiver_is_told_of_ten_seconds_after_it_has_failed_for_ten_minutes(min_severity, severity):
    failing = [FailingReceiver("ops", minute(-9), "HTTP 500", min_severity)]
    (notice,) = SelfWatch().run(120, failing_receivers=failing)
    assert (notice.scope, notice.count) == ("receiver ops", 1)
    assert shown(notice) == [
        f"{severity}: the receiver ops has failed for 10 min",
        "Cause: HTTP 500",
        "Its notices wait until it works again.",
        "Since: 2026-09-11 06:01:10 UTC",
        "Next: schedwatch status",
    ]


def test_each_further_part_that_fails_is_news():
    watch = SelfWatch('after = "0s"\ncooldown = "0s"')
    watch.run(5, missing_services=["ingest", "snapshot"])
    assert (watch.run(5, missing_services=["ingest"]), watch.reasons) == ([], {"services": "no_news"})
    told = watch.run(5, missing_services=["ingest", "detect"]) + watch.run(5, bus_connected=False)
    assert [notice.details[0] for notice in told] == ["New: another cause (detect).", "New: another cause (NATS)."]
