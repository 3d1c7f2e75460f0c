"""From a lost link to one page and its resolve, through a whole watcher."""

from tests.support import kube, slack
from tests.support.http import Server
from tests.support.pagers import PagerDuty
from tests.support.processes import wait_until
from tests.support.watching import LISTEN, TIMERS, receiver


def test_clusters_that_go_dark_together_page_once_and_a_webhook_hears_of_each(webhook, write, launch):
    def answer(request):
        return (200, {"items": [kube.node("n1")] * ("/nodes" in request.path)}) if linked else (503, b"")

    linked = False
    with Server(answer) as fleet, PagerDuty() as pager, slack.SlackApi(second=0) as api:
        toml = LISTEN + TIMERS + receiver(webhook)
        toml += f'[[receiver]]\nname = "pager"\ntype = "pagerduty"\nurl = "{pager.url}"\nrouting_key = "{pager.routing_key}"\ngather = "200ms"\n'
        toml += f'[[receiver]]\nname = "bot"\ntype = "slack"\napi_url = "{api.url}"\ntoken = "xoxb-hunter2"\nchannel = "#ops"\npace = "0s"\ngather = "200ms"\n'
        for index in range(12):
            toml += f'[[cluster]]\nname = "c{index}"\nscheduler = "kubernetes"\nurl = "{fleet.url}/c{index}"\npoll = "500ms"\n'
        watcher = launch("run", "-c", write(toml))
        wait_until(
            lambda: any("12 clusters" in each["summary"] for each in [*pager.open.values()]), lambda: watcher.log
        )
        linked = True
        wait_until(lambda: not pager.open and len(webhook.told("resolved")) == 12, lambda: watcher.log)
        wait_until(lambda: "all 12 clusters can be seen again" in api.posts[0]["text"], lambda: watcher.log)
    assert (len({each["dedup_key"] for each in pager.events}), len(api.posts), len(webhook.told("opened"))) == (
        1,
        1,
        12,
    )
