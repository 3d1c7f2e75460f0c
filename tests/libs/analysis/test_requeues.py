from datetime import timedelta

import pytest

from schedwatch.analysis.explain.order import describe_requeue
from schedwatch.analysis.requeues import is_paused_after_requeue, requeue_of
from schedwatch.model.order import Requeue
from schedwatch.model.words import Clock
from tests.support.jobs import job, observed
from tests.support.world import START, minute

UNKNOWN = "The scheduler does not say whether it was preempted, lost a node or was requeued by hand."


def requeued(**fields):
    return job("1", **{"reason": "deferred", "restarts": 1, "submitted_at": START, "eligible_at": minute(2)} | fields)


def told(asked, *earlier):
    found = requeue_of(asked, observed(asked, earlier_exits=dict(enumerate(earlier))))
    return found and describe_requeue(found, Clock(START))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"eligible_at": minute(6)}, True),
        ({"eligible_at": minute(6) + timedelta(seconds=1)}, False),
        ({"restarts": 0}, False),
        ({"reason": "held"}, False),
        ({"reason": None}, False),
        ({"eligible_at": None}, False),
        ({"submitted_at": None}, False),
    ],
)
def test_only_a_short_deferral_after_a_requeue_is_the_schedulers_own(fields, expected):
    assert is_paused_after_requeue(requeued(**fields)) is expected


def test_a_requeue_is_told_with_its_pause():
    assert requeue_of(requeued(), observed()) == Requeue(times=1, at=START, last_run=None, paused_until=minute(2))
    assert told(requeued()) == (
        f"It had started, and was put back in the queue at 06:00 UTC. {UNKNOWN} "
        "After a requeue the scheduler makes a job pause, here until 06:02 UTC."
    )


def test_a_job_that_never_ran_or_runs_again_has_no_requeue():
    assert (told(requeued(restarts=0)), told(requeued(state="running"))) == (None, None)


def test_a_preemption_is_named_where_the_scheduler_shows_it():
    assert told(requeued(restarts=0, preempted_at=minute(-5))) == (
        "It had started, and was put back in the queue at 05:55 UTC. That run was preempted."
    )


def test_only_the_last_run_says_how_it_ended():
    asked, start = (
        requeued(restarts=2, submitted_at=None),
        "It had started, and was put back in the queue, for the 2nd time.",
    )
    others = [job("1", "timed_out"), job("2", "timed_out", restarts=1)]
    assert told(asked, *others) == f"{start} {UNKNOWN}"
    assert (
        told(asked, *others, job("1", "failed", restarts=1, exit_code=3)) == f"{start} That run failed (exit code 3)."
    )
