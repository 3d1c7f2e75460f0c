"""What is worked out from the last poll and the changes equals what is worked out afresh."""

from random import Random

import pytest
from msgspec.structs import replace

from schedwatch.analysis import Analysis, Snapshots, build_snapshot, summarise, with_job_history
from schedwatch.model.limits import Limit
from schedwatch.model.observation import Needs
from schedwatch.model.packing import Packer, Unpacker
from schedwatch.model.reasons import Reason
from schedwatch.model.settings import SnapshotSettings
from tests.benchmarks.churn import Churn
from tests.support.random_worlds import AMOUNTS, JOBS, NEEDS, NODES, STATES, any_world, ask_any, some
from tests.support.world import START, minute

pytestmark = pytest.mark.filterwarnings("error")

LIMITS = [
    Limit(name="MaxJobs", per="user", allowed=2),
    Limit(name="GrpTRES", user="bob", resource="cpu", allowed=9),
    Limit(name="GrpTRES", accounts=("lab",), resource="cpu", allowed=6),
    Limit(name="GrpTRESRunMins", resource="cpu", measure="booked", allowed=900),
    Limit(name="MaxTRES", per="account", resource="gpu", allowed=2),
]


def shuffled(random, observation):
    """No step may depend on the order in which a scheduler lists its jobs."""
    return replace(observation, jobs=dict(random.sample(list(observation.jobs.items()), len(observation.jobs))))


def start_any(random, world):
    needs, owner = Needs(**some(random, NEEDS, 0.01)), some(random, {"user": ["bob"], "account": ["lab"]}, 0.5)
    times = {"started_at": minute(world.now), "time_limit_seconds": 1800}
    world.start(random.choice(list(world.nodes)), some(random, AMOUNTS, 0.7), needs=needs, **owner, **times)


def change(random, world):
    """Mostly jobs come and go. Now and then something changes on which all answers rest."""
    job, node = random.choice(list(world.jobs.values())), random.choice(list(world.nodes))
    running = [each for each in world.jobs.values() if each.state == "running"]
    match random.choices(range(10), (8, 8, 3, 2, 2, 2, 0.5, 0.5, 0.3, 0.3))[0]:
        case 0:
            start_any(random, world)
        case 1 if running:
            ended = random.choice(running)
            world.jobs[ended.id] = replace(
                ended, state=random.choice(("completed", "failed")), ended_at=minute(world.now)
            )
        case 2:
            ask_any(random, world, 2)
        case 3 if len(world.jobs) > 1:
            del world.jobs[job.id]
        case 4 if job.state == "pending":
            fields = {name: value for name, value in some(random, JOBS, 0.3).items() if name != "waited"}
            world.jobs[job.id] = replace(job, reason=Reason(random.choice(("priority", "system_hold"))), **fields)
        case 5:
            name = random.choice(("blocked", "uncertain", "foreign"))
            world.set(node, planned=random.random() < 0.5, **{name: random.choice([{}, *NODES[name]])})
        case 6:
            world.set(node, state=random.choice(STATES))
        case 7:
            world.reserve(node, world.now + random.choice((2, 15)), world.now + 20, maintenance=random.random() < 0.5)
        case 8:
            world.extras["limits"] = tuple(random.sample(LIMITS, 2))
        case 9:
            world.add_node(f"n{len(world.nodes) + 1}", cpu=8)


@pytest.mark.parametrize("seed", range(30))
def test_on_any_cluster(seed):
    random = Random(seed)
    world, settings, last = any_world(random), SnapshotSettings(stall_after=minute(2) - START), None
    world.add_node("n8", ("batch", "other"), cpu=16, memory=2**35, gpu=4)
    world.extras["limits"] = tuple(random.sample(LIMITS, random.randrange(3)))
    for _ in range(6):
        ask_any(random, world, 3)
    for world.now in range(20):
        change(random, world)
        observation = world.observation()
        last, afresh = Analysis(observation, settings, last), Analysis(shuffled(random, observation), settings)
        assert summarise(last) == summarise(afresh)
        waiting = list(afresh.job_index.pending)
        causes = [
            {key: (each.cause, each.proven) for key, each in its.causes(waiting).items()} for its in (last, afresh)
        ]
        assert causes[0] == causes[1]


@pytest.mark.parametrize(("seed", "stalled"), [(0, 0.1), (1, 1), (2, 0.5)])
def test_on_a_cluster_that_churns_and_through_the_bus(seed, stalled):
    cluster, settings, last = Churn("c", 40, 300, START, seed, stalled), SnapshotSettings(), None
    packer, unpacker, snapshots = Packer(), Unpacker(), Snapshots()
    for _ in range(25):
        cluster.advance(120)
        last = with_job_history(last, cluster.observation(), settings.exit_window)
        # As a replay has it, with no columns.
        afresh = build_snapshot(shuffled(cluster.rng, last.merged()), settings)
        assert snapshots.of(unpacker.unpack(packer.pack(last)), settings) == afresh


def test_the_history_is_the_same_if_every_job_is_looked_at():
    cluster, window, last = Churn("c", 20, 200, START), minute(8) - START, None
    for _ in range(30):
        cluster.advance(30)
        previous, last = last, with_job_history(last, cluster.observation(), window)
        waiting = {job.log_key: job for job in last.jobs.values() if job.state == "pending"}
        assert {key: log[-1].reason for key, log in last.reason_logs.items()} == {
            key: job.reason for key, job in waiting.items()
        }
        ended = (
            {
                job.id
                for job in (*previous.jobs.values(), *previous.earlier_exits.values())
                if job.ended_at and job.ended_at > last.at - window
            }
            if previous
            else set()
        )
        assert {job.id for job in last.earlier_exits.values()} == ended - last.jobs.keys()


def test_the_jobs_of_highest_priority_may_be_looked_at_apart(monkeypatch):
    clusters = [Churn("c", 40, 300, START, seed, stalled=1).observation() for seed in range(5)]
    together = [build_snapshot(each, SnapshotSettings()) for each in clusters]
    monkeypatch.setattr("schedwatch.analysis.blockers._HIGHEST", 3)
    assert [build_snapshot(each, SnapshotSettings()) for each in clusters] == together
