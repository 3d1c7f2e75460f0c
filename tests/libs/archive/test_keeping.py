"""What is kept, for how long, and what is said where the history lacks a moment."""

import random
import shutil
import stat
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from schedwatch.archive.frames import Frames, frame
from schedwatch.archive.names import Entry, entry_of, folder_of
from schedwatch.model.errors import ConfigError
from schedwatch.model.observation import Observation
from schedwatch.query import report_on
from tests.support import feeds
from tests.support.archives import Untidy, files_of
from tests.support.world import START, World, configure, minute


def watch(planter, world, minutes):
    for _ in range(minutes):
        planter.poll(world.observation())
        world.now += 1


def lack(planter, at):
    cluster = planter.past().cluster("alpha", minute(at))
    return cluster.visibility.why if cluster.is_unrecorded else None


@pytest.mark.parametrize("seed", range(3))
def test_every_moment_has_the_observation_and_the_incidents_of_its_time(plant, seed):
    planter, rng, seen = plant(poll_seconds=120), random.Random(seed), []

    def on_poll(observation):
        if rng.random() < 0.03:
            planter.restart()
        polled = planter.poll(observation)
        incidents = [(each.situation, each.state) for each in planter.pipeline.records["alpha"].incidents]
        seen.append((polled, planter.pipeline.last_good.get("alpha"), incidents))
        # The bus may bring any of them again.
        planter.take(rng.choice(seen)[0])

    Untidy(seed, on_poll).live(600)
    past = planter.past()
    for polled, good, incidents in rng.sample(seen, 80):
        found = past.cluster("alpha", polled.at + timedelta(seconds=rng.choice([0, 119])))
        assert (found.error, found.observed and found.observation) == (polled.error, good)
        assert [(each.situation.summary, each.state) for each in found.judged_incidents] == [
            (situation.summary, state) for situation, state in incidents
        ]
    # Each segment is a recording by itself.
    recorded = [each for file in files_of(planter.config, "*.jsonl.zst") for each in feeds.read(file)[0]]
    assert [(each.at, each.jobs) for each in recorded] == [(each.at, each.jobs) for each, _, _ in seen]


def test_a_moment_that_is_not_there_is_named_for_what_it_is(plant):
    planter, world = plant(), World()
    assert "Nothing has been kept" in lack(planter, 0)
    watch(planter, world, 10)
    world.now = 30
    watch(planter, world, 10)
    assert [lack(planter, at) for at in (0, 9, 12, 30, 42)] == [None] * 5
    assert lack(planter, -1) == "It begins at 2026-09-11 06:00:00 UTC."
    assert lack(planter, 13) == "It has a gap from 2026-09-11 06:09:00 UTC to 2026-09-11 06:30:00 UTC."
    assert lack(planter, 43).startswith("It ends at 2026-09-11 06:39:00 UTC")


def test_after_a_clock_is_set_back_the_later_polls_answer(plant):
    planter, world = plant(), World()
    watch(planter, world, 8)
    planter.restart()
    watch(planter, world, 2)
    world.now, world.extras = 5, {"clock_steps": 1}
    world.drain("n1")
    watch(planter, world, 10)
    found = [planter.past().cluster("alpha", minute(at)) for at in range(15)]
    assert [each.observation.nodes["n1"].state for each in found] == ["up"] * 5 + ["drained"] * 10
    assert [each.judged_at for each in found] == list(map(minute, range(15)))


def test_a_slow_poll_answers_after_the_failure_that_it_ended(plant):
    planter, world = plant(), World()
    watch(planter, world, 3)
    planter.restart()
    planter.poll(Observation(cluster="alpha", at=minute(4), error="no poll has come"))
    world.extras = {"clock_steps": 1}
    watch(planter, world, 1)
    found = [planter.past().cluster("alpha", minute(at)) for at in (3.5, 4, 5)]
    assert [(each.error, each.judged_at) for each in found] == [
        (None, minute(2)),
        ("no poll has come", minute(4)),
        (None, minute(3)),
    ]


@pytest.mark.parametrize("kind", ["jsonl", "notes"])
def test_damage_costs_no_other_segment_and_never_gives_a_wrong_answer(plant, kind):
    planter, world = plant(), World()
    for hour in range(5):
        world.drain("n1", reason=f"hour {hour}")
        watch(planter, world, 60)
    first = files_of(planter.config, f"*.{kind}.zst")[0]
    data = bytearray(first.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2000] = random.Random(0).randbytes(2000)
    first.write_bytes(data)
    past, lost = planter.past(), []
    for at in range(300):
        found = past.cluster("alpha", minute(at))
        if found.is_unrecorded:
            lost.append(at)
            assert "damaged" in found.visibility.why
        else:
            assert (found.observation.nodes["n1"].reason, found.judged_at) == (f"hour {at // 60}", minute(at))
    assert 60 < lost[0] <= lost[-1] < 180


def test_a_writer_that_finds_damage_says_so_and_goes_on(plant):
    planter, world = plant(), World()
    watch(planter, world, 5)
    for file in files_of(planter.config):
        file.write_bytes(b"rubbish")
    planter.restart()
    watch(planter, world, 2)
    assert (planter.status.problem, lack(planter, 6)) == ("", None)
    assert "is damaged" in planter.status.damage


def test_a_nearly_full_disk_is_left_to_the_state_and_the_history_goes_on_afterwards(plant, monkeypatch):
    planter, world = plant(), World()
    watch(planter, world, 5)
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage("/")._replace(total=10**10, free=10**8)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        watch(planter, world, 10)
    assert "is nearly full; make room" in planter.status.problem
    watch(planter, world, 2)
    assert (planter.status.problem, lack(planter, 4), lack(planter, 16)) == ("", None, None)
    assert "gap" in lack(planter, 10)


def test_files_that_are_deleted_under_it_cost_one_poll(plant):
    planter, world = plant(), World()
    watch(planter, world, 5)
    shutil.rmtree(files_of(planter.config)[0].parents[1])
    watch(planter, world, 3)
    assert (planter.status.problem, planter.status.since, lack(planter, 6)) == ("", minute(6), None)
    assert planter.status.bytes == sum(file.stat().st_size for file in files_of(planter.config))


def test_past_its_size_the_oldest_go_first_and_all_of_it_is_private(plant):
    planter, sizes = plant('max_size = "200 kB"', poll_seconds=120), []

    def on_poll(observation):
        planter.poll(observation)
        sizes.append(sum(file.stat().st_size for file in files_of(planter.config)))

    Untidy(0, on_poll).live(600)
    assert 130_000 < sizes[-1] == planter.status.bytes <= max(sizes) <= 200_000
    first = (planter.status.since - START) / timedelta(minutes=1)
    assert (lack(planter, first), lack(planter, 598), "begins at" in lack(planter, first - 1)) == (None, None, True)
    paths = [*files_of(planter.config), *files_of(planter.config)[0].parents[:2]]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


def test_summaries_do_not_outgrow_a_small_size_and_still_cover_the_whole_day(plant):
    planter, world = plant('max_size = "20 kB"'), World()
    for _ in range(400):
        world.jobs.clear()
        for _ in range(10):
            last = world.submit(id=f"{random.Random(world.now).getrandbits(60) + len(world.jobs)}")
        watch(planter, world, 1)
        assert sum(file.stat().st_size for file in files_of(planter.config)) == planter.status.bytes <= 20_000
    (report,) = report_on(planter.past(), None, START, minute(399)).clusters
    assert (report.since, report.seen_seconds, lack(planter, 395)) == (START, 399 * 60, None)
    world.jobs.clear()
    watch(planter, world, 1)
    assert (past := planter.past()).last_listing(past.cluster("alpha", minute(400)), last).at == minute(399)


SPOILT = {
    "empty": lambda _: b"",
    "cut": lambda data: data[: len(data) // 2 + 1],
    "foreign": lambda _: frame(b"@alpha\t\xff7\n"),
    "packed again": lambda data: frame(b"".join(Frames(data)) * 2),
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_spoilt_file_of_any_kind_is_named_and_stops_neither_reader_nor_writer(plant, how):
    planter, world = plant('keep = "4h"', poll_seconds=300), World()
    world.submit(id="7")
    for step in range(14):
        world.now = 5 * step
        planter.poll(world.observation())
        world.jobs.clear()
    for kind in ("jsonl", "notes", "parts", "jobs"):
        file = files_of(planter.config, f"*.{kind}.zst")[0]
        file.write_bytes(SPOILT[how](whole := file.read_bytes()))
        past, planter.complaints[:] = planter.past(), []
        found = past.cluster("alpha", minute(25))
        report_on(past, None, START, minute(65))
        past.last_listing(past.cluster("alpha", minute(65)), "7")
        assert ("damaged" in found.visibility.why) == (kind in ("jsonl", "notes"))
        assert kind != "parts" or how == "empty" or file.name in planter.complaints[0]
        planter.restart()
        assert not planter.take(world.observation()).problem
        file.write_bytes(whole)


def test_a_cluster_that_is_no_longer_configured_can_still_be_named(plant):
    watch(plant(), World(), 3)
    past = plant(clusters=["beta"]).past()
    assert [(each.name, each.at) for each in past.clusters("alpha", minute(2))] == [("alpha", minute(2))]
    with pytest.raises(ConfigError, match="no cluster is named gamma"):
        past.clusters("gamma", minute(2))


def test_a_replay_is_not_kept(plant):
    planter = plant()
    planter.take(replace(World().observation(), replayed=True))
    assert not files_of(planter.config)


@pytest.mark.parametrize("name", ["..", "a/b", ".hidden", "日本語" * 33, "x y%2F"])
def test_any_name_of_a_cluster_stays_within_the_folder(plant, name):
    planter = plant(clusters=[name])
    planter.poll(Observation(cluster=name, at=START, nodes=World().nodes))
    assert (len(files_of(planter.config)), planter.past().cluster(name, START).at) == (2, START)
    entry = Entry(folder_of(name), "jsonl", START, 7)
    assert entry_of(entry.name) == entry


@given(st.lists(st.binary(min_size=1, max_size=300), min_size=1, max_size=6), st.data())
def test_a_file_that_is_cut_anywhere_gives_its_whole_frames(parts, data):
    frames = [frame(part) for part in parts]
    whole = data.draw(st.integers(0, len(parts) - 1))
    cut = data.draw(st.integers(0, len(frames[whole]) - 1))
    read = Frames(b"".join(frames[:whole]) + frames[whole][:cut])
    assert (list(read), read.cut_short) == (parts[:whole], bool(cut))


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ('"2GB"', 2 * 10**9),
        ('" 500 mb "', 5 * 10**8),
        ('"1.5GiB"', 3 * 2**29),
        ('"2G"', 2 * 10**9),
        ("200000", 200_000),
    ],
)
def test_sizes_are_read_as_people_type_them(typed, size):
    assert configure(f"[history]\nmax_size = {typed}").history.max_size == size


@pytest.mark.parametrize(
    ("setting", "error"),
    [("max_size = 2", "give it a unit"), ('max_size = "1,5 GB"', "is not a size"), ('keep = "0s"', "enabled = false")],
)
def test_a_setting_that_cannot_be_meant_is_refused(setting, error):
    with pytest.raises(ConfigError, match=f"history.*{error}"):
        configure(f"[history]\n{setting}")
