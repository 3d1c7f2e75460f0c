import pytest

from tests.support.timeline import Timeline, queue, shown, stall, waiter

FITS = stall("not_started", proven=True, why="It fits on n1.")


def severities(cluster, *polls):
    """Each poll is a minute and the queue at it."""
    found = []
    for at, batch in polls:
        cluster.poll(at, queues=[batch])
        found.append(cluster.situation("batch").severity)
    return found


def test_one_stalled_job_is_told_with_its_cause():
    cluster = Timeline("pend_stall")
    (notice,) = cluster.poll(0, queues=[queue(stall()), queue(name="idle")])
    assert shown(notice) == [
        "info: 1 job in batch has waited 1 h 30 min",
        "Cause: It is so.",
        "Longest: 7 (ada, 4 CPUs)",
        "Since: 2026-09-11 04:30:00 UTC",
        "Next: schedwatch why 7",
    ]
    assert (notice.scope, notice.count, notice.evidence["longest"][0]["id"]) == ("batch", 1, "7")
    assert notice.evidence["causes"] == [{"cause": "full", "tasks": 1, "waited_seconds": 5400, "why": "It is so."}]
    assert shown(*cluster.poll(1, 11))[0] == "info: no job in batch is stalled any more"


def test_the_worst_cause_that_is_explained_comes_first_and_gives_the_next_step():
    stalls = stall("no_nodes", 4, why=""), stall("full", 1000, 300), stall("queue_closed", 2, why="It is closed.")
    longest = waiter("8", tasks=2), waiter("9", user="")
    (found,) = Timeline("pend_stall").check(
        queues=[queue(*stalls, stall("quota", why=""), name="a b", longest=longest)]
    )
    assert shown(found) == [
        "warning: 1,007 jobs in a b have waited up to 5 h; 4 of them in a queue with no nodes",
        "Cause, for 2: It is closed.",
        "Cause, for 1,000: It is so.",
        "Also: 4 in a queue with no nodes; 1 over a quota",
        "Longest: 8 (ada, 4 CPUs each), 9 (4 CPUs)",
        "Next: schedwatch queues 'a b'",
    ]


def test_jobs_may_have_no_queue():
    assert Timeline("pend_stall").check(queues=[queue(stall(), name="")])[0].summary == "1 job has waited 1 h 30 min"


@pytest.mark.parametrize(
    ("name", "cause", "minutes", "severity"),
    [
        ("batch", "full", 1439, "info"),
        ("batch", "full", 1440, "warning"),
        ("batch", "reserved", 9999, "info"),
        ("debug", "full", 120, "warning"),
    ],
)
def test_a_long_wait_is_a_warning_unless_it_is_for_a_reservation(name, cause, minutes, severity):
    cluster = Timeline("pend_stall", 'queue.debug.warn_after = "2h"')
    assert cluster.check(queues=[queue(stall(cause, minutes=minutes), name=name)])[0].severity == severity


def test_time_behind_maintenance_is_no_part_of_a_long_wait():
    long = queue(stall(minutes=5000))
    polls = (0, queue(stall(minutes=5000), behind_maintenance=True)), (1, long), (1439, long), (1440, long)
    assert severities(Timeline("pend_stall"), *polls) == ["info", "info", "info", "warning"]


def test_a_job_that_fits_a_still_queue_is_critical_if_that_is_proven():
    for fits, severity in ((FITS, "critical"), (stall("not_started", why="It fits on n1."), "warning")):
        (notice,) = Timeline("pend_stall").poll(0, queues=[queue(fits, room_hash="a")])
        assert (notice.severity, notice.details[0]) == (severity, "Cause: It fits on n1.")


@pytest.mark.parametrize(
    "before",
    [queue(room_hash="less room"), queue(stall("quota")), queue(behind_maintenance=True)],
    ids=["room came free", "a cause went", "maintenance ended"],
)
def test_the_scheduler_gets_five_minutes_to_start_a_job_that_has_come_to_fit(before):
    cluster = Timeline("pend_stall")
    cluster.poll(0, queues=[before])
    assert severities(cluster, *((at, queue(FITS)) for at in (1, 5.9, 6))) == ["info", "info", "critical"]


def test_a_job_that_fitted_and_has_started_disturbs_nothing():
    cluster = Timeline("pend_stall")
    cluster.poll(0, queues=[queue(FITS)])
    cluster.poll(1, queues=[queue()])
    assert severities(cluster, (2, queue(FITS))) == ["critical"]


def test_a_job_that_fits_a_busy_queue_is_a_warning_once_it_has_fitted_for_five_minutes():
    busy = queue(FITS, moving=True)
    polls = (0, queue(stall(), moving=True)), (10, busy), (14.9, busy), (15, busy)
    assert severities(Timeline("pend_stall"), *polls) == ["info", "info", "info", "warning"]


def test_a_fit_that_may_pass_says_so_and_is_no_news_until_it_has_lasted():
    busy = queue(stall(), FITS, stall("cannot_tell", why=""), moving=True)
    cluster = Timeline("pend_stall")
    cluster.poll(0, queues=[queue(stall(tasks=9))])
    assert cluster.poll(40, queues=[busy]) == []
    assert cluster.situation("batch").details[:2] == (
        "Cause, for 1: It is so.",
        "Cause, for 1: It fits on n1. The queue has only just moved, so this may pass.",
    )
    assert cluster.poll(45, queues=[busy])[0].evidence["news"] == ["1 job with room, and not being started"]


def test_a_fit_that_may_pass_and_is_not_explained_is_only_counted():
    (found,) = Timeline("pend_stall").check(queues=[queue(stall("not_started", why=""), moving=True)])
    assert found.details[0] == "Also: 1 with room, and not being started"
