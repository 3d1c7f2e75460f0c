"""Times and lists, as people type them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model.typed_names import expand_nodes, no_such, split_names
from schedwatch.model.typed_times import in_both_zones, read_time

BERLIN = ZoneInfo("Europe/Berlin")
# 15:00 on a Saturday in Berlin. Summer time begins in the night that follows.
NOW = datetime(2026, 3, 28, 14, 0, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "towards", "in_utc"),
    [
        ("18:00", "future", "03-28 17:00"),
        ("18:00", "past", "03-27 17:00"),
        ("03:10", "past", "03-28 02:10"),
        ("03:10:25", "past", "03-28 02:10:25"),
        ("03:10:25 ago", "past", "03-28 10:49:35"),
        ("8:00", "future", "03-29 06:00"),
        ("15:00", "future", "03-29 13:00"),
        ("6 PM", "future", "03-28 17:00"),
        ("12:30am", "past", "03-27 23:30"),
        ("midnight", "future", "03-28 23:00"),
        ("18:00 UTC", "future", "03-28 18:00"),
        ("18:00Z", "future", "03-28 18:00"),
        ("18:00-05:00", "future", "03-28 23:00"),
        ("18:00 Asia/Tokyo", "future", "03-29 09:00"),
        ("yesterday 22:00", "past", "03-27 21:00"),
        ("yesterday", "past", "03-26 23:00"),
        (" Tomorrow  at 8:00 ", "future", "03-29 06:00"),
        ("noon tomorrow", "future", "03-29 10:00"),
        ("monday 8:00", "future", "03-30 06:00"),
        ("Sat 16:00", "past", "03-21 15:00"),
        ("2h ago", "future", "03-28 12:00"),
        ("in 1h30m", "past", "03-28 15:30"),
        ("now+2h", "past", "03-28 16:00"),
        ("12h", "past", "03-28 02:00"),
        ("12h", "future", "03-29 02:00"),
        ("now", "past", "03-28 14:00"),
        ("2026-04-01", "future", "04-01 00:00"),
        ("2026-04-01 18:00", "future", "04-01 18:00"),
        ("2026-04-01 8:00", "future", "04-01 08:00"),
        ("2026-04-01 06:00PM", "future", "04-01 18:00"),
        ("2026-04-01 18:00:00 UTC", "past", "04-01 18:00"),
        ("2026-04-01t18:00:00z", "future", "04-01 18:00"),
        ("2026-04-01T18:00:00+02:00", "future", "04-01 16:00"),
        ("2026-04-01 18:00 Europe/Berlin", "future", "04-01 16:00"),
    ],
)
def test_a_time(typed, towards, in_utc):
    assert read_time(typed, NOW, BERLIN, towards) == datetime.fromisoformat(f"2026-{in_utc}Z")


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "soon",
        "18",
        "25:00",
        "18:60",
        "13pm",
        "18:00 19:00",
        "01/02/2026",
        "2026-02-30",
        "18:00 Mars/Base",
        "9999-12-31T23:00-05:00",
    ],
)
def test_what_is_no_time_is_refused_with_forms_that_work(typed):
    with pytest.raises(ValueError, match="is not a time") as refusal:
        read_time(typed, NOW, BERLIN, "future")
    shown = str(refusal.value).split('"')[1::2]
    assert [read_time(form, NOW, BERLIN, "future") >= NOW for form in shown] == [True] * 4


@given(st.times(), st.sampled_from(["UTC", "Pacific/Auckland", "America/Los_Angeles", "Asia/Kolkata"]))
def test_a_time_of_day_is_the_last_or_the_next_one(clock, name):
    zone = ZoneInfo(name)
    last, following = (read_time(f"{clock:%H:%M}", NOW, zone, towards) for towards in ("past", "future"))
    assert last <= NOW < following
    assert ((following - last).total_seconds(), f"{last.astimezone(zone):%H:%M}") == (86400, f"{clock:%H:%M}")


def test_a_time_is_shown_on_both_clocks():
    assert in_both_zones(NOW, BERLIN) == "2026-03-28 15:00:00 CET (2026-03-28 14:00:00 UTC)"
    assert in_both_zones(NOW, UTC) == "2026-03-28 14:00:00 UTC"


def test_a_list_is_split_outside_brackets_unless_it_is_a_name():
    assert split_names(["ann, bob;cy  ann,", "19_[1,3]"]) == ["ann", "bob", "cy", "19_[1,3]"]
    assert split_names(["long jobs", "a b"], {"long jobs"}) == ["long jobs", "a", "b"]
    assert expand_nodes(["gpu[01, 03-04] n1", "gpu01"]) == ["gpu01", "gpu03", "gpu04", "n1"]
    with pytest.raises(ValueError, match="is not closed"):
        expand_nodes(["gpu[01-03 n1"])


@pytest.mark.parametrize(
    ("name", "ending"),
    [("GPU", "case matters, so did you mean gpu?"), ("batc", "did you mean Batch?"), ("x", "there are Batch, gpu")],
)
def test_a_missing_name_comes_with_the_nearest(name, ending):
    assert no_such("queue", [name], "on a", {"gpu", "Batch"}) == f"there is no queue {name} on a; {ending}"
