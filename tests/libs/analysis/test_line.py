from itertools import pairwise

import pytest

from schedwatch.analysis.explain.order import describe_ahead, describe_place
from schedwatch.analysis.line import Lines, is_in_line, rank
from schedwatch.model.observation import Dependency, Needs, Queue
from schedwatch.model.order import SET_BY_HAND, PlaceInLine
from tests.support.jobs import job, observed
from tests.support.world import START, minute

RESERVED = Needs(reservation="course")


def place_of(asked, *others, **factors):
    by_id = {key.removeprefix("of_"): value for key, value in factors.items()}
    return Lines(observed(asked, *others, priority_factors=by_id)).place(asked)


def test_jobs_go_by_reservation_tier_priority_submission_and_id():
    in_order = [
        job("20", needs=RESERVED),
        job("19", other_queues=("urgent",)),
        job("18", priority=9, queue="unlisted"),
        job("17", priority=5, submitted_at=minute(-2)),
        job("9", priority=5, submitted_at=minute(-1)),
        job("10", priority=5, submitted_at=minute(-1)),
        job("3", priority=5),
        job("2", priority=99, queue="spare"),
    ]
    tiers = {"batch": 0, "urgent": 1, "spare": -1}
    observation = observed(queues={name: Queue(name=name, tier=tier) for name, tier in tiers.items()})
    assert all(rank(first, observation) < rank(second, observation) for first, second in pairwise(in_order))
    assert rank(in_order[1], observation, "batch") > rank(in_order[2], observation)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        *(({"reason": code}, False) for code in ("held", "dependency", "deferred", "throttled", "bad_resreq")),
        *(({"reason": code}, True) for code in (None, "priority", "no_resource", "limit_global")),
        ({"state": "running"}, False),
        ({"dependencies": (Dependency(),)}, False),
        ({"eligible_at": minute(1)}, False),
        ({"eligible_at": START}, True),
    ],
)
def test_only_a_job_that_could_be_started_is_in_line(fields, expected):
    other = job("1", priority=9, **fields)
    assert is_in_line(other, START) is expected
    assert (place_of(job("2", priority=1), other).place, bool(place_of(other))) == (1 + expected, expected)


def test_without_priorities_there_is_no_order():
    assert place_of(job("2"), job("1")) is None
    assert place_of(job("2"), job("1", priority=1)).place == 2


def test_an_array_or_a_heterogeneous_job_counts_once():
    ahead = [
        job("1_0", priority=9),
        job("1_[1-999]", priority=9, tasks=999),
        job("2+0", priority=8),
        job("2+1", priority=8),
    ]
    own = [job("4_[1-5]", priority=2, tasks=5), job("4_0", priority=3)]
    place = place_of(*own, *ahead, job("5", priority=1), job("6", priority=9, queue="gpu"))
    assert place == PlaceInLine(
        queue="batch", place=3, of=4, tasks_ahead=1001, priority=3, behind_by="priority", priority_ahead=9
    )
    assert describe_place(place) == "3rd of 4 in batch"
    assert describe_ahead(place) == "2 jobs (1,001 tasks) are ahead, mostly by priority: 9 against its 3."


def test_a_job_in_several_queues_has_its_best_place():
    place = place_of(job("2", priority=1, other_queues=("gpu",)), job("1", priority=2))
    assert (place, describe_ahead(place)) == (PlaceInLine(queue="gpu", place=1, of=1, tasks_ahead=0, priority=1), "")


def test_within_a_queue_the_tier_of_another_does_not_count():
    jobs = [job("1", priority=2), job("2", priority=1, other_queues=("urgent",))]
    assert Lines(observed(*jobs, queues={"urgent": Queue(name="urgent", tier=5)})).place(jobs[0]).place == 1


@pytest.mark.parametrize(
    ("ahead", "needs", "sentence"),
    [
        ([(6, Needs())], Needs(), "1 job is ahead, by priority: 6 against its 5."),
        ([(1, RESERVED)], Needs(), "1 job is ahead, by having a reservation."),
        ([(6, RESERVED)], RESERVED, "1 job is ahead, by priority: 6 against its 5."),
        ([(5, Needs())], Needs(), "1 job is ahead, by being submitted earlier with the same priority."),
        ([(1, RESERVED), (9, Needs())], Needs(), "2 jobs are ahead, mostly by having a reservation."),
        ([(9, Needs()), (8, Needs()), (5, Needs())], Needs(), "3 jobs are ahead, mostly by priority: 8 against its 5."),
        (
            [(9, Needs()), (5, Needs()), (5, Needs())],
            Needs(),
            "3 jobs are ahead, mostly by being submitted earlier with the same priority.",
        ),
    ],
)
def test_the_job_in_the_middle_says_why_others_are_ahead(ahead, needs, sentence):
    others = [job(str(number), priority=priority, needs=its) for number, (priority, its) in enumerate(ahead)]
    assert describe_ahead(place_of(job("9", priority=5, needs=needs), *others)) == sentence


def test_the_factor_with_the_widest_gap_is_named():
    others = [job("1", priority=9900), job("2", priority=9500), job("3_7", priority=9000), job("4", priority=8000)]
    place = place_of(
        job("9", priority=2000),
        *others,
        job("5", priority=2000),
        job("10", priority=1),
        of_9={"fair share": 1100, "age": 9000},
        of_1={"fair share": 9900, "QOS": 50_000},
        of_2={"fair share": 8200, "age": 9500},
        of_3={"fair share": 7000, "age": 9500},
        of_5={"fair share": 99_000},
        of_10={"fair share": 99_000},
    )
    assert describe_ahead(place) == "5 jobs are ahead, mostly by fair share: 8,200 against its 1,100."


@pytest.mark.parametrize(
    ("own", "theirs", "expected"),
    [
        ({"age": 5}, {"age": 6, "QOS": 2}, ("QOS", 0, 2)),
        ({"age": 5}, {"age": 5, "QOS": 1}, ("QOS", 0, 1)),
        ({"age": 5, "nice": -3}, {"age": 6}, ("nice", -3, 0)),
        ({"age": 5}, {SET_BY_HAND: 99}, (SET_BY_HAND, 0, 99)),
        ({SET_BY_HAND: 2}, {"age": 6}, ("", None, None)),
        ({"age": 5}, {"age": 5}, ("", None, None)),
        ({}, {"age": 6}, ("age", 0, 6)),
        ({"nice": -5}, {}, ("", None, None)),
    ],
)
def test_a_factor_is_named_only_if_the_job_is_behind_in_it(own, theirs, expected):
    place = place_of(job("2", priority=1), job("1", priority=2), of_2=own, of_1=theirs)
    assert (place.factor, place.points, place.points_ahead) == expected
