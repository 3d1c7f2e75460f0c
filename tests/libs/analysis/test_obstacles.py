"""What is in a job's way, and the sentences that say so."""

import pytest
from msgspec.structs import replace

from schedwatch.analysis.explain.diagnosis import advise, describe_cause, describe_holding
from schedwatch.model import diagnosis as facts
from schedwatch.model.limits import License, Limit
from schedwatch.model.observation import Dependency, Needs, Queue
from schedwatch.model.reasons import Reason
from schedwatch.model.words import Clock, clip
from tests.support.world import START, World, minute

IDLE, BUSY, HALF = {"cpu": 8}, {"cpu": 8, "used": {"cpu": 8}}, {"cpu": 8, "used": {"cpu": 4}}
DOWN, DRAINED = {"cpu": 8, "state": "down", "reason": "fan"}, {"cpu": 8, "state": "drained", "reason": "disk"}
REPAIR, RESERVED, GPU = {"cpu": 8, "state": "maintenance"}, {"cpu": 8, "reserved": True}, {"cpu": 8, "gpu": 4}
FITS = "It fits now on {}, and is not being started."
SAYS = "The scheduler says that it waits because "
CAP = Limit(name="Cap", user="ada", resource="cpu", allowed=4)


def queue(**fields):
    return {"queue": fields}


@pytest.mark.parametrize(
    ("nodes", "site", "asked", "why"),
    [
        ([IDLE], {}, {"cpu": 9}, "it needs 9 CPUs on one node, and the largest has 8."),
        (
            [IDLE, {"cpu": 2}, {"cpu": 4}],
            {},
            {"cpu": 13, "nodes": 2},
            "it needs 13 CPUs on 2 nodes, and the largest 2 have 12.",
        ),
        ([IDLE] * 2, {}, {"cpu": 17, "nodes": 2}, "it needs 17 CPUs, and all its nodes together have 16."),
        ([GPU], {}, {"cpu": 8, "gpu": 5}, "it needs 5 GPUs on one node, and the largest has 4."),
        (
            [IDLE] * 2,
            {},
            {"cpu": 6, "ranks": 6, "ranks_per_node": 2, "may_spread": True},
            "it needs room for 6 tasks, and all its nodes together have room for 4.",
        ),
        (
            [IDLE] * 3,
            queue(max_cpus_per_node=2),
            {"cpu": 5, "ranks": 5, "nodes": 2},
            "it needs room for 5 tasks on 2 nodes, and the largest 2 have room for 4. "
            "The queue's jobs together may have 2 CPUs of each node.",
        ),
        (
            [IDLE, {"cpu": 2, "features": ("a",)}],
            {},
            {"cpu": 8, "ranks": 2, "nodes": 2},
            "it needs 2 nodes with 4 CPUs, and its queue has 1 that it may use.",
        ),
        (
            [{"cpu": cpu, "features": ("a", "b")} for cpu in (8, 2)],
            {},
            {"cpu": 8, "ranks": 2, "nodes": 2, "features": (("a", "b"), ("c",))},
            "it needs 2 nodes with a and b or c and 4 CPUs, and its queue has 1 that it may use.",
        ),
        (
            [{"cpu": 8, "overhead": {"cpu": 2}}],
            {},
            {"cpu": 7, "required_nodes": "n1"},
            "it needs 7 CPUs on one node, and the largest has 6. A node keeps up to 2 CPUs for the system.",
        ),
        (
            [IDLE] * 2,
            {},
            {"cpu": 2, "nodes": 2, "excluded_nodes": "n2"},
            "it needs 2 nodes, and its queue has 1 that it may use. It excludes n2.",
        ),
        (
            [IDLE],
            {},
            {"cpu": 1, "features": (("a",),)},
            "it needs 1 node with a, and its queue has none that it may use.",
        ),
        ([IDLE], {}, {"cpu": 2, "required_nodes": "n[1-2]"}, "it asks for n[1-2], which its queue lacks."),
        (
            [IDLE],
            queue(max_seconds=60),
            {"cpu": 1, "time_limit_seconds": 120},
            "it asks for 2 min, and batch allows 1 min.",
        ),
        (
            [IDLE],
            queue(max_seconds=60),
            {"cpu": 1, "time_limit_seconds": 600, "min_seconds": 120},
            "it asks for 2 min, and batch allows 1 min.",
        ),
        (
            [IDLE] * 3,
            queue(max_nodes=2, min_nodes=2, max_seconds=60),
            {"cpu": 3, "nodes": 3, "time_limit_seconds": 60},
            "it asks for 3 nodes, and batch allows 2.",
        ),
        (
            [IDLE] * 3,
            queue(max_nodes=2, min_nodes=2),
            {"cpu": 2, "nodes": 2, "max_nodes": 3},
            "it asks for 3 nodes, and batch allows 2.",
        ),
        ([IDLE], queue(min_nodes=2, max_nodes=4), {"cpu": 1}, "it asks for 1 node, and batch takes no fewer than 2."),
        (
            [BUSY],
            queue(min_nodes=2),
            {"cpu": 1, "reason": "match_fail"},
            "it asks for 1 node, and batch takes no fewer than 2.",
        ),
    ],
)
def test_what_can_never_fit(nodes, site, asked, why):
    assert World.of(*nodes, **site).tell(**asked) == ("never_fits", f"It can never fit: {why}")


@pytest.mark.parametrize(
    ("nodes", "asked", "why"),
    [
        ([HALF] * 2, {"cpu": 5}, "8 CPUs free, at most 4 on a node, and it needs 5."),
        (
            [HALF, IDLE],
            {"cpu": 10, "ranks": 2, "nodes": 2},
            "12 CPUs free, with 5 on only 1 of the 2 nodes that it needs.",
        ),
        ([HALF], {"cpu": 4, "exclusive": True}, "4 CPUs free, and it needs whole nodes."),
        (
            [HALF] * 3,
            {"cpu": 9, "ranks": 9, "nodes": 2},
            "12 CPUs free. It needs 1 on each node, and the nodes that it could take have room for 8 of its 9 tasks.",
        ),
        (
            [dict(GPU, used={"cpu": 8}), dict(GPU, used={"gpu": 4})],
            {"cpu": 1, "gpu": 1},
            "8 CPUs free, but not on the nodes that have the rest of what it needs.",
        ),
        ([dict(GPU, used={"gpu": 1})] * 2, {"cpu": 1, "gpu": 4}, "6 GPUs free, at most 3 on a node, and it needs 4."),
        ([HALF] * 3, {"cpu": 10, "nodes": 2}, "12 CPUs free, at most 4 on a node, and it needs 5."),
    ],
)
def test_what_is_free_in_pieces(nodes, asked, why):
    assert World.of(*nodes).tell(**asked) == ("fragmented", f"Enough is free, but in pieces: {why}")


@pytest.mark.parametrize(
    ("nodes", "asked", "why"),
    [
        ([DOWN] * 2, {}, 'Every node that could take it is down: n[1-2] "fan".'),
        ([dict(DOWN, reason="")], {}, "Every node that could take it is down: n1."),
        ([DRAINED, DOWN, DOWN], {}, 'Every node that could take it is unhealthy: n[1-3] "fan" and other reasons.'),
        ([DOWN, DRAINED, IDLE], {"nodes": 2, "required_nodes": "n1"}, 'It asks for a node that is down: n1 "fan".'),
        ([DOWN] * 2, {"required_nodes": "n[1-2]"}, 'It asks for nodes that are down: n[1-2] "fan".'),
        (
            [DOWN, IDLE],
            {"nodes": 2, "reason": "match_fail"},
            '1 of the 2 nodes that could take it is down: n1 "fan". It needs 2, and 1 is up.',
        ),
        (
            [DOWN, DOWN, BUSY, dict(DOWN, cpu=1)],
            {},
            '2 of the 3 nodes that could take it are down: n[1-2] "fan". The 1 that is up has no room for it.',
        ),
        (
            [DOWN] + [BUSY] * 9,
            {},
            '1 of the 10 nodes that could take it is down: n1 "fan". The 9 that are up have no room for it.',
        ),
    ],
)
def test_unhealthy_nodes(nodes, asked, why):
    assert World.of(*nodes).tell(cpu=2, **asked) == ("nodes_unhealthy", why)


@pytest.mark.parametrize(
    ("nodes", "site", "asked", "cause", "why"),
    [
        ([IDLE, BUSY, HALF, {"cpu": 1}], {}, {}, "not_started", FITS.format("n[1,3]")),
        ([IDLE] * 2, {}, {"ranks": 2, "may_spread": True, "required_nodes": "n2"}, "not_started", FITS.format("n2")),
        (
            [IDLE],
            queue(max_seconds=60, min_nodes=1, max_nodes=1),
            {"time_limit_seconds": 60, "ranks": 2, "max_nodes": 2},
            "not_started",
            FITS.format("n1"),
        ),
        ([IDLE], queue(max_seconds=0), {}, "not_started", FITS.format("n1")),
        ([BUSY], {}, {}, "full", "The queue is full: 0 of 8 CPUs free, and it needs 2."),
        (
            [DOWN] + [BUSY] * 10,
            {},
            {},
            "full",
            "The queue is full: 0 of 80 CPUs free, and it needs 2. Out of service: n1.",
        ),
        ([REPAIR] + [BUSY] * 10, {}, {}, "full", "The queue is full: 0 of 80 CPUs free, and it needs 2."),
        (
            [dict(GPU, used={"cpu": 6, "gpu": 2}, blocked={"gpu": 1}), IDLE],
            {},
            {"gpu": 2},
            "full",
            "The nodes that could take it are full: 1 of 4 GPUs free, and it needs 2. "
            "On n1, 1 GPU cannot be given out beside the shards or jobs that are there.",
        ),
        (
            [REPAIR] + [BUSY] * 9,
            {},
            {},
            "maintenance",
            "It waits for maintenance on n1, under way or due before it would end.",
        ),
        (
            [REPAIR, DOWN],
            queue(state="closed"),
            {},
            "maintenance",
            "It waits for maintenance on n1, under way or due before it would end.",
        ),
        (
            [IDLE],
            {},
            {"reason": Reason("reservation", maintenance=True)},
            "maintenance",
            "It waits for maintenance, under way or due before it would end.",
        ),
        ([RESERVED, BUSY], {}, {}, "reserved", "The nodes that it needs are reserved: n1."),
        ([BUSY | RESERVED], {}, {}, "reserved", "The nodes that it needs are reserved: n1."),
        ([BUSY | RESERVED, BUSY], {}, {}, "full", "The queue is full: 0 of 8 CPUs free, and it needs 2."),
        ([DOWN], {}, {"reservation": "mine"}, "reserved", "It waits for room in its reservation, mine."),
        ([IDLE], {}, {"reservation": "mine", "reason": "license"}, "license", SAYS + "a licence is in use."),
        (
            [dict(IDLE, state="powered_off"), dict(IDLE, state="starting"), HALF | BUSY],
            {},
            {},
            "powered_off",
            "It would fit on n[1-2], switched off by power saving. They will be started for it.",
        ),
        (
            [dict(IDLE, state="unknown"), BUSY],
            {},
            {},
            "cannot_tell",
            f"Cannot tell: it would fit on n1, whose state is unknown. {SAYS}others are ahead of it.",
        ),
        (
            [dict(IDLE, uncertain={"cpu": 7})],
            {},
            {"reason": None},
            "cannot_tell",
            "Cannot tell: it may just fit on n1. The scheduler gives no reason.",
        ),
        (
            [IDLE],
            {},
            {"reason": Reason("unknown", inferred=True)},
            "cannot_tell",
            "Cannot tell: there is room on n1. It waits because of something that schedwatch does not know (inferred).",
        ),
        (
            [{"fpga": 1}],
            {},
            {"reason": None},
            "cannot_tell",
            "Cannot tell: nothing that it asks for is reported by the nodes. The scheduler gives no reason.",
        ),
        (
            [],
            {},
            {"reason": None},
            "cannot_tell",
            "Cannot tell: no node is known to serve its queue. The scheduler gives no reason.",
        ),
        ([], {"nodes_complete": True}, {}, "no_nodes", "Its queue has no nodes at all."),
        (
            [],
            dict(queue(state="closed"), nodes_complete=True),
            {"reason": "bad_resreq"},
            "bad_request",
            SAYS + "its request is invalid or can never be met.",
        ),
        ([IDLE], queue(state="closed"), {}, "queue_closed", "batch is closed."),
        ([IDLE], queue(state="draining"), {"reason": "queue_draining"}, "queue_closed", "batch is closed."),
        ([IDLE], queue(state="unknown"), {"reason": "queue_closed"}, "queue_closed", "batch is closed."),
        ([IDLE], queue(state="draining"), {}, "not_started", FITS.format("n1")),
        ([DOWN], {}, {"reason": "limit_global"}, "quota", SAYS + "a cluster, queue or group quota is used up."),
        ([], {}, {"reason": "held", "eligible_at": minute(9)}, "chosen", SAYS + "someone holds it."),
        (
            [IDLE],
            {},
            {"reason": "deferred", "eligible_at": minute(1)},
            "chosen",
            SAYS + "it asked to start later. It may start at 06:01 UTC.",
        ),
        ([IDLE], {}, {"reason": "deferred", "eligible_at": START}, "chosen", SAYS + "it asked to start later."),
        (
            [IDLE],
            {"reservations": None},
            {"planned_at": minute(1)},
            "backfill",
            "It seems to fit now on n1, but the scheduler has planned a later start for it.",
        ),
        ([IDLE], {"reservations": None}, {"planned_at": START}, "not_started", FITS.format("n1")),
        ([IDLE], {}, {"planned_at": minute(1)}, "not_started", FITS.format("n1")),
        (
            [dict(IDLE, uncertain={"cpu": 7})],
            {},
            {"planned_at": minute(1)},
            "backfill",
            "It seems to fit now on n1, but the scheduler has planned a later start for it.",
        ),
    ],
)
def test_the_cause_and_its_words(nodes, site, asked, cause, why):
    assert World.of(*nodes, **site).tell(cpu=2, **asked) == (cause, why)


@pytest.mark.parametrize(
    ("start", "fields", "asked", "why"),
    [
        (0, {}, {}, "Reservation booked holds n1 until 08:00 UTC."),
        (
            0,
            {"users": ("ada",), "accounts": ("a", "b")},
            {},
            "Reservation booked holds n1 until 08:00 UTC. It is for user ada and accounts a, b.",
        ),
        (0, {"users": ("-ada",)}, {}, "Reservation booked holds n1 until 08:00 UTC. It is for every user but ada."),
        (
            0,
            {"maintenance": True, "users": ("ada",)},
            {},
            "It waits for maintenance: reservation booked holds n1 until 08:00 UTC.",
        ),
        (60, {}, {"time_limit_seconds": 3570}, FITS.format("n1")),
        (60, {}, {"min_seconds": 3570}, FITS.format("n1")),
        (
            60,
            {},
            {"time_limit_seconds": 3571},
            "Reservation booked takes n1 from 07:00 UTC to 08:00 UTC, before the job would end.",
        ),
        (-60, {"ends_at": START}, {}, FITS.format("n1")),
        (60, {}, {"reservation": "booked"}, "It waits for its reservation, booked, which begins at 07:00 UTC."),
        (0, {}, {"reservation": "booked", "reason": "reservation"}, "It waits for room in its reservation, booked."),
    ],
)
def test_reservations(start, fields, asked, why):
    world = World.of(IDLE, BUSY, {"cpu": 1})
    world.reserve("n3", -5, 500, name="aside")
    world.reserve("n1", start, 120)
    world.reservations["booked"] = replace(world.reservations["booked"], **fields)
    assert world.tell(cpu=2, **asked)[1] == why


@pytest.mark.parametrize(
    ("node", "site", "asked", "cause", "unread"),
    [
        (IDLE, {}, {}, "proven", []),
        (IDLE, {"limits": (CAP,)}, {}, "proven", []),
        (HALF, {}, {}, "not_started", []),
        (IDLE, {"reservations": None}, {}, "not_started", ["reservations"]),
        (IDLE, {}, {"queue": "unlisted"}, "not_started", ["whether its queue is open"]),
        (IDLE, {}, {"reason": "queue_closed"}, "not_started", ["whether its queue is open"]),
        (IDLE, {"limits": (replace(CAP, allowed=None),)}, {}, "not_started", ["limits that cannot be read"]),
        (IDLE, {"unseen_rules": ("racks",)}, {}, "proven", []),
        (
            IDLE,
            {"unseen_rules": ("racks", "taints"), "unwatched": ("taints",)},
            {"reason": "no_resource"},
            "not_started",
            ["taints", "racks"],
        ),
        (IDLE, {}, {"reason": "host_unavail"}, "cannot_tell", ["what the scheduler's reason refers to"]),
        (IDLE, {}, {"reason": Reason("host_unavail", nodes="n1")}, "proven", []),
        (IDLE, {}, {"unmodelled": "a switch"}, "cannot_tell", ["a switch"]),
        (
            IDLE,
            {},
            {"fpga": 1, "memory": 1, "tape": 0},
            "cannot_tell",
            ["fpga, which no node reports", "memory, which no node reports"],
        ),
        (IDLE, {}, {"memory": 1, "unread": ("memory",)}, "proven", []),
        (IDLE, {}, {"unread": ("excluded_nodes",)}, "cannot_tell", ["the nodes that it excludes"]),
        (IDLE, queue(min_nodes=2), {"qos": "high"}, "cannot_tell", ["whether its QOS lifts its queue's limits"]),
        (
            IDLE,
            dict(queue(min_nodes=2), policy={"exempt_qos": ("high",)}),
            {"qos": "high"},
            "cannot_tell",
            ["whether its QOS lifts its queue's limits"],
        ),
        (IDLE, dict(queue(min_nodes=2), policy={"exempt_qos": ("high",)}), {"qos": "low"}, "never_fits", []),
        (IDLE, {"refused": 1}, {}, "cannot_tell", ["jobs that cannot be seen"]),
        (IDLE, queue(allowed_qos=("high",)), {"other_queues": ("batch",)}, "cannot_tell", ["whether it may use batch"]),
        (dict(IDLE, uncertain={"cpu": 7}), {}, {}, "cannot_tell", ["how much cpu is free"]),
        (
            dict(IDLE, cpus_per_socket=1),
            {},
            {"one_socket": True},
            "cannot_tell",
            ["how the scheduler would choose its nodes and cores"],
        ),
        (HALF, {}, {"unread": ("exclusive",)}, "cannot_tell", ["whether it needs whole nodes"]),
        (HALF, {}, {"unread": ("exclusive",), "reason": "no_resource"}, "fragmented", ["whether it needs whole nodes"]),
        (HALF, {}, {"unread": ("max_nodes",), "exclusive": True}, "fragmented", []),
    ],
)
def test_what_stands_between_room_and_proof(node, site, asked, cause, unread):
    found = World.of(dict(node, queues=()), **site).why(cpu=2, **asked)
    assert ("proven" if found.proven else found.cause, list(found.not_considered)) == (cause, unread)


@pytest.mark.parametrize(
    ("site", "asked", "cause", "fact", "advice"),
    [
        ({"limits": (CAP,)}, {"cpu": 2}, "quota", "LimitReached", "Wait"),
        ({"limits": (CAP,)}, {"cpu": 5}, "bad_request", "LimitReached", "Waiting will not help"),
        (
            {"limits": (CAP,)},
            {"cpu": 5, "reason": "limit_global"},
            "bad_request",
            "LimitReached",
            "Waiting will not help",
        ),
        ({"limits": (CAP,)}, {"cpu": 2, "unread": ("exclusive",)}, "quota", "LimitReached", "If it still waits"),
        ({"limits": (CAP,)}, {"cpu": 2, "reason": "bad_resreq"}, "bad_request", "SchedulerWord", "Its owner"),
        ({}, {"cpu": 1, "licenses": {"cad": 1}}, "license", "LicenseShort", "It can start"),
        (
            {},
            {"cpu": 1, "licenses": {"cad": 3}, "reason": "license"},
            "bad_request",
            "LicenseShort",
            "Waiting will not help",
        ),
        ({}, {"reason": "dependency", "dependencies": (Dependency(job="1"),)}, "chosen", "DependencyChain", ""),
        (
            {},
            {"reason": "dependency", "dependencies": (Dependency(job="9", failed=True),)},
            "bad_request",
            "DependencyChain",
            "",
        ),
        (
            {},
            {"reason": "bad_resreq", "dependencies": (Dependency(job="9", failed=True),)},
            "bad_request",
            "DependencyChain",
            "",
        ),
        ({}, {"reason": "deferred", "restarts": 1, "eligible_at": minute(2)}, "requeued", "Requeue", "Wait"),
    ],
)
def test_a_rule_comes_with_its_figures(site, asked, cause, fact, advice):
    world = World.of(IDLE, licenses={"cad": License(total=2, used=2)}, **site)
    world.start("n1", {"cpu": 3}, needs=Needs(licenses={"cad": 2}))
    found = world.why(**asked)
    assert (found.cause, [type(each).__name__ for each in found.evidence]) == (cause, [fact])
    assert advise(found).startswith(advice)
    assert world.tell(**asked)[1].endswith(".")
    assert ("(ada, " in describe_holding(found, Clock(START))) == (cause == "quota" or fact == "LicenseShort")


@pytest.mark.parametrize(
    ("node", "other", "asked", "cause"),
    [
        (IDLE, {}, {}, "not_started"),
        (IDLE, {"state": "closed"}, {}, "full"),
        (IDLE, {"allowed_qos": ("high",)}, {}, "cannot_tell"),
        (BUSY, {"min_nodes": 2}, {"cpu": 8}, "full"),
        ({"cpu": 16}, {}, {"cpu": 9, "reason": "match_fail"}, "cannot_tell"),
        ({"cpu": 16, "used": {"cpu": 9}}, {"min_nodes": 2}, {"cpu": 9}, "never_fits"),
        (dict(IDLE, queues=("batch", "other")), {}, {"cpu": 16, "nodes": 2}, "full"),
    ],
)
def test_the_queue_that_comes_closest_decides(node, other, asked, cause):
    world = World.of(BUSY, {"queues": ("other",), **node})
    world.queues["other"] = Queue(name="other", **other)
    assert world.why(**{"cpu": 2, **asked}, other_queues=("other",)).cause == cause


def test_nodes_that_it_waits_for_in_one_queue_are_no_sure_room_in_another():
    world = World.of(dict(HALF, queues=("batch", "other")), queue={"exclusive": True})
    assert world.why(cpu=1, other_queues=("other",)).cause == "cannot_tell"


def test_a_job_may_be_held_for_naming_a_node_that_one_of_its_queues_lacks():
    world = World.of(IDLE, dict(IDLE, queues=("other",)))
    assert world.why(cpu=1, required_nodes="n2", other_queues=("other",)).cause == "cannot_tell"


def test_a_node_kept_for_one_user_may_be_more_than_a_capped_queue_may_have():
    assert World.of(IDLE, queue={"max_cpus_per_node": 2}).why(cpu=1, user_exclusive=True).cause == "cannot_tell"


def test_nodes_that_it_may_be_waiting_for_in_one_queue_are_no_sure_room_in_another():
    world = World.of(dict(IDLE, queues=("batch", "other")), queue={"max_cpus_per_node": 2})
    assert world.why(cpu=4, per_node={"cpu": 4}, queue="other").cause == "not_started"
    assert world.why(cpu=4, per_node={"cpu": 4}, other_queues=("other",)).cause == "cannot_tell"


@pytest.mark.parametrize(("waited", "cause"), [(10, "cannot_tell"), (11, "fragmented")])
def test_a_scheduler_that_has_started_another_job_since_has_found_no_room(waited, cause):
    world = World.of(IDLE)
    world.start("n1", started_at=minute(-10))
    assert world.why(cpu=1, unread=("exclusive",), waited=waited).cause == cause


@pytest.mark.parametrize(
    ("memory", "asked", "doubted"),
    [
        (7, {"cpu": 3, "ranks": 1}, True),
        (8, {"cpu": 3, "ranks": 1}, False),
        (7, {"cpu": 2, "ranks": 1}, False),
        (7, {"cpu": 3, "ranks": 3}, False),
        (7, {"cpu": 3, "ranks": 3, "ranks_per_node": 3}, True),
        (3, {"cpu": 1, "ranks": 1, "ranks_per_node": 1}, True),
        (19, {"cpu": 9, "ranks": 3}, True),
        (19, {"cpu": 6, "ranks": 2}, False),
        (19, {"cpu": 3, "ranks": 1, "ranks_per_node": 1}, False),
        (7, {"cpu": 3}, True),
        (9, {"cpu": 4}, False),
        (11, {"cpu": 3, "ranks": 1, "ranks_per_node": 1}, False),
        (7, {"cpu": 3, "memory_per": "node"}, False),
    ],
)
def test_a_node_with_memory_for_its_cpus_but_not_for_their_cores(memory, asked, doubted):
    world = World.of(*({"cpu": 16, "memory": each, "cpus_per_core": 2} for each in (memory, 64)))
    found = world.why(**{"memory": 2 * asked["cpu"], "memory_per": "cpu", "planned_at": START, **asked})
    doubt = "a node with too little memory for whole cores, which the scheduler may pick"
    assert (found.cause, found.not_considered) == (("cannot_tell", (doubt,)) if doubted else ("not_started", ()))


def test_nodes_that_others_do_not_share():
    world = World.of(IDLE, BUSY)
    world.start("n1", user="bob", id="7", needs=Needs(user_exclusive=True))
    why = "There is room on n1, but other users' jobs have asked not to share it: 7 (bob, 4 CPUs)."
    assert world.tell(cpu=2) == ("full", why)


def test_the_jobs_that_hold_what_it_needs_are_named_only_in_full():
    world = World.of(dict(GPU, used={"cpu": 1, "gpu": 4}), dict(GPU, used={"cpu": 8}), BUSY)
    job, analysis = world.ask(gpu=8, cpu=2, nodes=2, restarts=1), world.analysis()
    full = analysis.diagnose(job, in_full=True)
    assert [type(each).__name__ for each in full.evidence] == ["Shortage", "InUse", "Requeue"]
    assert describe_holding(full, Clock(START)) == "r1 (bob, 4 GPUs)"
    assert analysis.diagnose(job).evidence == full.evidence[:1]


def test_only_unhealthy_nodes_are_named_for_blame():
    assert [World.of(node).why(cpu=1).nodes for node in (DOWN, RESERVED)] == ["n1", ""]


@pytest.mark.parametrize(
    ("nodes", "site", "asked", "fact"),
    [
        ([IDLE] * 2, {}, {"required_nodes": "n[1-3]"}, facts.TooFewNodes(needed=3, found=2, required="n[1-3]")),
        (
            [IDLE] * 2,
            queue(max_nodes=1),
            {"nodes": 2},
            facts.OverQueueLimit(queue="batch", limit="max_nodes", asked=2, allowed=1),
        ),
        ([IDLE], {}, {"reservation": "mine"}, facts.Reserved(nodes="", own="mine")),
        ([IDLE, dict(IDLE, state="starting")], {}, {"nodes": 2}, facts.Room(nodes="n2", standing="powered_off")),
        ([IDLE, dict(IDLE, state="unknown")], {}, {"nodes": 2}, facts.Room(nodes="n2", standing="state_unknown")),
        ([IDLE, dict(IDLE, planned=True)], {}, {"nodes": 2}, facts.Kept(nodes="n2")),
    ],
)
def test_the_figures_that_no_sentence_shows(nodes, site, asked, fact):
    assert World.of(*nodes, **site).why(cpu=2, **asked).evidence[0] == fact


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (DOWN | RESERVED, "nodes_unhealthy"),
        (REPAIR | RESERVED, "maintenance"),
        (dict(RESERVED, state="powered_off"), "full"),
        (dict(RESERVED, queues=("other",)), "full"),
    ],
)
def test_a_reservation_is_not_blamed_for_a_node_that_it_could_not_have_anyway(node, cause):
    assert World.of(node, BUSY).why(cpu=2).cause == cause


def test_a_reason_that_names_a_node_is_believed_while_the_node_is_out():
    found = World.of(IDLE, DOWN).why(cpu=2, reason=Reason("host_unavail", nodes="n2"))
    assert found.not_considered == ("what the scheduler's reason refers to",)


@pytest.mark.parametrize(
    ("site", "asked", "unread"),
    [
        ({}, {"licenses": {"cad": 1}}, "licence cad"),
        ({"limits": (replace(CAP, enforced=False),)}, {}, "Cap of user ada"),
    ],
)
def test_a_limit_or_a_licence_that_may_hold_it_is_a_doubt(site, asked, unread):
    found = World.of(IDLE, **site).why(cpu=5, **asked)
    assert (found.cause, found.not_considered) == ("cannot_tell", (unread,))


def test_the_ends_of_the_jobs_in_its_way_are_told():
    world = World.of(IDLE, dict(IDLE, queues=("other",)))
    world.start("n1", user="bob", started_at=START, time_limit_seconds=600, needs=Needs(user_exclusive=True))
    assert world.tell(cpu=2)[1].endswith("share it: 1 (bob, 4 CPUs, ends by 06:10 UTC).")
    found = world.analysis().diagnose(world.ask(cpu=8, user="bob"), in_full=True)
    assert describe_holding(found, Clock(START)) == "1 (bob, 4 CPUs, ends by 06:10 UTC)"
    assert describe_cause(found, Clock(START)) == "The queue is full: 4 of 8 CPUs free, and it needs 8."


def test_a_long_reason_is_cut():
    why = World.of(dict(DOWN, reason="x" * 99)).tell(cpu=1)[1]
    assert why == f'Every node that could take it is down: n1 "{clip("x" * 99, 60)}".'
