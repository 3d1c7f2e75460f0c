"""A notice's id and size, and how receivers are recognised."""

import hashlib

import msgspec
import pytest
from msgspec.structs import replace

from schedwatch.alerting.receiver_keys import KnownReceiver, assign_keys
from schedwatch.model.hostlist import expand
from schedwatch.model.notice_size import MAX_NOTICE_BYTES, within_limit
from schedwatch.state.deliveries import KnownReceivers
from tests.support.world import World, configure, minute


def storm(count):
    world = World(0)
    for index in range(count):
        world.add_node(f"pool-{hashlib.sha1(bytes(index)).hexdigest()[:20]}x", state="down", cpu=1)
    return world.run(2)[0]


def test_notices_that_differ_in_anything_have_different_ids():
    notice = storm(3)
    changes = ({}, {"kind": "resolved"}, {"count": 9}, {"details": ()}, {"evidence": {}}, {"ordinal": 2})
    assert len({replace(notice, **change).with_id().id for change in changes}) == len(changes)
    assert msgspec.json.decode(msgspec.json.encode(notice), type=type(notice)).with_id() == notice


def test_a_storm_fits_the_limit_and_loses_only_names():
    whole = storm(3000)
    cut = within_limit(whole)
    assert len(msgspec.json.encode(cut)) <= MAX_NOTICE_BYTES
    assert cut == replace(whole, nodes=cut.nodes, new_nodes=cut.new_nodes, truncated=True)
    assert len(expand(cut.nodes)) > 100
    assert set(expand(cut.nodes)) < set(expand(whole.nodes))
    assert within_limit(small := storm(3)) is small


def test_long_evidence_and_details_are_cut_but_the_next_step_stays():
    notice = replace(
        storm(3), evidence={"peak": 3, "long": "x" * 10**5}, details=("🔥" * 600,) * 20 + ("Next: sinfo -R",)
    )
    cut = within_limit(notice)
    assert (len(msgspec.json.encode(cut)) <= MAX_NOTICE_BYTES, cut.details[-1], "long" in cut.evidence) == (
        True,
        "Next: sinfo -R",
        False,
    )


@pytest.mark.parametrize(
    ("now", "keys"),
    [
        ("a=1 b=2", "a b"),
        ("new=1 b=2", "a b"),
        ("a=9 b=2", "a b"),
        ("b=1 a=2", "a b"),
        ("a=1 c=1", "a c"),
        ("c=9", "c"),
    ],
)
def test_a_receiver_keeps_its_key_through_a_change_of_name_or_of_destination(now, keys):
    known = {"a": KnownReceiver("a", "1"), "b": KnownReceiver("b", "2")}
    receivers = [KnownReceiver(*each.split("=")) for each in now.split()]
    assert assign_keys(known, receivers) == dict(zip(keys.split(), receivers, strict=True))


def test_a_new_receiver_that_takes_an_old_name_gets_a_key_of_its_own():
    renamed, new = KnownReceiver("b", "1"), KnownReceiver("a", "2")
    assigned = assign_keys({"a": KnownReceiver("a", "1")}, [new, renamed])
    assert (assigned.pop("a"), list(assigned.values())) == (renamed, [new])


def test_a_new_password_is_the_same_destination_and_a_new_path_is_not():
    urls = ("https://me:one@example.org/a", "https://me:two@example.org/a", "https://me:one@example.org/b")
    first, second, third = (
        configure(f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{url}"').receivers[0].destination()
        for url in urls
    )
    assert first == second != third


@pytest.mark.parametrize(("days", "inherits"), [(7, True), (9, False)])
def test_a_receiver_that_was_removed_long_ago_leaves_its_queue_to_nobody(days, inherits):
    ops = KnownReceiver("ops", "1")
    known = KnownReceivers(receivers={"ops": ops}, removed_at={"ops": minute(0)})
    assert ("ops" in assign_keys(known.comparable(minute(days * 1440)), [ops])) == inherits
