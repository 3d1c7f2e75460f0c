"""The watch, against a real API server."""

import asyncio
import re
import signal
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from schedwatch.query.polling import poll_once
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.source import observe
from tests.labs.test_kubernetes import DEPLOY
from tests.support import kube
from tests.support.kube_lab import KubeLab, now
from tests.support.processes import freeze
from tests.support.world import configure

LIST = r"/api/v1/(nodes|pods)\?limit=500"


@pytest.fixture(scope="module", params=["10m", "100ms"])
def lab(request):
    """Where etcd often tells of its progress, bookmarks show that a watch is current. Otherwise there are none."""
    with KubeLab(f"--experimental-watch-progress-notify-interval {request.param}") as lab:
        lab.kubectl("apply", "-k", DEPLOY / "reader")
        lab.reader_token = lab.kubectl("create", "token", "schedwatch-reader", "-n", "schedwatch")
        lab.create(*(kube.node(f"n{index}") for index in range(3)))
        lab.create(*(kube.pod(f"first-{index}", nodeName="n0") for index in range(3)))
        yield lab


@asynccontextmanager
async def watching(lab, monkeypatch, token=None, timeout="60s"):
    """A later poll, which gives its observation and the kinds that it listed. A good one must equal a first poll."""
    kubeconfig = lab.write_kubeconfig("reader", token or lab.reader_token)
    (cluster,) = configure(lab.cluster_toml(extra=f'timeout = "{timeout}"', kubeconfig=kubeconfig)).clusters
    source, paths, stream = cluster.open(None), [], HttpClient.stream
    monkeypatch.setattr(HttpClient, "stream", lambda *given: paths.append(given[1]) or stream(*given))

    async def poll():
        paths.clear()
        (seen,) = await observe(source, cluster)
        listed = sorted(path.split("?")[0].split("/")[-1] for path in paths if re.match(LIST, path))
        assert seen.error or [seen] == [replace(each, at=seen.at) for each in await poll_once([cluster])]
        return seen, listed

    try:
        assert (await poll())[1] == ["nodes", "pods"]
        yield poll
    finally:
        await source.close()


async def test_changes_come_by_the_watch_and_a_quiet_kind_is_not_listed(lab, monkeypatch):
    async with watching(lab, monkeypatch) as poll:
        lab.create(kube.pod("new", nodeName="n1"))
        lab.set_status("pod", "first-0", kube.failed(now(), 3))
        lab.kubectl("delete", "pod", "first-1", "--force")
        seen, listed = await poll()
        assert (seen.jobs["default/first-0"].exit_code, "default/first-1" in seen.jobs, listed) == (3, False, [])
        lab.set_ready("n2", "False")
        seen, listed = await poll()
        assert (seen.nodes["n2"].state, listed) == ("down", [])
        for _ in range(3):
            lab.etcdctl("put", "other", "1")
            await asyncio.sleep(0.3)
            assert (await poll())[1] == []


async def test_a_restart_after_a_compaction_fails_polls_and_then_lists(lab, monkeypatch):
    async with watching(lab, monkeypatch) as poll:
        lab.create(kube.pod("unseen", nodeName="n1"))
        lab.compact()
        lab.api_server.kill()
        assert "cannot connect" in (await poll())[0].error
        lab.api_server.start()
        lab.await_api_server()
        seen, listed = await poll()
        assert ("default/unseen" in seen.jobs, listed) == (True, ["nodes", "pods"])
        lab.set_ready("n1", "Unknown")
        seen, listed = await poll()
        assert (seen.nodes["n1"].state, listed) == ("unresponsive", [])


@pytest.mark.parametrize("part", ["etcd", "api_server"])
async def test_a_control_plane_that_hangs_is_no_quiet_cluster(lab, monkeypatch, part):
    """Without its store, the API server still serves watches from its cache."""
    async with watching(lab, monkeypatch, timeout="2s") as poll:
        freeze(getattr(lab, part).process.pid)
        try:
            assert "no answer" in (await poll())[0].error
        finally:
            getattr(lab, part).process.send_signal(signal.SIGCONT)
        lab.await_api_server()
        assert (await poll())[0].error is None


async def test_an_account_that_may_only_list_goes_on_listing(lab, monkeypatch):
    lab.kubectl("create", "serviceaccount", "lister")
    lab.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=nodes,pods")
    lab.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:lister")
    async with watching(lab, monkeypatch, lab.kubectl("create", "token", "lister")) as poll:
        for name in ("listed-1", "listed-2"):
            lab.create(kube.pod(name, nodeName="n1"))
            seen, listed = await poll()
            assert (f"default/{name}" in seen.jobs, "pods" in listed) == (True, True)
