"""The lifecycle alone, on verdicts that are written by hand. The cooldown is 30 minutes, and `resolve_after` 10."""

import pytest

from schedwatch.alerting.lifecycle import Lifecycle, advance
from schedwatch.alerting.scenario import ScenarioSettings, Situation
from schedwatch.alerting.wording import write_notice
from tests.support.world import minute


def present(severity="warning", count=1, hash="a", **fields):
    return Situation(scenario="pend_stall", scope="q", severity=severity, count=count, summary="s", hash=hash, **fields)


class Scope:
    def __init__(self, opening=None, **settings):
        self.lifecycle, self.settings, self.notices = Lifecycle(), ScenarioSettings(**settings), []
        assert self.at(0, opening or present()) == "threshold_met"

    def at(self, minutes, verdict):
        outcome = advance(self.lifecycle, verdict, self.settings, minute(minutes))
        self.notices += [write_notice("alpha", each, minute(minutes)) for each in outcome.announcements]
        self.until = outcome.until
        return outcome.reason

    def resolved(self):
        assert (self.at(1, "absent"), self.at(11, "absent")) == ("clearing", "cleared")
        return self


def test_the_wait_for_a_resolve_pauses_while_it_cannot_be_judged_and_starts_again_if_it_returns():
    scope = Scope()
    steps = [
        (1, "absent", "clearing", 11),
        (5, "cannot_tell", "cannot_tell", None),
        (8, "below_threshold", "below_threshold", None),
        (20, "absent", "clearing", 26),
        (25, present(), "unchanged", None),
        (26, "absent", "clearing", 36),
        (35.9, "absent", "clearing", 36),
        (36, "absent", "cleared", None),
    ]
    for at, verdict, reason, until in steps:
        assert (at, scope.at(at, verdict), scope.until) == (at, reason, until and minute(until))
    assert scope.notices[-1].details == ("It was open for 26 min, and peaked at 1 job.",)
    assert (scope.at(37, "absent"), scope.at(38, "cannot_tell"), len(scope.notices)) == ("absent", "cannot_tell", 2)


@pytest.mark.parametrize(
    ("before", "now", "reason"),
    [
        ("warning", "warning", "cooling_down"),
        ("warning", "info", "cooling_down"),
        ("info", "warning", "threshold_met"),
        ("critical", "critical", "threshold_met"),
    ],
)
def test_only_what_is_worse_or_critical_opens_within_the_cooldown(before, now, reason):
    assert Scope(present(before)).resolved().at(12, present(now)) == reason


def test_what_changes_before_an_opening_is_no_news():
    scope = Scope().resolved()
    assert (scope.at(12, present(causes=("full",))), scope.until) == ("cooling_down", minute(30))
    assert scope.at(29.9, present(count=5, causes=("quota",))) == "cooling_down"
    assert scope.at(30, present(count=2)) == "threshold_met"
    assert (scope.notices[-1].opened_at, scope.notices[-1].evidence) == (minute(12), {"peak": 5})


def test_a_held_incident_that_is_no_longer_watched_is_opened_and_closed():
    scope = Scope().resolved()
    scope.at(12, present())
    assert scope.at(13, "unwatched") == "no_longer_watched"
    assert [notice.reason for notice in scope.notices[2:]] == ["threshold_met", "no_longer_watched"]


def test_a_resolve_is_not_preceded_by_news_that_has_just_come_due():
    scope = Scope()
    scope.at(19, present(causes=("full",)))
    assert (scope.at(20, "absent"), scope.at(30, "absent")) == ("cooling_down", "cleared")
    assert [notice.evidence.get("news") for notice in scope.notices] == [None, ["another cause (full)"]]


def test_twice_the_largest_count_that_was_announced_is_news():
    scope = Scope(present(count=10))
    assert [scope.at(at, present(count=count)) for at, count in ((1, 19), (2, 25), (3, 20))] == [
        "unchanged",
        "cooling_down",
        "cooling_down",
    ]
    assert scope.at(30, present(count=3)) == "news"
    assert scope.notices[-1].details[0] == "New: it has doubled, from 10; it reached 25."
    assert (scope.at(60, present(count=49)), scope.at(61, present(count=50))) == ("unchanged", "news")


def test_nodes_that_double_are_news_without_saying_so():
    scope = Scope(present(nodes="n1"))
    assert scope.at(30, present(count=2, nodes="n[1-2]")) == "news"
    assert "news" not in scope.notices[-1].evidence


def test_a_count_of_none_does_not_double():
    assert Scope(present(count=0)).at(30, present(count=1)) == "unchanged"


def test_the_last_ten_pieces_of_news_are_kept_each_once():
    scope = Scope()
    for at in range(1, 13):
        scope.at(at, present(news=(str(at - 1), str(at))))
    scope.at(30, "cannot_tell")
    assert scope.notices[-1].evidence["news"] == [str(at) for at in range(3, 13)]


def test_a_change_that_was_undone_is_still_a_change():
    scope = Scope(notify_on="any_change")
    assert [scope.at(1, present(hash="b")), scope.at(30, present()), scope.at(60, present())] == [
        "cooling_down",
        "changed",
        "unchanged",
    ]


def test_severity_falls_to_the_worst_that_it_has_been_for_ten_minutes_and_then_waits_again():
    scope = Scope(present("critical"))
    for at, severity in ((1, "info"), (2, "critical"), (3, "info"), (4, "warning"), (12.9, "info")):
        assert scope.at(at, present(severity)) == "unchanged"
    assert (scope.at(13, "cannot_tell"), scope.at(14, present("info"))) == ("cannot_tell", "severity_fell")
    assert [scope.at(at, present("info")) for at in (15, 24.9, 25)] == ["unchanged", "unchanged", "severity_fell"]
    assert [notice.details[0] for notice in scope.notices[1:]] == [
        "Now warning; it was critical.",
        "Now info; it was warning.",
    ]


@pytest.mark.parametrize(("severity", "reason"), [("warning", "still_open"), ("info", "unchanged")])
def test_a_reminder_is_for_a_warning_that_is_seen_to_last(severity, reason):
    scope = Scope(present(severity))
    verdicts = (1439.9, present(severity)), (1440, "cannot_tell"), (1441, present(severity))
    assert [scope.at(*each) for each in verdicts] == ["unchanged", "cannot_tell", reason]


def test_a_recovery_is_told_once():
    scope = Scope(present(count=2, nodes="n[1-2]"))
    scope.at(1, present(count=2, nodes="n[2-3]", newly_failed="n3"))
    scope.at(2, present(count=2, nodes="n[2,4]", newly_failed="n4"))
    scope.at(25, "absent")
    assert (scope.at(30, "absent"), scope.at(35, "absent")) == ("news", "cleared")
    assert scope.notices[1].details[:3] == (
        "Held back by the cooldown: this is as of 2026-09-11 06:02:00 UTC. It has cleared since.",
        "New: n[3-4] failed.",
        "Recovered: n[1-4]",
    )
    assert scope.notices[2].details == ("It was open for 25 min, and peaked at 2 jobs.",)


def test_a_smaller_count_that_was_announced_does_not_lower_what_has_to_double():
    scope = Scope(present(count=10))
    assert (scope.at(30, present(count=2, causes=("full",))), scope.at(60, present(count=19))) == ("news", "unchanged")
