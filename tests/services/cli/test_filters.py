"""Lists and names on the command line, and the tables that come back."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from schedwatch.cli.main import parse
from schedwatch.query.silences import NAMED_BY
from schedwatch.report.blocks import Facts, Heading, Table, render
from tests.support import feeds
from tests.support.processes import error_line, schedwatch, wait_until


@pytest.fixture
def cluster(write):
    """Writes the configuration of a cluster with these jobs."""

    def configure(*jobs):
        nodes = [feeds.worker(f"gpu0{number}", queues=["gpu"]) for number in (1, 2, 3)] + [feeds.worker("n1")]
        line = {"at": datetime.now(UTC).isoformat(), "full": True, "nodes": nodes, "jobs": jobs}
        path = write(json.dumps(line | {"queues": [{"name": "long jobs"}]}) + "\n", "feed.jsonl")
        return write(f'listen = "127.0.0.1:0"\n[[cluster]]\nname = "alpha"\nscheduler = "feed"\npath = "{path}"\n')

    return configure


@pytest.fixture
def config(cluster):
    both = feeds.pending("3", user="cy", other_queues=["gpu"])
    return cluster(feeds.pending("1", user="ann"), feeds.pending("2", user="bob", queue="gpu"), both)


@pytest.mark.parametrize(
    ("typed", "firsts"),
    [
        (["pending", "--user", "ann,bob"], ["1", "2"]),
        (["pending", "--user", "ann", "--user", "cy"], ["1", "3"]),
        (["pending", "--queue", "gpu, normal"], ["1", "2", "3"]),
        (["nodes", "gpu[01-02]"], ["gpu[01-02]"]),
        (["nodes", "gpu01", "n1", "--queue", "gpu"], ["gpu01"]),
        (["queues", "long jobs", "gpu"], ["gpu", "long jobs"]),
    ],
)
def test_a_list_selects_each_of_its_names(config, typed, firsts):
    result = schedwatch(*typed, "-c", config)
    assert ([line.split("\t")[0] for line in result.stdout.splitlines()[1:]], result.stderr) == (firsts, "")


def test_the_jobs_that_are_there_are_explained_and_the_rest_are_named(config):
    result = schedwatch("why", "1,9", "2", "--json", "-c", config)
    assert [job["id"] for job in json.loads(result.stdout)["clusters"][0]["jobs"]] == ["1", "2"]
    assert error_line(result) == "schedwatch: there is no job 9 on alpha"


def test_ids_of_dead_letters_may_have_commas():
    assert parse(["dead-letters", "drop", "1,2", "3"]).bound.arguments["ids"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("pending --queue GPU", "no queue GPU on alpha; case matters, so did you mean gpu?"),
        ("pending --limit 0", "from 1 up"),
        ("pending --user ,", "names nothing"),
        ("nodes n11", "did you mean n1?"),
        ("nodes gpu[01-03", "is not closed"),
        ("nodes n1 --queue gpu", "no such node is in queue gpu"),
        ("silence add --scenario no_data --queue gpu", "name no queue"),
        ("silence add --scenario pend_stall --nodes n1", "--nodes goes with worker_health"),
        ("silence add --scenario self_health --cluster alpha", "about schedwatch itself"),
        ("silence add --scenario no_data --cluster schedwatch", "has only self_health"),
        ("silence add --nodes gpu[01-03", "is not closed"),
        ("silence add --cluster alpha --queue=", "names nothing"),
    ],
)
def test_what_can_match_nothing_is_refused(config, typed, advice):
    rest = ["--for", "1h", "-m", "work"] if typed.startswith("silence") else []
    assert advice in error_line(schedwatch(*typed.split(), *rest, "-c", config))


def test_no_job_is_said_to_wait_only_of_what_was_asked_and_seen(config, cluster):
    result = schedwatch("pending", "--user", "Ann", "--queue", "normal", "-c", config)
    assert (result.stdout, result.returncode) == ("No job of Ann is waiting in normal.\n", 0)
    assert "did you mean ann?" in result.stderr
    assert schedwatch("pending", "-c", cluster()).stdout == "No job is waiting.\n"
    assert schedwatch("pending", "-c", cluster({"id": "1", "state": 5})).stdout == "No waiting job can be seen.\n"


def test_a_silence_is_checked_against_the_last_observation_without_the_scheduler(config, launch, tmp_path):
    def add(*options):
        return schedwatch("silence", "add", *options, "--for", "1h", "-m", "work", "--json", "-c", config)

    assert "not checked" in add("--nodes", "n1").stderr
    watcher = launch("run", "-c", config)
    wait_until(lambda: add("--nodes", "n1").stderr == "", "a stored observation")
    watcher.stop()
    (tmp_path / "feed.jsonl").unlink()
    assert "did you mean gpu02?" in error_line(add("--nodes", "cloud1 GPU02"))
    may_come = add("--nodes", "gpu03 gpu04")
    assert json.loads(may_come.stdout)["silences"][0]["nodes"] == "gpu[03-04]"
    assert "there is no node gpu04" in may_come.stderr
    added = json.loads(add("--queue", "gpu,normal").stdout)["silences"]
    assert [silence["queue"] for silence in added] == ["gpu", "normal"]
    left = schedwatch("silence", "expire", ",".join(silence["id"] for silence in added), "-c", config)
    assert (left.returncode, "queue" in left.stdout) == (0, False)
    assert add("--cluster", "schedwatch").returncode == 0


def test_silences_know_which_scenarios_name_nodes_and_queues(write):
    story = write(feeds.overcommit_story(), "night.jsonl")
    output = schedwatch("demo", "--json").stdout + schedwatch("backtest", story, "--json").stdout
    notices = list(map(json.loads, output.splitlines()))
    assert {notice["scenario"] for notice in notices if notice["nodes"]} == set(NAMED_BY["nodes"])
    assert {notice["scenario"] for notice in notices if notice["scope"]} <= set(NAMED_BY["queue"])


def test_a_silence_ends_at_the_next_such_time_on_the_readers_clock(config):
    typed = ["silence", "add", "--all", "--until", "18:00", "-m", "work", "--json", "-c", config]
    result = schedwatch(*typed, env={"TZ": "Asia/Tokyo"})
    ends_at = datetime.fromisoformat(json.loads(result.stdout)["silences"][0]["ends_at"])
    assert f"{ends_at.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M}" == "18:00"
    assert timedelta() < ends_at - datetime.now(UTC) <= timedelta(days=1)
    assert f"18:00:00 JST ({ends_at:%Y-%m-%d} 09:00:00 UTC)" in result.stderr


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "  =1", '"=1", set by ann', "\uff1d1"])
def test_a_piped_report_holds_no_formula(text):
    blocks = [Heading(text), Facts([("Name", text)]), Table(["a", "b"], [[text, text]]), text]
    cells = [cell for line in render(blocks, aligned=False) for cell in line.split("\t")]
    assert (cells.count(f"'{text}"), text in cells) == (5, False)
    assert "'" not in "".join(render(blocks, aligned=True))


def test_figures_stay_figures():
    row = ["-5", "+1,200.5", "-3%", "-", "a=b"]
    assert list(render([Table(row, [row])], aligned=False))[1].split("\t") == row
