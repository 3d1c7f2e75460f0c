"""Full disks and interruptions: one line, exit status 3, and no file that passes for whole."""

import os
import signal
import subprocess
import sys

import pytest

from schedwatch.replay.output import FeedOutput
from tests.support import captures, feeds
from tests.support.http import Replies
from tests.support.processes import SCHEDWATCH, environment, error_line, schedwatch, wait_until, with_room_for

ON_A_FULL_DISK = ("sh", "-c", 'exec "$@" > /dev/full', "-")


def accounting(count):
    rows = (f"{job}|FAILED|{1_700_000_000 + job * 600}|{1_700_000_300 + job * 600}\n" for job in range(count))
    return "JobID|State|Submit|End\n" + "".join(rows)


@pytest.mark.parametrize(
    "typed", ["--help", "--version", "schema feed", "demo", "backtest f", "debug f", "import sacct j"]
)
def test_standard_output_is_full(typed, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(feeds.opening(), "f")
    write(accounting(1), "j")
    assert "No space left" in error_line(schedwatch(*typed.split(), stdin="", under=ON_A_FULL_DISK))


def test_the_status_is_3_even_if_the_error_cannot_be_written():
    assert schedwatch("schema", "feed", under=("sh", "-c", 'exec "$@" > /dev/full 2>&1', "-")).returncode == 3


def test_a_bug_is_not_taken_for_a_finding():
    broken = "from schedwatch.cli import main; from schedwatch.config import loading; loading.parse_config = None; raise SystemExit(main.main())"
    result = subprocess.run([sys.executable, "-c", broken, "check"], env=environment(), capture_output=True, text=True)
    assert "TypeError" in error_line(result)


@pytest.mark.parametrize("name", ["h.zst", "h.jsonl"])
def test_an_import_that_finds_no_room_leaves_nothing(name, write, tmp_path):
    jobs = write(accounting(50), "jobs.txt")
    result = schedwatch("import", "sacct", jobs, "-o", tmp_path / name, under=with_room_for(200))
    assert (f"cannot write {tmp_path / name}" in error_line(result), list(tmp_path.iterdir())) == (True, [jobs])


@pytest.mark.parametrize("name", ["h.zst", "h.jsonl", "standard output"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_interrupted_import_leaves_nothing_that_reads_as_whole(name, stop, write, tmp_path):
    command, piped = [SCHEDWATCH, "import", "sacct", write(accounting(10_000), "jobs.txt")], name == "standard output"
    with (tmp_path / ("h.out" if piped else "unused")).open("wb") as output:
        importer = subprocess.Popen(
            command if piped else [*command, "-o", tmp_path / name],
            stdout=output,
            env=environment(),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    wait_until(lambda: any(path.stat().st_size > 2000 for path in tmp_path.glob("h.*")), "the first lines")
    importer.send_signal(stop)
    assert (importer.wait() in (128 + stop, -stop), (tmp_path / name).exists()) == (True, False)
    left = [feeds.read(path)[1][-1] for path in tmp_path.glob("h.*")]
    assert ["cut short" in problem for problem in left] == ([True] if piped or stop == signal.SIGKILL else [])


@pytest.mark.parametrize("name", ["r.zst", "r.jsonl"])
def test_a_recording_that_failed_keeps_its_lines_and_is_not_closed(name, tmp_path):
    def fail(*lines):
        with FeedOutput(tmp_path / name) as output:
            for line in lines:
                output.write(line.encode())
            raise TimeoutError

    with pytest.raises(TimeoutError):
        fail()
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(TimeoutError):
        fail(feeds.opening(), feeds.line(10))
    seen, (problem,) = feeds.read(tmp_path / name)
    assert (len(seen), "cut short" in problem) == (2, True)


def test_record_finds_no_room(write, tmp_path):
    with Replies(captures.newest("healthy")) as server:
        config = write(f'[[cluster]]\nname = "a"\nscheduler = "slurm"\nurl = "{server.url}"')
        typed = ["record", tmp_path / "r.jsonl", "-c", config, "--log-level", "warning"]
        assert "cannot write" in error_line(schedwatch(*typed, under=with_room_for(100)))


def test_the_debugger_finds_no_room(write):
    # SQLite keeps the first 2 MB in memory.
    lines = (feeds.opening(second, [feeds.worker(reason=os.urandom(50_000).hex())]) for second in range(100))
    result = schedwatch("debug", write("".join(lines), "f.jsonl"), stdin="continue\n", under=with_room_for(100))
    assert "cannot write a temporary file" in error_line(result)
