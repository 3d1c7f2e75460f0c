"""A jump gives what stepping from the start would give, in a file and in the history."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from schedwatch.cli.recordings import play_back
from schedwatch.replay import recorder as recording_writer
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recorder import Recorder
from schedwatch.replay.recording import FeedFile, Target
from schedwatch.replay.seeking import RecordedFile, read_index
from schedwatch.replay.timeline import Timeline
from tests.support.archives import Untidy
from tests.support.world import START, configure, minute


@pytest.fixture(params=["file", "history"])
def recorded(request, plant, tmp_path, monkeypatch):
    """Two clusters, of which one joins late. It gives a function that opens them under some rules."""
    monkeypatch.setattr(recording_writer, "_MOST_IN_A_SEGMENT", 40)
    planter, polls = plant(poll_seconds=120, clusters=["alpha", "beta"]), []
    Untidy(1, polls.append).live(400)
    late = Untidy(2, lambda seen: polls.append(replace(seen, at=seen.at + timedelta(seconds=7))), "beta")
    late.now = 90
    late.live(310)
    with FeedOutput(path := tmp_path / "all.zst") as output:
        recorder = Recorder(output, None, planter.config.rules_of)
        for poll in sorted(polls, key=lambda poll: poll.at):
            recorder.write(planter.poll(poll))
        recorder.finish()
    assert len(read_index(path)) > 3

    def opened(config=planter.config):
        if request.param == "file":
            return Timeline(RecordedFile(FeedFile(path, pytest.fail), "", None, config.rules_of), config.rules_of)
        return Timeline(play_back(planter.past(), None, START, minute(500), config), config.rules_of)

    return opened


def stepped(timeline):
    results = [timeline.after(0)]
    while following := timeline.after(results[-1].number):
        results.append(following)
    return results


def test_a_jump_reads_little_and_finds_the_same(recorded, monkeypatch):
    results, rng, steps = stepped(whole := recorded()), random.Random(0), []
    assert [each.number for each in results] == list(range(1, 356))
    assert sum(len(each.notices) for each in results) > 10
    step = Pipeline.step
    monkeypatch.setattr(Pipeline, "step", lambda *given: steps.append(1) or step(*given))
    timeline = recorded()
    for wanted in [*rng.sample(results, 25), results[0], results[-1], *results[44:48]]:
        steps.clear()
        target = rng.choice([Target(number=wanted.number), Target(at=wanted.at + timedelta(seconds=1))])
        assert timeline.seek(target) == wanted
        assert len(steps) < 50
        assert timeline.observation(wanted) == whole.observation(wanted)
        assert timeline.after(wanted.number) == next(iter(results[wanted.number :]), None)
        assert timeline.before(wanted.number, 20) == results[max(0, wanted.number - 21)]


def test_under_other_rules_no_checkpoint_is_used(recorded):
    strict = configure('[detect]\nworker_health.after = "20m"\npend_stall.after = "10m"')
    results = stepped(recorded(strict))
    assert results[300].incidents != stepped(recorded())[300].incidents
    assert recorded(strict).seek(Target(number=301)) == results[300]
