from datetime import timedelta

import pytest

from schedwatch.alerting.timers import Timers, not_after
from tests.support.world import minute


@pytest.mark.parametrize(
    ("symptom", "met", "since"),
    [
        ("xxxxx", "...xx", 0),
        # Two minutes there and one not leave two more to go.
        ("xx.xxx", ".....x", 0),
        ("x.x.x.x.x", ".........", 8),
        ("x..xxxx", "......x", 3),
        # However long it has lasted, it has no more than its threshold in hand.
        ("xxxxxxxx.xx", "...xxxxx..x", 0),
        ("xxxxxxxx....xxxx", "...xxxxx.......x", 12),
    ],
)
def test_time_without_the_symptom_is_taken_off_the_time_with_it(symptom, met, since):
    """One character a minute, with a threshold of three."""
    timers = Timers()
    found = [
        timers.lasting(["a"] if mark == "x" else [], minute(at), lambda _: timedelta(minutes=3))
        for at, mark in enumerate(symptom)
    ]
    assert ("".join("x" if names else "." for names in found), timers.since) == (met, {"a": minute(since)})


def test_a_timer_that_was_stored_with_only_its_start_goes_on_from_there():
    assert Timers(since={"a": minute(0)}).lasting(["a"], minute(3), lambda _: timedelta(minutes=3)) == ["a"]


def test_tenths_of_a_second_add_up_to_a_whole_one():
    timers, times = Timers(), [minute(0) + timedelta(milliseconds=100 * step) for step in range(11)]
    assert [bool(timers.lasting(["a"], at, lambda _: timedelta(seconds=1))) for at in times].index(True) == 10


def test_times_are_set_back_wherever_they_are():
    assert not_after({"n1": [minute(1), minute(9)], "count": 3}, minute(5)) == {
        "n1": [minute(1), minute(5)],
        "count": 3,
    }
