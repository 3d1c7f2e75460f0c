"""Later polls of Kubernetes: they follow a watch, and list again whenever it does not prove that it is current."""

import json
import random
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from schedwatch.model.changes import compare
from schedwatch.schedulers.kubernetes import watched
from schedwatch.schedulers.source import observe
from tests.libs.schedulers.test_kubernetes_reader import NO_MATCH, TIME, cluster
from tests.support import kube

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"
START = datetime(2026, 9, 11, 6, tzinfo=UTC)
EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "metadata": {}, "code": 410}}).encode() + b"\n"


@pytest.fixture
async def watching():
    """A server, and a poll of it that is not the first."""
    with kube.ApiServer([kube.node("n1"), kube.node("n2")], [kube.pod("a"), kube.pod("b")]) as server:
        settings = cluster(server, 'timeout = "2s"')
        source = settings.open(None)

        async def poll():
            server.requests.clear()
            return (await observe(source, settings))[0]

        await poll()
        assert sorted(server.lists) == [NODES, PODS]
        yield server, poll
        await source.close()


def any_node(rng, name):
    taints = rng.choice([[]] * 5 + [[{"key": key, "effect": "NoSchedule"}] for key in ("gpu", "spot")])
    ready, message = rng.choice([("True", ""), ("True", ""), ("False", "network not ready"), ("Unknown", "")])
    labels, cpu = {"disk": rng.choice(["ssd", "hdd"])}, "many" if name != "n0" and rng.random() < 0.1 else "8"
    node = kube.node(name, ready, cpu, labels, message=message, taints=taints, unschedulable=rng.random() < 0.2)
    node["metadata"]["creationTimestamp"] = TIME
    return node


def any_pod(rng, name):
    bound = {"nodeName": f"n{rng.randrange(6)}"}
    spec = rng.choice(
        [
            bound | {"status": {"phase": "Running"}},
            bound | {"status": kube.failed(TIME)},
            {"status": NO_MATCH, "nodeSelector": {"disk": rng.choice(["ssd", "hdd", "tape"])}},
            {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
        ]
    )
    pod = kube.pod(name, rng.choice(["1", "250m", "2", "lots"]), f"team{int(name) % 5}", **spec)
    pod["metadata"]["ownerReferences"] = [{"kind": rng.choice(["DaemonSet", "Job"]), "name": "o", "controller": True}]
    return pod


@pytest.mark.parametrize("seed", range(4))
async def test_a_later_poll_equals_a_first_one_and_keeps_what_has_not_changed(seed):
    rng, nodes, pods, last = random.Random(seed), {"n0": kube.node("n0")}, {}, None
    with kube.ApiServer() as server:
        settings = cluster(server, "page_size = 4")
        source = settings.open(None)
        for step in range(40):
            for _ in range(rng.randrange(5)):
                name = str(rng.randrange(12))
                pods[name] = rng.random() < 0.8 and any_pod(rng, name)
            for name in rng.sample([f"n{index}" for index in range(5)], rng.randrange(2)):
                nodes[name] = (name == "n0" or rng.random() < 0.8) and any_node(rng, name)
            server.objects = {NODES: [*filter(None, nodes.values())], PODS: [*filter(None, pods.values())]}
            expires = rng.random() < 0.2
            server.answer_watch = lambda lines: (200, EXPIRED if expires else b"".join(lines))
            server.requests.clear()
            (seen,) = await source.read("k", at := START + timedelta(seconds=30 * step))
            assert not server.lists or expires or not step
            (fresh,) = await (other := settings.open(None)).read("k", at)
            await other.close()
            assert replace(seen, refusal="") == replace(fresh, refusal="")
            for before, now in ((last.jobs, seen.jobs), (last.nodes, seen.nodes)) if last else ():
                assert all(before[key] is record for key, record in now.items() if before.get(key) == record)
                assert before is now or compare(before, now) is compare(before, now)
            last = seen
        await source.close()


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda lines: (200, b""), id="ends with nothing"),
        pytest.param(lambda lines: (200, EXPIRED), id="expired"),
        pytest.param(lambda lines: (410, b""), id="gone"),
        pytest.param(lambda lines: (429, b""), id="busy"),
        pytest.param(lambda lines: (200, b"<html>\n"), id="no events"),
        pytest.param(lambda lines: (200, lines[0][:20], {"Content-Length": 9999}), id="dropped"),
        pytest.param(lambda lines: threading.Event().wait(1) or (200, b""), id="silent"),
        pytest.param(
            lambda lines: (200, b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"5"}}}\n'), id="behind"
        ),
    ],
)
async def test_a_watch_that_proves_nothing_is_not_taken_for_a_quiet_cluster(watching, answer):
    server, poll = watching
    server.answer_watch = answer
    server.objects = {NODES: [kube.node("n1", "False"), kube.node("n2")], PODS: [kube.pod("a"), kube.pod("c")]}
    seen = await poll()
    assert (seen.error, seen.nodes["n1"].state, list(seen.jobs)) == (None, "down", ["default/a", "default/c"])


async def test_a_watch_that_ends_early_goes_on_from_its_last_event(watching):
    server, poll = watching
    server.answer_watch = lambda lines: (200, lines[0])
    server.objects[PODS] = [kube.pod(name) for name in "cde"]
    assert (list((await poll()).jobs), server.lists) == (["default/c", "default/d", "default/e"], [])


async def test_a_lost_event_shows_in_the_servers_count(watching):
    server, poll = watching
    server.answer_watch = lambda lines: (200, lines[-1])
    server.objects[PODS] = [kube.pod(name) for name in "abc"]
    assert (len((await poll()).jobs), server.lists) == (3, [PODS])


async def test_a_quiet_cluster_is_seen_only_while_its_server_answers(watching):
    server, poll = watching
    assert ((await poll()).error, server.lists) == (None, [])
    server.answer = lambda _: (503, b"")
    assert "answered 503 for nodes" in (await poll()).error


async def test_a_store_that_was_restored_is_listed_again(watching):
    server, poll = watching
    server.objects[NODES], server.version = [kube.node("n1", "False"), kube.node("n2")], 1
    assert (await poll()).nodes["n1"].state == "down"


@pytest.fixture
def skip_time(monkeypatch):
    clock = SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    monkeypatch.setattr(watched, "time", clock)
    return lambda seconds: setattr(clock, "skipped", clock.skipped + seconds)


@pytest.mark.parametrize("sign", ["another count", "a late answer", "five minutes"])
async def test_a_servers_cache_that_stands_still_is_believed_until_there_is_a_sign(watching, skip_time, sign):
    server, poll = watching
    server.cached_version, server.answer_watch = server.version, lambda _: (200, b"")
    server.version += 1
    assert ((await poll()).error, server.lists) == (None, [])
    server.objects[NODES] = [kube.node("n1", "False"), kube.node("n2")][: 1 if sign == "another count" else 2]
    if sign == "a late answer":
        answer = server.answer
        server.answer = lambda request: skip_time(3) or answer(request)
    skip_time(300 if sign == "five minutes" else 0)
    assert (await poll()).nodes["n1"].state == "down"


async def test_it_lists_again_now_and_then(watching, skip_time):
    server, poll = watching
    skip_time(3600)
    assert ((await poll()).error, sorted(server.lists)) == (None, [NODES, PODS])
    assert ((await poll()).error, server.lists) == (None, [])


async def test_an_account_that_may_only_list_is_not_refused_at_each_poll(watching):
    server, poll = watching
    server.answer_watch = lambda _: (403, b"")
    # One request of each poll looks for Kueue.
    for names, requests in (("ac", 9), ("ad", 3)):
        server.objects[PODS] = [kube.pod(name) for name in names]
        assert ([job.name for job in (await poll()).jobs.values()], len(server.requests)) == ([*names], requests)


async def test_a_bad_object_stays_refused_until_it_is_mended(watching):
    server, poll = watching
    counts = []
    for cpu in ("lots", "lots", "1"):
        server.objects[PODS] = [kube.pod("a", cpu), kube.pod("b")]
        seen = await poll()
        counts.append((len(seen.jobs), seen.refused_jobs, "'lots'" in seen.refusal, server.lists))
    assert counts == [(1, 1, True, []), (1, 1, True, []), (2, 0, False, [])]


async def test_a_pods_wait_counts_from_the_last_poll_that_saw_its_gate(watching):
    server, poll = watching
    server.objects[PODS] = [kube.pod("p", schedulingGates=[{"name": "g"}])]
    await poll()
    gated = await poll()
    for status in (None, NO_MATCH):
        server.objects[PODS] = [kube.pod("p", status=status)]
        assert (await poll()).jobs["default/p"].eligible_at == gated.at
