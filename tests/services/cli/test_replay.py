"""demo, record, replay, backtest and debug, as commands."""

import json
import os
import pty
import select
import subprocess
from datetime import timedelta

import pytest

from schedwatch.bus import OBSERVATIONS
from schedwatch.config.loading import load_config
from schedwatch.model.observation import Observation
from schedwatch.replay.publishing import ReplayClock
from schedwatch.runtime.connections import open_jetstream
from tests.support import captures, feeds
from tests.support.http import Replies
from tests.support.processes import SCHEDWATCH, error_line, schedwatch, wait_until
from tests.support.world import START


@pytest.fixture
def story(write):
    return write(feeds.overcommit_story(), "night.jsonl")


def notices_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_demo_goes_wrong_and_recovers():
    result = schedwatch("demo", "--json")
    scenarios = {"worker_health", "pend_stall", "exit_burst", "no_data"}
    for kind in ("opened", "resolved"):
        assert {notice["scenario"] for notice in notices_of(result) if notice["kind"] == kind} >= scenarios
    assert (result.returncode, result.stderr) == (0, "")


def test_backtest_gives_a_timeline_and_totals_and_delivers_nothing(story, write, webhook):
    config = write(f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"')
    assert schedwatch("backtest", story, "--config", config).stdout == (
        "2026-09-11 06:50:50 UTC  WARNING  overcommit    opened   night: w1 holds more than it has\n"
        "2026-09-11 07:03:10 UTC  RESOLVED overcommit    resolved night: no node holds more than it has\n\n"
        "2 notices from 400 looks over 1 h 6 min; 0 incidents still open at the end.\n\n"
        "SCENARIO\tOPENED\tUPDATED\tREMINDER\tRESOLVED\novercommit\t1\t0\t0\t1\n\n"
        "RECEIVER\tNOTICES\nops\t2\n"
    )
    assert webhook.requests == []


def test_backtest_against_shows_only_what_differs(story, write):
    other = write('[detect]\nresolve_after = "5m"', "other.toml")
    differing = notices_of(schedwatch("backtest", story, "--against", other, "--json"))
    assert [(notice["only_in"], notice["at"][11:16]) for notice in differing] == [
        (str(other), "06:58"),
        ("the current settings", "07:03"),
    ]
    assert "No notice differs" in schedwatch("backtest", story, "--against", write("")).stdout


def test_no_line_of_a_piped_backtest_is_a_formula(write):
    story = write(feeds.overcommit_story().replace('"w1"', '"=w1"'), "night.jsonl")
    other = write("[detect.overcommit]\nenabled = false", "other.toml")
    lines = schedwatch("backtest", story, "--against", other, "--full").stdout.splitlines()
    cells = [cell.strip() for line in lines for cell in line.split("\t")]
    assert {cell for cell in cells if cell.startswith(("=", "+", "-"))} == {"+", "-"}
    assert any(cell.lstrip("' ").startswith("=w1: 26 of 22") for cell in cells)


def test_backtest_says_when_its_cluster_is_not_in_the_file_or_the_configuration(story, write):
    config = write('[[cluster]]\nname = "alpha"\nscheduler = "slurm"')
    assert "did you mean alpha?" in schedwatch("backtest", story, "--cluster", "alfa", "-c", config).stderr
    named = write(feeds.line(0, full=True, cluster="alpha"), "named.jsonl")
    assert "has no cluster alfa; it has alpha" in error_line(schedwatch("backtest", named, "--cluster", "alfa"))


def test_backtest_of_a_damaged_file_says_where_and_still_gives_the_rest(story, write):
    lines = story.read_text().splitlines(keepends=True)
    result = schedwatch("backtest", write("".join([*lines[:9], "{\n", *lines[10:]]), "bad.jsonl"), "--json")
    assert "bad.jsonl, line 10: " in error_line(result)
    assert len(notices_of(result)) == 2


TRANSCRIPT = """\
Session 1, 2026-09-11 06:00:00 UTC, night
  start      1 node, 1 queue, 0 jobs
(session 1, 2026-09-11 06:00:00 UTC) next
Session 40, 2026-09-11 06:06:30 UTC, night
  submitted  16[0-4] by ada to normal: 4 CPUs
  pending    16[0-4] because there is not enough free capacity
(session 40, 2026-09-11 06:06:30 UTC) step
Session 41, 2026-09-11 06:06:40 UTC, night
  dispatched 16[0-4] on w1
(session 41, 2026-09-11 06:06:40 UTC) info summary
Session:                41, 2026-09-11 06:06:40 UTC, night
Nodes:                  1 up
In use:                 20 of 22 CPUs, 0 GiB of 19.3 GiB of memory
Jobs:                   5 running, 0 pending, 0 stalled
Exits:                  0 in the last 10 min, 0 of them failed
Incidents:              none
Next eventful session:  200
(session 41, 2026-09-11 06:06:40 UTC) next
Session 200, 2026-09-11 06:33:10 UTC, night
  node       w1: up -> starting
(session 200, 2026-09-11 06:33:10 UTC) next
Session 202, 2026-09-11 06:33:30 UTC, night
  resync     a full line replaces what was known
  node       w1: starting -> up
(session 202, 2026-09-11 06:33:30 UTC) info worker w1
w1 is up
Queues:  normal
Load:    not reported
Jobs:    16[0-4]

RESOURCE  USED   CAPACITY  SHARE  HELD BY
cpu       20     22        91%    16[0-4]*4
memory    0 GiB  19.3 GiB  0%
(session 202, 2026-09-11 06:33:30 UTC) next
Session 300, 2026-09-11 06:49:50 UTC, night
  submitted  17 by ada to normal: 6 CPUs
  dispatched 17 on w1
  overcommit w1: 26 of 22 CPUs, held by 16[0-4]*4, 17*6
(session 300, 2026-09-11 06:49:50 UTC) next
Session 306, 2026-09-11 06:50:50 UTC, night
  notice     overcommit opened
    WARNING  night: w1 holds more than it has
             w1: 26 of 22 CPUs, held by 16[0-4]*4, 17*6
             Since: 2026-09-11 06:49:50 UTC
             Next: schedwatch nodes w1
(session 306, 2026-09-11 06:50:50 UTC) back 2
Session 304, 2026-09-11 06:50:30 UTC, night: nothing happens
(session 304, 2026-09-11 06:50:30 UTC) quit
"""


def test_the_debugger_walks_from_next_to_the_overcommit(story):
    typed = "".join(line.partition(") ")[2] + "\n" for line in TRANSCRIPT.splitlines() if line.startswith("("))
    result = schedwatch("debug", story, stdin=typed)
    assert (result.stdout, result.returncode) == (TRANSCRIPT, 0)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("goto 300\nexplain overcommit", "below the threshold"),
        ("goto 06:52\nexplain overcommit", "unchanged since it was announced"),
        ("goto 2026-09-11T06:55:00Z\nexplain overcommit", "if it stays clear until 2026-09-11 07:03:10 UTC"),
        ("goto 6:52\ngoto 10m ago", "Session 253"),
        ("goto 399\ngoto 6:00\ngoto in 1m", "Session 7,"),
        ("goto 5:00", "Session 400"),
        ("info node W1", "did you mean w1?"),
        ("goto 399\ngoto 305\ninfo node w1", "118% OVER CAPACITY"),
        ("goto 399\ngoto 40\nwhy 16", "16[0-4] (5 tasks) has waited 0 s"),
        ("goto 320\ninfo job 17", "exit code 1"),
        ("info queue normal", "normal is open"),
        ("break job 17\ncontinue\ncontinue", "job 17\nSession 320"),
        ("break job 16\ncontinue", "job 16\nSession 40"),
        ("break node w1\ngoto 50\ncontinue", "node w1\nSession 200"),
        ("break event resync\ncontinue", "Session 202"),
        ("break scenario overcommit\ncontinue", "Session 300"),
        ("break notice resolved\ncontinue", "resolved\nSession 380"),
        ("break notice\ndelete\ncontinue", "The file ends at session 400."),
        ("step 45\nback 999", "on w1\nSession 46"),
        ("help", "explain [SCENARIO]"),
        ("goto soon\nstep", "Error: write: goto SESSION"),
    ],
)
def test_debugger_command(story, typed, shown):
    result = schedwatch("debug", story, stdin=typed + "\n")
    assert (shown in result.stdout, result.stderr) == (True, ""), result.stdout


def test_on_a_terminal_the_debugger_completes_and_recalls(story):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [SCHEDWATCH, "debug", story], stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"}
    )
    screen = bytearray()

    def shows(wanted, times=1):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return screen.count(wanted) >= times

    try:
        for count, keys in enumerate((b"inf\two\tw\t\n", b"\x1b[A\n"), 1):
            wait_until(lambda: shows(b"(session 1,", count), lambda: bytes(screen))
            os.write(ours, keys)
            wait_until(lambda: shows(b"w1 is up", count), lambda: bytes(screen))
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def fleet(server):
    return "".join(
        f'[[cluster]]\nname = "{name}"\nscheduler = "slurm"\nurl = "{server.url}"\npoll = "200ms"\n'
        for name in ("a", "b")
    )


def test_a_fleet_is_recorded_by_polling_and_survives_a_kill(write, launch, tmp_path):
    with Replies(captures.newest("pending_reasons")) as server:
        path = tmp_path / "fleet.zst"
        recorder = launch("record", path, "--anonymize", "--config", write(fleet(server)))
        wait_until(lambda: len(server.requests) > 50, "ten polls")
        recorder.kill()
    seen, (problem,) = feeds.read(path)
    assert ({each.cluster for each in seen}, len(seen) >= 6) == ({"a", "b"}, True)
    assert all(job.user.startswith("user-") for each in seen for job in each.jobs.values())
    assert "without being closed" in problem
    assert schedwatch("backtest", path).returncode == 0
    assert "exists already" in error_line(schedwatch("record", path))


def test_record_since_takes_what_the_bus_still_holds_and_replay_refuses_a_live_namespace(
    servers_toml, write, launch, tmp_path
):
    with Replies(captures.newest("healthy")) as server:
        config = write(servers_toml + fleet(server))
        ingest = launch("serve", "ingest", "--config", config, "--listen", "127.0.0.1:0")
        wait_until(lambda: len(server.requests) > 50, "ten polls")
        assert "a live ingest feeds" in error_line(
            schedwatch("replay", write(feeds.opening(), "f.jsonl"), "--config", config)
        )
        ingest.stop()
    assert (
        schedwatch("record", tmp_path / "past.zst", "--since", "1h", "--no-follow", "--config", config).returncode == 0
    )
    seen, problems = feeds.read(tmp_path / "past.zst")
    numbers = [each.look for each in seen if each.cluster == "a"]
    assert (numbers, problems, len(numbers) >= 3) == (list(range(1, len(numbers) + 1)), [], True)


def observation_at(minute, clock_steps=0, cluster="a"):
    return Observation(cluster=cluster, at=START + timedelta(minutes=minute), clock_steps=clock_steps)


async def test_record_follows_a_clock_that_is_set_back_and_says_how_far_the_bus_reaches(servers_toml, write, tmp_path):
    config = write(servers_toml)
    bus = open_jetstream(load_config(config), "the test")
    await bus.start()
    for observation in (
        observation_at(59),
        observation_at(60),
        observation_at(61),
        observation_at(60.5),
        observation_at(2, 1),
        observation_at(62),
        observation_at(3, 1),
    ):
        await bus.publish(OBSERVATIONS, observation, OBSERVATIONS.encode(observation))
    await bus.jetstream.purge_stream(bus.layout.stream(OBSERVATIONS.name), keep=6)
    await bus.close()
    result = schedwatch("record", tmp_path / "r.jsonl", "--since", "yesterday 22:00", "--no-follow", "-c", config)
    assert (result.returncode, "does not reach back that far" in result.stderr) == (0, True)
    recorded = [json.loads(line)["at"][11:16] for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    assert recorded == ["07:00", "07:01", "06:02", "06:03"]
    assert "in the future" in error_line(schedwatch("record", tmp_path / "r.zst", "--since", "in 2h", "-c", config))


async def test_record_goes_on_after_the_bus_is_wiped_and_says_so(servers_toml, write, launch, tmp_path):
    config, path = write(servers_toml), tmp_path / "r.jsonl"
    bus = open_jetstream(load_config(config), "the test")
    await bus.start()
    for observation in map(observation_at, range(3)):
        await bus.publish(OBSERVATIONS, observation, OBSERVATIONS.encode(observation))
    recorder = launch("record", path, "--since", "1h", "-c", config)
    wait_until(lambda: path.exists() and path.read_text().count("\n") == 3, "three observations")
    stream = await bus.jetstream.stream_info(bus.layout.stream(OBSERVATIONS.name))
    await bus.jetstream.delete_stream(stream.config.name)
    await bus.jetstream.add_stream(stream.config)
    await bus.publish(OBSERVATIONS, observation_at(9), OBSERVATIONS.encode(observation_at(9)))
    await bus.close()
    wait_until(lambda: path.read_text().count("\n") == 4, lambda: recorder.log)
    assert (recorder.stop(), "has been wiped" in recorder.log, feeds.read(path)[1]) == (0, True, [])


def test_a_replay_keeps_its_pace_when_a_clock_is_set_back():
    clock = ReplayClock()
    observations = [
        observation_at(60),
        observation_at(900, 0, "b"),
        observation_at(61),
        observation_at(2, 1),
        observation_at(901, 0, "b"),
        observation_at(3, 1),
        observation_at(5, 1),
    ]
    assert [clock.advance_to(each) / timedelta(minutes=1) for each in observations] == [0, 0, 1, 1, 1, 2, 4]


def test_a_second_replay_gives_the_same_as_the_first_and_as_backtest(servers_toml, story, webhook, write, launch):
    config = write(
        f'{servers_toml}listen = "127.0.0.1:0"\n[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"'
    )
    for name in ("snapshot", "detect", "notify"):
        launch("serve", name, "--config", config)
    expected = [notice | {"replayed": True} for notice in notices_of(schedwatch("backtest", story, "--json"))]
    for runs, speed in enumerate(("max", "2000"), 1):
        assert schedwatch("replay", story, "--speed", speed, "--config", config).returncode == 0
        wait_until(lambda: len(webhook.notices) >= 2 * runs, "the notices")
    assert webhook.notices == expected * 2
