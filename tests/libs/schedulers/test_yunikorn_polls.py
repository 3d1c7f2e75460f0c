"""Later polls of YuniKorn, which use again what has not changed."""

import random
from datetime import UTC, datetime

import pytest

from schedwatch.model.changes import compare
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import Node
from schedwatch.schedulers.yunikorn.room import Room
from tests.support import yunikorn
from tests.support.http import Replies
from tests.support.world import configure

AT = datetime(2026, 9, 11, tzinfo=UTC)
NOW = int(AT.timestamp()) * 10**9
MESSAGES = ["Not enough queue quota", "Not enough user quota", "Preemption does not help", "node(s) had taint"]


def amounts(rng, most):
    return {
        name: unit * rng.randrange(most + 1)
        for name, unit in (("vcore", 1000), ("memory", 2**30))
        if rng.random() < 0.9
    }


def any_application(rng, name):
    def ask(index, **more):
        odd = rng.choice(
            [{}] * 6 + [{"priority": "x"}, {"requiredNodeId": f"n{rng.randrange(6)}"}, {"taskGroupName": "g"}]
        )
        return {"allocationKey": f"{name}-{index}", "resource": amounts(rng, 4), "requestTime": NOW} | odd | more

    return {
        "applicationID": name,
        "queueName": rng.choice(["root.a", "root.b", "root.b", "root.b", None]),
        "user": rng.choice(["ada", "lin"]),
        "applicationState": rng.choice(["Accepted", "Running"]),
        "requests": [ask(index) for index in range(rng.randrange(3))],
        "allocations": [ask(5 + index, nodeId=f"n{index}") for index in range(rng.randrange(3))],
    }


def any_polls(rng, count):
    applications, nodes, logs = {}, {}, {}
    for step in range(count):
        for name in rng.sample("abcdefgh", 2):
            applications[name] = rng.random() < 0.8 and any_application(rng, name)
        name = f"n{rng.randrange(5)}"
        sizes = {"capacity": amounts(rng, 8), "allocated": amounts(rng, 4), "occupied": amounts(rng, 1)}
        nodes[name] = rng.random() < 0.9 and {"nodeID": name, "schedulable": rng.random() < 0.9} | sizes
        listed = [*filter(None, applications.values())]
        for ask in (ask for each in listed for ask in each["requests"]):
            log, message = logs.setdefault(ask["allocationKey"], {}), rng.choice(MESSAGES)
            if rng.random() < 0.7:
                log[message] = {"message": message, "lastOccurrence": NOW + step * 50 * 10**9, "count": step}
            ask["allocationLog"] = list(log.values())
        quota = {"maxResource": amounts(rng, 9), "allocatedResource": amounts(rng, 4), "runningApps": 2}
        children = [{"queuename": "root.a", "maxRunningApps": rng.randrange(5)} | quota, {"queuename": "root.b"}]
        usage = {"queuePath": "root", "runningApplications": ["a", "b"], "maxApplications": rng.randrange(8)}
        usage |= {"maxResources": amounts(rng, 12), "resourceUsage": amounts(rng, 3)} if rng.random() < 0.3 else {}
        replies = {
            "nodes": [*filter(None, nodes.values())],
            "applications/active": rng.sample(listed, len(listed)),
            "queues": {"queuename": "root", "children": children},
            "usage/users": [{"userName": "ada", "queues": usage}, {"userName": "lin", "groups": {"c": "g", "d": "g"}}],
            "usage/groups": [{"groupName": "g", "queues": usage}],
        }
        yield {"/ws/v1/partitions": [{"name": "default"}]} | {
            f"/ws/v1/partition/default/{route}": reply for route, reply in replies.items()
        }


@pytest.mark.parametrize("seed", range(3))
async def test_a_later_poll_equals_a_first_one_and_keeps_what_has_not_changed(seed):
    with Replies({}) as server:
        (settings,) = configure(yunikorn.cluster_toml(server)).clusters
        source, last = settings.open(None), None
        for server.replies in any_polls(random.Random(seed), 40):
            (seen,) = await source.read("yk", AT)
            other = settings.open(None)
            assert [seen] == await other.read("yk", AT)
            await other.close()
            for before, now in ((last.jobs, seen.jobs), (last.nodes, seen.nodes)) if last else ():
                assert all(before[key] is record for key, record in now.items() if before.get(key) == record)
                assert before is now or compare(before, now) is compare(before, now)
            last = seen
        await source.close()


def test_room_is_what_trying_each_node_gives():
    rng = random.Random(0)

    def some(most):
        return {name: rng.randrange(most) for name in ("cpu", "memory", "gpu") if rng.random() < 0.8}

    nodes = [
        Node(
            name=f"n{index}",
            state=rng.choice(["up", "up", "down"]),
            capacity=some(9),
            allocated=some(4),
            foreign=some(2),
        )
        for index in range(40)
    ]
    room = Room(nodes)
    for request in (some(7) for _ in range(400)):
        large = [node for node in nodes if all(node.capacity.get(name, 0) >= request[name] for name in request)]
        free = [
            node.name
            for node in large
            if node.state == "up"
            and all(
                node.allocated.get(name, 0) + node.foreign.get(name, 0) + amount <= node.capacity.get(name, 0)
                for name, amount in request.items()
            )
        ]
        assert (room.count(request), set(expand(room.host_list(request)))) == ((len(free), len(large)), set(free))
        assert room.is_on("n1", request) == ("n1" in free)
