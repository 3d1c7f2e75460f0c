import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model.job_finder import JobFinder
from tests.support.jobs import job, observed

OBSERVATION = observed(
    job("7"),
    job("19_0", "running", alias="20"),
    job("19_1", "running", alias="19"),
    job("19_[3-9:2,12%2]", tasks=5),
    job("19_[4,6]", tasks=2),
    job("22+0", alias="22"),
    job("22+1", alias="23"),
    job("30_[1,3,5...]", tasks=3, tasks_at_least=True),
    job("40[2]", array="40"),
    job("50", array="50", tasks=9),
    earlier_exits={"a": job("7", "failed"), "b": job("19_2", "completed", alias="21")},
)


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("7", "7"),
        ("20", "19_0"),
        ("21", "19_2"),
        ("19_2", "19_2"),
        ("19", "19_2 19_0 19_1 19_[3-9:2,12%2] 19_[4,6]"),
        ("19_*", "19_2 19_0 19_1 19_[3-9:2,12%2] 19_[4,6]"),
        ("19_[1]", "19_1"),
        ("19_5", "19_[3-9:2,12%2]"),
        ("19_12", "19_[3-9:2,12%2]"),
        ("19_6", "19_[4,6]"),
        ("19_[1-3%2]", "19_2 19_1 19_[3-9:2,12%2]"),
        ("19_8", ""),
        ("19_[10-11]", ""),
        ("19_[9-3]", ""),
        ("7_1", ""),
        ("22", "22+0 22+1"),
        ("23", "22+1"),
        ("22+2", ""),
        ("30_900", "30_[1,3,5...]"),
        ("40_2", "40[2]"),
        ("40[3]", ""),
        ("50_3", "50"),
        ("", ""),
    ],
)
def test_an_id_stands_for_these_records(wanted, found):
    assert " ".join(each.id for each in JobFinder(OBSERVATION).find(wanted)) == found


def test_a_job_that_runs_again_is_not_taken_for_its_earlier_run():
    assert [each.state for each in JobFinder(OBSERVATION).find("7")] == ["pending"]


RANGES = st.builds(range, st.integers(0, 30), st.integers(31, 70), st.integers(1, 12))


@given(RANGES, RANGES)
def test_ranges_of_tasks_meet_if_they_share_a_task(own, wanted):
    own_id, wanted_id = (f"1_[{each.start}-{each.stop - 1}:{each.step}]" for each in (own, wanted))
    assert bool(JobFinder(observed(job(own_id, tasks=2))).find(wanted_id)) == bool(set(own) & set(wanted))
