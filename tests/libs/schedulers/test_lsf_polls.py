"""A later poll of LSF gives what a first one would, and keeps what has not changed."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from schedwatch.model.errors import PollError
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.state import StoredSource
from schedwatch.store import SqliteStore, fetch
from tests.benchmarks import lsf_commands
from tests.benchmarks.churn import Churn
from tests.support import lsf
from tests.support.stand_ins import StandIns


@pytest.mark.parametrize("seed", range(3))
def test_a_later_poll_equals_a_first_one(seed, tmp_path):
    rng, cluster = random.Random(seed), Churn("lab", 12, 150, lsf.NOW, seed)
    opened = lsf.source(lsf_commands.write(cluster, tmp_path))
    for _ in range(8):
        cluster.advance(30)
        name = rng.choice(list(cluster.nodes))
        cluster.nodes[name] = replace(cluster.nodes[name], state=rng.choice(["up", "drained"]))
        commands = lsf_commands.write(cluster, tmp_path)
        for command, old, new in (
            ("bqueues -l", b"Open:Active", b"Open:Inact_Win"),
            ("bhosts -l", b"HOST  cn00001", b"HOST  renamed"),
            (lsf.JOBS, b"240.0 min", b"241.0 min"),
            (lsf.JOBS, b"Status <RUN>", b"Status <ODD>"),
            (lsf.JOBS, b"Not enough job slot(s)", b"Dispatch windows closed"),
        ):
            if rng.random() < 0.3:
                commands.answer(command, commands.output(command).replace(old, new, rng.randrange(1, 4)))
        if rng.random() < 0.2:
            whole = commands.output(lsf.JOBS)
            commands.answer(lsf.JOBS, whole[: len(whole) * 2 // 3], 255, "Connection reset\n")
            with pytest.raises(PollError):
                lsf.poll(opened, cluster.at)
            commands.answer(lsf.JOBS, whole)
        later = lsf.poll(opened, cluster.at)
        assert later == lsf.poll(lsf.source(commands), cluster.at)
        assert len(later.jobs) + later.refused_jobs == len(cluster.jobs)


def test_usage_and_counts_that_move_change_nothing_and_cost_four_commands(tmp_path):
    cluster = Churn("lab", 12, 150, lsf.NOW)
    commands = lsf_commands.write(cluster, tmp_path)
    first, before = lsf.poll(opened := lsf.source(commands)), commands.output(lsf.JOBS)
    cluster.polls += 1
    lsf_commands.write(cluster, tmp_path).take_run()
    later = lsf.poll(opened)
    assert commands.output(lsf.JOBS) != before
    assert [field for field in ("jobs", "queues", "limits") if getattr(later, field) is not getattr(first, field)] == []
    assert commands.take_run() == ["bhosts -l", "bqueues -l", lsf.JOBS, "lsload -w"]


def test_a_host_keeps_its_memory_while_it_is_down(tmp_path):
    commands = lsf.answer(StandIns(tmp_path))
    first = lsf.poll(opened := lsf.source(commands))
    lsf.answer(commands, hosts=[lsf.host("n1", "unavail"), lsf.host("n3")], hardware={"n1": ("-", "")})
    assert [node.capacity for node in lsf.poll(opened).nodes.values()] == [first.nodes["n1"].capacity] * 2


@pytest.mark.parametrize(("release", "private"), [(lsf.VOLCLAVA, False), (lsf.IBM, True)])
def test_the_dashboard_is_told_whether_jobs_may_be_private(release, private, tmp_path):
    async def stored():
        state = StoredSource(SqliteStore(tmp_path / "state.db"), "lab")
        await lsf.source(lsf.answer(StandIns(tmp_path), release=release), state).read("lab", lsf.NOW)
        try:
            return await fetch(state.store, state.key(PRIVACY), Privacy)
        finally:
            await state.store.aclose()

    assert asyncio.run(stored()).private is private
