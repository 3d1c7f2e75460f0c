import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest

from schedwatch.model.errors import PollError
from schedwatch.schedulers import slow_facts
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime


@pytest.fixture
def poll(monkeypatch):
    """Polls at a second, with a read that would give this answer. Gives the value that the fact then has."""
    fact, clock = SlowFact("limits"), SimpleNamespace()
    monkeypatch.setattr(slow_facts, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def at(second, answer, early=False):
        async def read():
            if isinstance(answer, Exception):
                raise answer
            return answer

        clock.now = second
        await fact.refresh(read, SpareTime(timedelta(seconds=60)), early=early)
        return fact.value

    return at


async def test_it_is_read_every_five_minutes(poll):
    assert [await poll(second, second) for second in (0, 149, 300, 599, 600, 630)] == [0, 0, 300, 300, 600, 600]


async def test_it_outlasts_failures_for_a_quarter_of_an_hour(poll):
    await poll(0, "old")
    failures = {300: PollError("down"), 600: ValueError("odd"), 900: PollError("down"), 1200: PollError("down")}
    assert [await poll(*each) for each in failures.items()] == ["old", "old", "old", None]
    assert [await poll(1230, "new", early=True), await poll(1500, "new")] == [None, "new"]


async def test_it_is_read_early_three_times_and_then_at_every_tenth_poll(poll):
    assert sorted({await poll(second, second, early=True) for second in range(25)}) == [0, 1, 2, 3, 11, 21]


async def test_a_read_that_hangs_leaves_the_poll_its_time():
    fact = SlowFact("limits")
    await fact.refresh(asyncio.Event().wait, SpareTime(timedelta(milliseconds=20)))
    assert (fact.value, fact.error) == (None, "no answer in time")
