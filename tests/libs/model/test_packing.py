import random

import msgspec
import pytest
import zstandard
from msgspec.structs import replace

from schedwatch.analysis import with_job_history
from schedwatch.model.changes import compare, revised
from schedwatch.model.codec import NewerVersionError, UnreadableError
from schedwatch.model.observation import Job, Moving, Observation
from schedwatch.model.packing import Packer, Unpacker, pack_observation, unpack, unpack_observation
from schedwatch.model.settings import SnapshotSettings
from tests.benchmarks.churn import Churn
from tests.support.world import START


def polls(count, seed=0):
    cluster, last = Churn("c", 20, 120, START, seed), None
    for _ in range(count):
        cluster.advance(30)
        yield (last := with_job_history(last, cluster.observation(), SnapshotSettings().exit_window))


@pytest.mark.parametrize("seed", range(3))
def test_each_is_whole_whichever_others_are_missed_or_come_again(seed):
    rng, packer, unpacker = random.Random(seed), Packer(), Unpacker()
    sent = [(observation, packer.pack(observation)) for observation in polls(50, seed)]
    for place, (observation, packed) in enumerate(sent):
        assert unpack(packed) == observation
        if rng.random() < 0.7:
            observation, packed = sent[max(0, place - rng.choice((0, 0, 0, 1, 20)))]
            assert unpacker.unpack(packed) == observation


def test_a_receiver_keeps_its_unchanged_records_and_the_messages_stay_small():
    packer, unpacker, last, sizes = Packer(), Unpacker(), None, []
    for observation in polls(100):
        sizes.append(len(packed := packer.pack(observation)))
        got = unpacker.unpack(packed)
        assert last is None or all(job is last.jobs[key] for key, job in got.jobs.items() if job == last.jobs.get(key))
        last = got
    assert max(sizes) < 3 * len(pack_observation(observation))


def test_a_field_that_only_a_late_record_has_is_kept():
    jobs = {str(number): Job(id=str(number), state="pending", restarts=int(number == 1100)) for number in range(1200)}
    observation = Observation(cluster="c", at=START, jobs=jobs)
    assert unpack(pack_observation(observation)) == observation


def test_other_programs_find_the_fields_that_move_in_their_records():
    (observation,) = polls(1)
    got, moving = unpack_observation(pack_observation(observation)), observation.moving
    assert {key: job.priority for key, job in got.jobs.items() if job.priority} == moving.priority
    assert {key: job.planned_at.timestamp() for key, job in got.jobs.items() if job.planned_at} == moving.planned_at
    assert {key: job.planned_nodes for key, job in got.jobs.items() if job.planned_nodes} == moving.planned_nodes
    assert {key: node.load for key, node in got.nodes.items()} == moving.load


def test_version_1_opens():
    base, now = (replace(each.merged(), moving=Moving()) for each in polls(2))
    gone = next(iter(base.jobs.keys() & now.jobs.keys()))
    now = replace(now, jobs=revised(now.jobs, {}, [gone]))
    changed, removed = compare(base.jobs, now.jobs)
    layers = {"base": base, "changes": replace(now, jobs=changed)}
    layers = {name: zstandard.compress(msgspec.msgpack.encode(layer)) for name, layer in layers.items()}
    removed = {"jobs": removed, "reason_logs": compare(base.reason_logs, now.reason_logs).removed}
    assert unpack(msgspec.msgpack.encode({"version": 1, **layers, "removed": removed})) == now


def test_a_later_version_is_named():
    with pytest.raises(NewerVersionError, match="format version 3"):
        unpack(msgspec.msgpack.encode({"version": 3, "base": b"new"}))


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table.pop("state"),
        lambda table: table["id"][0].pop(),
        lambda table: table["user"][0].pop(),
        lambda table: table["state"][0].insert(0, "asleep"),
    ],
)
def test_a_damaged_table_is_unreadable(damage):
    packed = msgspec.msgpack.decode(pack_observation(*polls(1)))
    base = msgspec.msgpack.decode(zstandard.decompress(packed["base"]))
    damage(base["jobs"])
    with pytest.raises(UnreadableError, match="not an observation"):
        unpack(msgspec.msgpack.encode(packed | {"base": zstandard.compress(msgspec.msgpack.encode(base))}))


def test_changes_are_the_same_whether_they_are_known_or_have_to_be_found():
    rng, before = random.Random(1), {}
    for _ in range(200):
        changed = {str(rng.randrange(20)): [rng.randrange(3)] for _ in range(rng.randrange(4))}
        removed = [str(rng.randrange(20)) for _ in range(rng.randrange(4))]
        after = revised(before, changed, removed)
        assert after == {key: value for key, value in before.items() if key not in removed} | changed
        known, found = compare(before, after), compare(dict(before), dict(after))
        assert (known.changed, sorted(known.removed)) == (found.changed, sorted(found.removed))
        before = after
