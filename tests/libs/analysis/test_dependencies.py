import pytest

from schedwatch.analysis.dependencies import Dependencies
from schedwatch.analysis.explain.order import advise_on_chain, describe_chain
from schedwatch.model.observation import Dependency
from schedwatch.model.order import DependencyChain, JobStatus, Link
from schedwatch.model.words import Clock
from tests.support.jobs import job, observed
from tests.support.world import START, minute


def waits(job_id, *links, **fields):
    """Each link is like `afterok:12`, or `afterok:12!` if it has failed."""
    parts = [(*link.rstrip("!").partition(":")[::2], link.endswith("!")) for link in links]
    dependencies = tuple(Dependency(job=on, condition=condition, failed=failed) for condition, on, failed in parts)
    return job(job_id, dependencies=dependencies, **{"reason": "dependency"} | fields)


def runs(job_id, minutes=20, **fields):
    return job(job_id, "running", started_at=START, time_limit_seconds=minutes and minutes * 60, **fields)


def chain_of(asked, *others):
    return Dependencies(observed(asked, *others)).chain(asked)


def doomed(*jobs):
    found = Dependencies(observed(*jobs))
    return " ".join(each.id for each in jobs if found.never_met(each))


FAILED = job("1", "failed", exit_code=3)
BROKEN = waits("2", "afterok:1!")
CANCEL = "Its owner must cancel it, or change what {} depends on."
CHECK = "Wait for the scheduler to check its dependencies again."


def test_a_chain_is_followed_to_its_broken_link():
    assert chain_of(waits("4", "afterany:9", "afterany:3"), waits("3", "afterok:2"), BROKEN, FAILED, runs("9")) == (
        DependencyChain(
            first=Link("4", "afterany", "3"),
            last=Link("2", "afterok", "1"),
            length=3,
            outcome="broken",
            root=JobStatus(state="failed", user="ada", exit_code=3),
            others=1,
        )
    )


def test_only_a_waiting_job_with_dependencies_has_a_chain():
    assert chain_of(job("1")) is None
    assert chain_of(waits("1", "afterok:2!", state="cancelled")) is None


@pytest.mark.parametrize(
    ("jobs", "sentence", "advice"),
    [
        (
            [waits("2", "afterok:1"), runs("1")],
            "It waits for job 1 to succeed. Job 1 (ada) is running, and ends by 06:20 UTC.",
            "Wait for job 1.",
        ),
        (
            [waits("2", "after+90:1"), runs("1", None, user="")],
            "It waits for job 1 to start, and then 1 h 30 min more. Job 1 is running.",
            "Wait for job 1.",
        ),
        (
            [waits("2", "afterburstbuffer:1"), job("1", "suspended", started_at=START, time_limit_seconds=60)],
            "It waits for job 1 to end and copy out its data. Job 1 (ada) is suspended.",
            "Wait for job 1.",
        ),
        (
            [waits("3", "afterany:2"), waits("2", "afternotok:1"), job("1", reason="held", user="u" * 41)],
            f"It waits for job 2 to end. Job 2 waits for job 1 to fail. Job 1 ({'u' * 39}…) waits because someone holds it.",
            "Have job 1 released.",
        ),
        (
            [waits("2", "expand:1"), job("1", reason="priority")],
            "It waits for job 1 (expand). Job 1 (ada) waits because others are ahead of it.",
            "Find out why job 1 waits: schedwatch why 1",
        ),
        (
            [waits("2", "aftercorr:1"), job("1")],
            "It waits for job 1 to succeed. Job 1 (ada) is waiting.",
            "Find out why job 1 waits: schedwatch why 1",
        ),
        ([waits("2", "afterok:1")], "It waits for job 1 to succeed. Job 1 is not listed.", CHECK),
        ([waits("2", "")], "It waits for another job.", CHECK),
        ([waits("2", "singleton")], "It waits for another job of the same name to end.", CHECK),
        ([waits("2", "afterany:1"), job("1", "timed_out")], "It waits for job 1 to end. Job 1 ran out of time.", CHECK),
        (
            [BROKEN, FAILED],
            "It will never start: it needed job 1 to succeed. Job 1 failed (exit code 3).",
            CANCEL.format("it"),
        ),
        (
            [BROKEN],
            "It will never start: it needed job 1 to succeed. That can no longer happen.",
            CANCEL.format("it"),
        ),
        (
            [BROKEN, runs("1")],
            "It will never start: it needed job 1 to succeed. Job 1 ended otherwise, and to run it again does not mend that.",
            CANCEL.format("it"),
        ),
        (
            [waits("3", "afterok:2"), BROKEN, job("1", "cancelled", signal=15)],
            "It will never start: it waits for job 2 to succeed. Job 2 needed job 1 to succeed. Job 1 was cancelled.",
            CANCEL.format("job 2"),
        ),
        (
            [waits("4", "afterok:3"), waits("3", "afterok:2"), BROKEN, job("1", "failed")],
            "It will never start: it waits for job 3 to succeed. 2 jobs down that chain, job 2 needed job 1 to succeed. "
            "Job 1 failed.",
            CANCEL.format("job 2"),
        ),
        (
            [waits("1", "afterok:2"), waits("2", "afterany:1")],
            "It will never start: it waits for job 2 to succeed. Job 2 waits for job 1 to end. "
            "So these jobs wait for each other.",
            CANCEL.format("job 2"),
        ),
        (
            [waits("3", "afterok:2", "afterok:1!", "afterok:9"), BROKEN, job("1", "failed", signal=9)],
            "It will never start: it needed job 1 to succeed. Job 1 failed (signal 9). It has 2 other dependencies too.",
            CANCEL.format("it"),
        ),
        (
            [
                waits("3", "afterok:1!", "afterok:2", any_dependency=True),
                BROKEN,
                job("1", "failed", failure="node_failure"),
            ],
            "It will never start: it needed job 1 to succeed. Job 1 failed (node failure). "
            "Its 1 other dependency cannot be met either.",
            CANCEL.format("it"),
        ),
        (
            [waits("3", "afterok:1!", "afterok:9", any_dependency=True), runs("9", None)],
            "It waits for job 9 to succeed. Job 9 (ada) is running. It has 1 other dependency, and any one is enough.",
            "Wait for job 9.",
        ),
    ],
)
def test_a_chain_in_words(jobs, sentence, advice):
    chain = chain_of(*jobs)
    assert (describe_chain(chain, Clock(START)), advise_on_chain(chain)) == (sentence, advice)


SOONEST_FIRST = [job("1", "completed"), runs("2", 5), runs("3", 9), runs("4", None), job("5"), job("6", reason="held")]


@pytest.mark.parametrize("first", range(5))
@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_dependency_decides_or_the_soonest_if_one_is_enough(first, order):
    soon, late = pair = SOONEST_FIRST[first : first + 2]
    links = [f"afterany:{each.id}" for each in pair[::order]]
    assert chain_of(waits("9", *links), *pair).first.on == late.id
    assert chain_of(waits("9", *links, any_dependency=True), *pair).first.on == soon.id


def test_all_that_hangs_on_a_broken_link_is_never_met():
    assert (
        doomed(
            FAILED,
            BROKEN,
            waits("3", "afterany:2"),
            waits("4", "afterok:3", "afterok:5"),
            waits("5", "afterok:1"),
            waits("6", "afterok:4", "afterok:5", "afterok:1", any_dependency=True),
            waits("7", "afterok:4", "afterok:1!", any_dependency=True),
            waits("8", "afterok:1!", state="cancelled"),
            waits("9", "afterany:8", "afterok:6", "afterok:404"),
            waits("10", "afterok:1!", "", any_dependency=True),
        )
        == "2 3 4 7"
    )


def test_a_circle_is_never_met_unless_it_has_a_way_out():
    assert doomed(waits("1", "afterok:2"), waits("2", "afterok:1"), waits("3", "afterok:1")) == "1 2 3"
    assert chain_of(waits("1", "afterok:1")).outcome == "circular"
    way_out = [waits("1", "afterok:2", "afterok:3", any_dependency=True), waits("2", "afterok:1"), job("3")]
    assert (doomed(*way_out), chain_of(*way_out).outcome) == ("", "open")


def test_a_whole_array_needs_every_task_and_a_corresponding_task_only_its_own():
    array = [runs("5_0", alias="6"), waits("5_1", "afterok:1!"), job("5_[2-9]", tasks=8)]
    others = [
        waits("10", "afterok:5"),
        waits("11", "afterok:5_4", "afterok:6"),
        *(waits(f"12_{tasks}", "aftercorr:5") for tasks in ("0", "1", "[2-3]", "10")),
        waits("13_[0-9]", "aftercorr:5", tasks=10),
        waits("14", "aftercorr:5"),
    ]
    assert doomed(*others, *array) == "10 12_1 12_10 14 5_1"
    found = Dependencies(observed(*others, *array))
    on = ["5_1", "5_[2-9]", "5_0", "5_1", "5_[2-9]", "5_1", "5_[2-9]", "5_1"]
    assert [found.chain(each).first.on for each in others] == on


def test_a_broken_link_on_an_array_names_a_task_that_broke_it():
    tasks = [runs("5_0"), job("5_1", "completed"), job("5_2", "preempted")]
    asked = [waits("7", "afterok:5!"), waits("8", "afternotok:5!"), waits("9", "afterok:5")]
    found = Dependencies(observed(*asked, *tasks))
    assert [describe_chain(found.chain(each), Clock(START)).split(". ")[1] for each in asked] == [
        "Job 5_2 was preempted.",
        "Job 5_1 succeeded.",
        "Job 5_0 (ada) is running, and ends by 06:20 UTC.",
    ]
    assert chain_of(asked[0], *tasks[:2]).root is None


def test_a_job_that_the_scheduler_has_forgotten_is_still_told_of():
    assert Dependencies(observed(BROKEN, earlier_exits={"1@0": FAILED})).chain(BROKEN).root.exit_code == 3


def test_a_singleton_waits_for_earlier_jobs_of_its_owner_and_name():
    asked = waits("10", "singleton", name="a")
    strangers = [
        runs("1", name="b"),
        runs("2", name="a", user="bob"),
        job("3", "failed", name="a"),
        job("11", name="a"),
    ]
    assert chain_of(asked, *strangers).root is None
    assert chain_of(asked, *strangers, job("9", name="a"), job("8", name="a")).first.on == "8"
    assert chain_of(asked, *strangers, job("8", name="a"), runs("12", name="a")).root.ends_by == minute(20)


def test_a_singleton_behind_a_job_that_never_starts_never_starts():
    first, last = waits("6", "singleton"), waits("11", "singleton")
    jobs = [last, job("5"), first, waits("7", "afterok:1!"), waits("8", "afterok:1!"), job("9"), runs("3")]
    assert (doomed(*jobs), chain_of(*jobs).first.on) == ("11 7 8", "7")
    assert chain_of(last, job("8"), job("9"), waits("10", "afterok:1!")).first.on == "10"


def test_a_task_is_as_old_as_its_own_number_and_a_component_as_its_job():
    assert doomed(waits("5_1", "singleton", alias="9"), waits("7", "afterok:1!")) == "5_1 7"
    assert doomed(waits("5_[1-2]", "singleton"), waits("7", "afterok:1!")) == "7"
    assert chain_of(waits("5+1", "singleton", alias="6"), job("5+0", alias="5")).root is None


@pytest.mark.parametrize("link", ["afterok:{}", "singleton"])
def test_every_job_of_a_very_long_chain_is_explained(link):
    jobs = [BROKEN, *(waits(str(number), link.format(number - 1)) for number in range(3, 20_000))]
    found = Dependencies(observed(*jobs))
    assert {(found.never_met(each), found.chain(each).last) for each in reversed(jobs)} == {
        (True, Link("2", "afterok", "1"))
    }
    assert found.chain(jobs[-1]).length == (2 if link == "singleton" else len(jobs))
