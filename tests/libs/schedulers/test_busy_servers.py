"""A server that says when to ask again is asked again, for as long as the poll may take."""

import time
from email.utils import formatdate

import pytest

from schedwatch.model.errors import PollError
from schedwatch.schedulers.deadline import poll_timeout
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.source import observe
from tests.support import kube
from tests.support.http import Server
from tests.support.world import configure


def busy(status=429, pause="0"):
    return status, b"slow down", {"Retry-After": pause}


async def get(*answers):
    """The outcome, and the times of the requests. The last answer is repeated."""
    with Server(lambda _: answers[min(len(server.requests), len(answers)) - 1]) as server:
        client = HttpClient(server.url)
        try:
            async with poll_timeout(30):
                outcome = (await client.get("/", {}))[0]
        except PollError as error:
            outcome = str(error)
        await client.close()
    return outcome, [request.at for request in server.requests]


async def test_it_waits_as_long_as_it_is_told():
    status, (first, second, _) = await get(busy(pause="1"), busy(503, formatdate(time.time() - 5)), (200, b""))
    assert (status, second - first >= 1) == (200, True)


@pytest.mark.parametrize(("pause", "requests"), [("0", 11), ("31", 1), ("9" * 400, 1)])
async def test_it_gives_up_with_the_cause(pause, requests):
    error, times = await get(busy(pause=pause))
    assert ("is too busy to answer (429)" in error, len(times)) == (True, requests)


@pytest.mark.parametrize("answer", [(429, b""), busy(pause="soon"), busy(403)])
async def test_any_other_answer_is_final(answer):
    status, times = await get(answer, (200, b""))
    assert (status, len(times)) == (answer[0], 1)


async def test_every_page_and_watch_of_kubernetes_is_asked_again():
    refused = set()

    def every_other(request):
        refused.symmetric_difference_update({request.path})
        return busy() if request.path in refused else api.answer(request)

    with kube.ApiServer([kube.node("n1"), kube.node("n2"), kube.node("n3")]) as api, Server(every_other) as server:
        toml = f'[[cluster]]\nname = "k"\nscheduler = "kubernetes"\nurl = "{server.url}"\npage_size = 2'
        (cluster,) = configure(toml).clusters
        source = cluster.open(None)
        (first,) = await observe(source, cluster)
        api.objects["/api/v1/nodes"] = [kube.node("n1")]
        asked = len(server.requests)
        (second,) = await observe(source, cluster)
        await source.close()
    assert (len(first.nodes), list(second.nodes)) == (3, ["n1"])
    later = [request.path for request in server.requests[asked:] if "/nodes" in request.path]
    assert (sum("watch=" in path for path in later), any("limit=2" in path for path in later)) == (2, False)


async def test_a_wait_beyond_the_clusters_timeout_fails_the_poll_at_once_with_its_cause():
    with Server(lambda _: busy(pause="9")) as server:
        toml = f'[[cluster]]\nname = "y"\nscheduler = "yunikorn"\nurl = "{server.url}"\ntimeout = "5s"'
        (cluster,) = configure(toml).clusters
        source = cluster.open(None)
        (seen,) = await observe(source, cluster)
        await source.close()
    assert "is too busy to answer (429), and says to ask again in 9 s" in seen.error
