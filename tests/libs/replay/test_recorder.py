import json

import pytest
import zstandard

from schedwatch.feed.writer import FeedWriter
from schedwatch.replay import recorder as recording_writer
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recorder import Recorder
from schedwatch.replay.seeking import read_index
from tests.support import feeds
from tests.support.world import World, configure


def record(path, polls):
    world = World()
    with FeedOutput(path) as output:
        recorder = Recorder(output, None, configure().rules_of)
        for world.now in range(polls):
            recorder.write(world.observation())
        recorder.finish()
    return path


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(recording_writer, "_MOST_IN_A_SEGMENT", 4)


def test_a_file_with_an_index_is_still_plain_zstd_and_reads_whole(tmp_path):
    path = record(tmp_path / "r.zst", 10)
    text = zstandard.ZstdDecompressor().stream_reader(path.read_bytes(), read_across_frames=True).read()
    full = [number for number, line in enumerate(text.splitlines(), 1) if json.loads(line).get("full")]
    assert [each.number for each in read_index(path)] == full == [1, 5, 9]
    observations, problems = feeds.read(path)
    assert (len(observations), problems) == (10, [])


def test_an_observation_that_cannot_be_judged_is_recorded_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(Pipeline, "step", lambda *_: 1 / 0)
    path = record(tmp_path / "r.zst", 10)
    assert (len(feeds.read(path)[0]), read_index(path)) == (10, [])


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"name":"n1"', '"name":"n[1"', "a comma or a bracket"),
        ('"submitted_at":"2026', '"submitted_at":"0001', "a time in the year 1"),
        ('"required_nodes":"n1"', '"required_nodes":"n[1"', "n[1"),
        ('"state":"up"', '"state":7', "$.nodes[0].state"),
    ],
)
def test_a_line_that_was_edited_into_nonsense_is_refused_and_the_next_is_read(write, old, new, problem):
    world = World(1)
    world.submit(needs={"required_nodes": "n1"})
    line = FeedWriter().line(world.observation()).decode()
    observations, (said,) = feeds.read(write(line.replace(old, new) + line, "r.jsonl"))
    assert (len(observations), problem in said) == (1, True)
