"""What the reader makes of the controller's settings, totals and accounting, from one poll to the next."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Observation
from schedwatch.model.scheduler_health import Load
from schedwatch.schedulers import http
from schedwatch.schedulers.slow_facts import SpareTime
from schedwatch.schedulers.slurm.accounting import AccountingCheck, Answer, failed_with
from schedwatch.schedulers.slurm.configuration import build_configuration
from schedwatch.schedulers.slurm.counters import Counters, parse_counters, read_counters
from schedwatch.schedulers.slurm.health import HealthCheck
from tests.support import captures
from tests.support.world import minute

TIMEOUT = timedelta(milliseconds=30)
REFUSED = Answer("down", "Connection refused")


@pytest.mark.parametrize(
    ("parameters", "kind", "expected"),
    [
        ("(null)", "backfill", ("up", "up", "", 30, 30)),
        ("bf_interval=120,defer", "backfill", ("up", "up", "", 120, 120)),
        ("max_sched_time=4,BF_MAX_TIME=600,SCHED_INTERVAL=-1", "backfill", ("off", "up", "sched_interval=-1", 30, 600)),
        ("sched_min_interval=-1,bf_interval=-1", "backfill", ("up", "off", "bf_interval=-1", 0, 0)),
        ("sched_interval=-7", "builtin", ("up", "absent", "", 30, 30)),
    ],
)
def test_the_settings_say_which_loops_are_on(parameters, kind, expected):
    found = build_configuration({"SchedulerParameters": parameters, "SchedulerType": f"sched/{kind}"}).health
    assert (
        found.scheduling,
        found.backfill,
        found.off_by,
        found.backfill_every_seconds,
        found.max_backfill_seconds,
    ) == expected


def test_settings_and_totals_that_are_not_shown_are_not_known():
    found = build_configuration({}).health
    assert (found.scheduling, found.backfill, found.accounting) == (None, None, None)
    assert parse_counters("")[:5] == read_counters(b'{"statistics": 7}')[:5] == Counters()[:5]


@pytest.mark.parametrize(
    ("error", "state"),
    [
        ("sacct failed: Problem talking to the database: Connection refused", "down"),
        ("slurmrestd reports Slurmdb query failed: Connection refused", "down"),
        ("sacct failed: Problem talking to the database: Protocol authentication error", None),
        ("cannot run sacct (No such file or directory)", None),
        ("sacct failed: ssh: connect to host login1 port 22: Connection refused", None),
    ],
)
def test_only_a_failure_of_accounting_counts_as_one(error, state):
    assert failed_with(error).state == state


class Database:
    def __init__(self, single_poll=False):
        self.check = AccountingCheck(TIMEOUT, single_poll=single_poll)
        self.answer, self.awake, self.asked, self.waiting = Answer("up"), asyncio.Event(), 0, 0
        self.awake.set()

    async def probe(self):
        self.asked, self.waiting = self.asked + 1, self.waiting + 1
        try:
            await self.awake.wait()
        finally:
            self.waiting -= 1
        return self.answer

    async def poll(self, backlog=0, completed=0, calm=False):
        answer = await self.check.answer(self.probe, backlog, completed, SpareTime(TIMEOUT * 100), calm=calm)
        await asyncio.sleep(TIMEOUT.total_seconds() / 2)
        return answer.state


async def test_a_healthy_database_is_asked_at_every_fourth_poll():
    database = Database()
    assert [await database.poll() for _ in range(12)] == [None] + ["up"] * 11
    assert database.asked == 3


async def test_while_the_cluster_is_calm_it_is_asked_at_every_tenth_poll_and_at_once_when_that_ends():
    database, asked = Database(), []
    for calm in [True] * 16 + [False]:
        await database.poll(calm=calm)
        asked.append(database.asked)
    assert asked == [1] * 10 + [2] * 6 + [3]


async def test_a_probe_that_hangs_is_neither_waited_for_nor_repeated_nor_left_behind():
    database = Database()
    database.awake.clear()
    assert [await database.poll() for _ in range(6)] == [None] + ["down"] * 5
    await database.check.close()
    assert (database.asked, database.waiting) == (1, 0)


async def test_a_late_answer_is_not_yet_a_recovery():
    database = Database(single_poll=True)
    database.awake.clear()
    assert await database.poll() == "down"
    database.awake.set()
    await asyncio.sleep(0)
    assert [await database.poll() for _ in range(2)] == ["down", "up"]


async def test_a_database_that_only_we_cannot_reach_is_up_while_the_controllers_records_arrive():
    database = Database(single_poll=True)
    database.answer = REFUSED
    polls = [(0, 5), (0, 5), (0, 6), (0, 6), (4, 7), (4, 8), (1, 8)]
    assert [await database.poll(*each) for each in polls] == ["down", "down", "up", "up", "down", "down", "up"]
    await database.check.close()


async def polled(check, at, counters, configuration=None, reply_seconds=0, probe=None):
    observation = Observation(cluster="c", at=minute(at))
    return await check.added_to(observation, configuration, counters, reply_seconds, probe, SpareTime(TIMEOUT * 100))


async def test_a_probe_that_cannot_run_is_a_gap_and_no_all_clear():
    async def probe():
        raise PollError("cannot run sacct")

    check = HealthCheck(AccountingCheck(TIMEOUT * 100, single_poll=True))
    seen = await polled(check, 0, Counters(), probe=probe)
    assert (seen.health.accounting, seen.gaps) == (None, ("accounting cannot be asked from here: cannot run sacct",))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (None, [None, "up", "up", "down", None, "down", "up"]),
        ({"SchedulerParameters": ""}, ["up", "up", "down", "down", None, "down", "up"]),
        ({"SchedulerParameters": "sched_interval=600"}, ["up", "up", "up", "up", None, "up", "up"]),
    ],
)
async def test_a_main_loop_that_no_longer_counts_has_stopped(settings, expected):
    check, configuration = HealthCheck(None), settings and build_configuration(settings)
    cycles = {0: 5, 1: 6, 5: 6, 12: 6, 13: None, 14: 0, 15: 1}
    found = [await polled(check, at, Counters(cycles=count), configuration) for at, count in cycles.items()]
    assert [each.health.scheduling for each in found] == expected


async def test_refusals_count_across_midnight_until_a_job_is_taken():
    check, found = HealthCheck(None), []
    for since, accepted, sent in [(1, 40, 90), (1, 40, 93), (2, 0, 95), (2, 0, 95), (2, 1, 99)]:
        counters = Counters(since, 1, accepted, 0, Counter(REQUEST_SUBMIT_BATCH_JOB=sent))
        found.append((await polled(check, 0, counters)).health.refused_submissions)
    assert found == [None, 3, 5, 5, 0]


async def test_the_load_is_that_since_the_last_poll_and_is_read_only_under_strain():
    def sdiag(jobs, ada):
        return parse_counters(
            f"statistics by message type\n\tPING ( 1008) count:9000000\n\tJOB_INFO ( 2003) count:{jobs}\n"
            f"statistics by user\n\troot ( 0) count:{9000000 + jobs - ada}\n\tada ( 1001) count:{ada}\n"
        )

    check = HealthCheck(None)
    polls = [(0, sdiag(0, 0), 0), (1, sdiag(10, 10), 6), (2, sdiag(6010, 5410), 6), (3, sdiag(9000, 8000), 0)]
    loads = [(await polled(check, at, each, reply_seconds=seconds)).health.load for at, each, seconds in polls]
    assert loads == [None, None, Load(per_second=100, user="ada", percent=90, request="JOB_INFO"), None]


@pytest.mark.parametrize(
    ("status", "body", "state"),
    [
        (200, b'{"jobs": []}', "up"),
        (200, b'{"errors": [{"error": "Nothing found with query"}]}', "up"),
        (200, b'{"errors": [{"error": "Unable to connect to database"}]}', "down"),
        (502, b"", "down"),
        (401, b"Authentication failure", None),
        (404, b"", None),
    ],
)
def test_slurmrestd_is_asked_for_one_job(status, body, state):
    replies = captures.newest("healthy") | {"/slurmdb/v0.0.45/job/1": (status, body)}
    assert captures.read(replies).health.accounting == state


async def test_an_error_that_is_sent_twice_keeps_its_status():
    """As slurmrestd 26.05 sends it."""

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 502 BAD GATEWAY\r\nConnection: Close\r\nContent-Length: 2\r\n\r\n{}" * 2)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        assert (await http.probe(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "/"))[0] == 502


def test_slurmrestd_gives_the_limits_as_numbers():
    conf = b'{"slurm_conf": {"MaxDBDMsgs": 20012, "MessageTimeout": 10, "SchedulerParameters": ["bf_interval=-1"]}}'
    found = captures.read(captures.newest("healthy") | {"/slurm/v0.0.45/conf": conf}).health
    assert (found.max_accounting_queue, found.timeout_seconds, found.backfill) == (20012, 10, "off")
