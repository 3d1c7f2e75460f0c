"""What each type of receiver shows of a notice."""

import time

import pytest
from msgspec.structs import replace

from schedwatch.receivers.alertmanager import alert_of
from schedwatch.receivers.receiver import Site
from schedwatch.receivers.slack_blocks import message
from schedwatch.receivers.terminal import Terminal, TerminalSettings, render_notice
from tests.support import slack
from tests.support.world import World


@pytest.fixture
def notice():
    world = World(20)
    world.drain("n1")
    world.run(2)
    return world.notices[0]


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_the_explaining_incident_is_named_and_is_no_part_of_an_alerts_identity(notice):
    explained = replace(notice, explained_by="abc", explained_by_scenario="worker_health")
    plain, named = (alert_of(each, Site(), notice.at) for each in (notice, explained))
    assert (named.labels, named.annotations) == (plain.labels, plain.annotations | {"explained_by": "abc"})
    assert "explained_by" not in plain.annotations
    assert "Explained by: the worker_health incident abc" in render_notice(explained)


@pytest.mark.parametrize(
    ("json", "shown"), [(False, "Since: 2026-09-11 15:00:00 JST"), (True, "Since: 2026-09-11 06:00:00 UTC")]
)
async def test_the_terminal_shows_the_machines_zone_and_its_json_does_not(json, shown, notice, in_tokyo, capfd):
    await Terminal(TerminalSettings(name="log", type="terminal", json=json)).send([notice])
    printed = capfd.readouterr().out
    assert (shown in printed, "UTC" in printed) == (True, json)


def test_slack_shows_times_in_the_readers_zone_and_takes_no_other_markup(notice):
    odd = ("Since: 2026-09-11 06:00:00 UTC <!channel>", "Since: 2026-99-11 06:00:00 UTC")
    sent = message([replace(notice, details=(*odd, *notice.details))], Site())
    marked = [block["text"]["text"] for block in sent["blocks"] if block.get("text", {}).get("type") == "mrkdwn"]
    assert marked == ["Since: <!date^1789106400^{date_short} {time_secs}|2026-09-11 06:00:00 UTC>"]
    assert (slack.pings(sent), slack.fault_in(sent)) == (False, None)
