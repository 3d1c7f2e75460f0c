import random

import pytest
from msgspec.structs import replace

from schedwatch.model.exits import Exits
from schedwatch.model.scheduler_health import Load, SchedulerHealth
from schedwatch.model.snapshot import QueueSummary
from tests.support.timeline import HEALTHY, Timeline, nodes, out, shown, stall, waiter

DAY = 24 * 60
LIMITS = {"max_accounting_queue": 20_000, "timeout_seconds": 10, "backfill_every_seconds": 30}
LIMITS |= {"max_backfill_seconds": 30}
UP = {"accounting": "up", "scheduling": "up", "backfill": "up", "reply_seconds": 0, "refused_submissions": 0}
FIGURES = {"accounting_queue": 0, "agent_queue": 0, "server_threads": 3, "cycle_last_microseconds": 900}
FIGURES |= {"backfill_last_microseconds": 5000, "backfill_age_seconds": 5}


def waiting(count=3, reason="no_resource", minutes=60):
    return replace(HEALTHY.pending, tasks=count, by_reason={reason: count}, longest_wait_seconds=minutes * 60)


def controller(**changes):
    """A scheduler that shows everything, and is well but for the changes."""
    figures = {name: changes.pop(name) for name in FIGURES if name in changes}
    state = {name: changes.pop(name) for name in HEALTHY.__struct_fields__ if name in changes}
    health = SchedulerHealth(**UP | LIMITS | {"failed_checks": ()} | changes)
    return {"health": health, "diagnostics": FIGURES | figures, **state}


def queue(state, name="gpu", **fields):
    return QueueSummary(name=name, state=state, **{"nodes": {"up": 2}, **fields})


def queues(state, **fields):
    return {"queues": [queue("open", "batch"), queue(state, **fields)]}


def story(notices):
    return [(notice.reason, notice.severity) for notice in notices]


@pytest.fixture
def cluster():
    return Timeline("scheduler_health")


FAULTS = {
    "warning: scheduling is off, so no job starts": {"scheduling": "off", "backfill": "off"},
    "critical: scheduling is off, so no job starts; 3 jobs wait": {
        **{"scheduling": "off", "backfill": "absent", "pending": waiting()}
    },
    "warning: scheduling has stopped, so no job starts": {
        **{"scheduling": "down", "backfill": "down", "pending": waiting(reason="held")}
    },
    "info: the main scheduling loop is off, so only backfill starts jobs": {"scheduling": "off"},
    "warning: the main scheduling loop has stopped, so only backfill starts jobs; 1 job waits": {
        **{"scheduling": "down", "pending": waiting(1)}
    },
    "info: backfill is off, so small jobs cannot go ahead": {"backfill": "off"},
    "warning: backfill is off, so small jobs cannot go ahead; 3 jobs wait": {"backfill": "off", "pending": waiting()},
    "warning: backfill has stopped, so small jobs cannot go ahead; 3 jobs wait": {
        **{"backfill_age_seconds": 7200, "pending": waiting()}
    },
    "warning: a backfill cycle takes 1 min, so jobs start late": {
        **{"backfill_last_microseconds": 61e6, "pending": waiting()}
    },
    "warning: accounting is down, so job history cannot be read or saved": {"accounting": "down"},
    "critical: accounting's backlog is at 10,000 of 20,000; records are lost when it is full": {
        "accounting_queue": 10_000
    },
    "critical: accounting's backlog is at 20,000 of 20,000; records are being lost": {"accounting_queue": 20_000},
    "warning: accounting is falling behind: 5,000 records wait to be saved": {
        **{"accounting_queue": 5000, "max_accounting_queue": 0}
    },
    "warning: the scheduler is swamped by requests: 231 threads are busy, so commands are slow": {
        "server_threads": 231
    },
    "warning: the scheduler takes 5 s to answer; commands fail at 10 s": {"reply_seconds": 5},
    "warning: 1,000 messages to nodes wait to be sent, so jobs start and end late": {"agent_queue": 1000},
    "warning: a scheduling cycle takes 10 s, and commands time out meanwhile": {"cycle_last_microseconds": 10e6},
    "warning: the scheduler fails 1 of its own health checks": {"failed_checks": ("Orphan allocations",)},
    "info: the scheduler has refused the last 10 submissions": {"refused_submissions": 10},
}


@pytest.mark.parametrize("headline", FAULTS)
def test_a_fault_is_told_once_and_resolves_only_when_it_is_seen_to_be_over(cluster, headline):
    broken = controller(**FAULTS[headline])
    assert [shown(found)[0] for found in cluster.check(**broken)] == [headline]
    assert cluster.poll(0, 4, **broken) == []
    assert [shown(notice)[0] for notice in cluster.poll(5, 6, 50, **broken)] == [headline]
    assert cluster.poll(51, 70, 90, pending=waiting()) + cluster.poll(91, 120, error="timeout") == []
    assert cluster.reasons(120.5, pending=waiting()) == ["cannot_tell"]
    assert [notice.summary for notice in cluster.poll(121, 131, **controller())] == ["the scheduler is healthy again"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shows_limits", [True, False])
def test_a_busy_controller_is_quiet(cluster, seed, shows_limits):
    rng = random.Random(seed)
    for poll in range(300):
        spike = rng.random() < 0.1
        busy = controller(
            accounting_queue=rng.randint(0, 12_000 if spike else 400),
            agent_queue=rng.randint(0, 3000 if spike else 300),
            server_threads=rng.randint(3, 256 if spike else 200),
            cycle_last_microseconds=rng.randint(0, 2_500_000),
            backfill_last_microseconds=rng.randint(0, 32_000_000),
            backfill_age_seconds=rng.randint(0, 70),
            reply_seconds=rng.randint(0, 9 if spike else 3),
            pending=waiting(rng.randint(1, 50_000)),
            running=rng.randint(0, 9000),
        )
        assert cluster.poll(poll / 2, **busy | ({} if shows_limits else {"health": SchedulerHealth()})) == []


def test_a_backlog_that_only_grows_is_told_and_one_that_drains_is_over(cluster):
    grown = [each for at in range(12) for each in cluster.poll(at, diagnostics={"accounting_queue": 4 * at})]
    assert [each.summary for each in grown] == ["accounting is falling behind: 32 records wait to be saved, up from 0"]
    assert cluster.poll(20, 40, diagnostics={"accounting_queue": 44}) == []
    assert [each.reason for each in cluster.poll(41, 51, diagnostics={"accounting_queue": 2})] == ["cleared"]


def test_a_backlog_raises_an_outage_to_critical_and_lowers_it_as_it_drains(cluster):
    notices = cluster.poll(0, 5, **controller(accounting="down", accounting_queue=7))
    notices += cluster.poll(6, 11, **controller(accounting="down", accounting_queue=15_000))
    notices += cluster.poll(12, 22, **controller(accounting_queue=12_000))
    assert story(notices) == [("threshold_met", "warning"), ("severity_rose", "critical"), ("severity_fell", "warning")]


@pytest.mark.parametrize(
    ("change", "stopped"),
    [
        ({}, False),
        ({"running": 5, "pending": waiting(reason="held")}, False),
        ({"running": 5, "backfill": "absent"}, False),
        ({"running": 5}, True),
        ({"exits": Exits(window_seconds=600, ended=1, failed=0)}, True),
    ],
)
def test_backfill_may_rest_until_something_changes(cluster, change, stopped):
    notices = []
    for at in range(30):
        rest = {"backfill_age_seconds": at * 60, "pending": waiting(minutes=60 + at)}
        notices += cluster.poll(at, **controller(**rest | (change if at >= 15 else {})))
    assert [notice.summary[:20] for notice in notices] == ["backfill has stopped"] * stopped


def test_a_change_that_backfill_has_dealt_with_is_no_work_for_it(cluster):
    cluster.poll(0, **controller(backfill_age_seconds=3000, pending=waiting()))
    for at in range(1, 30):
        rest = controller(backfill_age_seconds=at * 60 - 50, pending=waiting(minutes=60 + at), running=1)
        assert cluster.poll(at, **rest) == []


def test_a_second_fault_is_news_in_the_same_incident(cluster):
    load = Load(per_second=400, user="ada\n", percent=97, request="LIST")
    cluster.poll(0, 5, **controller(accounting="down"))
    (news,) = cluster.poll(30, 35, **controller(accounting="down", server_threads=256, reply_seconds=7, load=load))
    assert [line for line in news.details if line.startswith(("New", "Load"))] == [
        "New: the scheduler takes 7 s to answer; commands fail at 10 s.",
        "Load: 400 requests a second, 97% of them from ada\\n; the commonest is LIST.",
    ]


def test_a_count_of_failed_checks_is_judged_less_the_one_that_overcommit_explains(cluster):
    overcommit = replace(HEALTHY.overcommit, nodes="n1")
    assert cluster.check(diagnostics={"failed_health_checks": 1})
    assert not cluster.check(diagnostics={"failed_health_checks": 1}, overcommit=overcommit)


def test_in_maintenance_only_the_loss_of_records_is_told(cluster):
    planned = {"scheduling": "off", "accounting": "down", "nodes": nodes(out("n9"), total=3, maintenance="n[1-2]")}
    assert cluster.poll(0, 60, **controller(**planned)) == []
    assert story(cluster.poll(61, 66, **controller(**planned, accounting_queue=15_000))) == [
        ("threshold_met", "critical")
    ]


@pytest.mark.parametrize(
    ("state", "refuses", "headline"),
    [
        ("closed", False, "the queue gpu starts no jobs; 2 jobs wait"),
        ("draining", True, "the queue gpu takes no new jobs"),
        ("closed", True, "the queue gpu takes no new jobs and starts none; 2 jobs wait"),
    ],
)
def test_a_closed_queue_is_a_warning_until_it_is_known(cluster, state, refuses, headline):
    closed = queues(state, refuses_jobs=refuses, pending=2)
    assert cluster.poll(0, **queues("open")) + cluster.poll(1, 5, **closed) == []
    (opened,) = cluster.poll(6, **closed)
    assert (opened.scope, opened.summary, opened.details[-1]) == ("gpu", headline, "Next: schedwatch queues gpu")
    later = cluster.poll(*range(60, 20 * DAY, 720), **closed)
    assert story(later) == [("still_open", "warning")] * 7 + [("severity_fell", "info")]
    assert story(cluster.poll(20 * DAY, 21 * DAY, **queues("open"))) == [("cleared", "info")]


def test_a_queue_that_was_found_closed_and_unused_is_told_once(cluster):
    notices = cluster.poll(*range(0, 9 * DAY, 240), **queues("closed"))
    assert story(notices) == [("threshold_met", "warning"), ("severity_fell", "info")]
    assert "It was already closed when schedwatch first looked." in notices[0].details


def test_check_warns_of_a_closed_queue_unless_it_is_retired_or_declared(cluster):
    def severities(**fields):
        return [found.severity for found in cluster.check(**fields)]

    dead = queues("closed", nodes={"down": 1}, stranded_by="n1")
    assert severities(**queues("closed")) == severities(**dead, nodes=nodes(out("n1"))) == ["warning"]
    assert (
        severities(**queues("closed", nodes={})) == severities(**dead, nodes=nodes(out("n1", known=True))) == ["info"]
    )
    assert severities(**queues("closed", nodes={}, nodes_of="batch")) == ["warning"]
    assert severities(queues=[queue("closed", pending=1)]) == ["warning"]
    cluster.configure('queue.gpu.known_after = "0s"')
    assert severities(**queues("closed")) == ["info"]


def test_a_queue_that_stays_closed_after_maintenance_is_told_then(cluster):
    assert cluster.poll(0, 600, **queues("closed", nodes={"maintenance": 5, "down": 1}, pending=4)) == []
    assert story(cluster.poll(601, **queues("closed", pending=4))) == [("threshold_met", "warning")]


def test_a_queue_that_cannot_be_read_stays_open_and_holds_up_no_other(cluster):
    cluster.poll(0, 5, queues=[queue("closed", name) for name in "abc"])
    resolved = cluster.poll(6, 60, queues=[queue("unknown", "a"), queue("open", "b")])
    assert [notice.summary for notice in resolved] == ["the queue b is no longer closed"]
    assert [cluster.decisions[name].reason for name in "ac"] == ["cannot_tell"] * 2
    assert [notice.scope for notice in cluster.poll(61, 71, queues=[queue("open", "a")])] == ["a", "c"]


@pytest.mark.parametrize(("cause", "scope"), [("queue_closed", "gpu"), ("not_started", "")])
def test_it_explains_the_stall_that_it_causes(cause, scope):
    stalled = queues("closed" if scope else "open", stalls=(stall(cause),), longest=(waiter(),), pending=1)
    off = {} if scope else controller(scheduling="off", backfill="off", pending=waiting())
    cluster = Timeline("pend_stall", '[detect.scheduler_health]\nafter = "0s"')
    assert [notice.explained_by != "" for notice in cluster.poll(0, **stalled, **off)] == [True]
    assert cluster.situation("gpu").explained_by.scope == scope


def test_a_lost_memory_makes_no_all_clear_of_what_cannot_be_read(cluster):
    assert len(cluster.poll(0, 5, **queues("closed"), **controller(agent_queue=5000))) == 2
    cluster.record.memories.clear()
    assert cluster.poll(6, 60, **queues("unknown"), gaps=("queues and diagnostics cannot be read",)) == []
