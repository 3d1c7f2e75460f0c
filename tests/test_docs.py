"""The manual is held to the code: its examples run, its links lead somewhere, and it names every key and command."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from schedwatch.alerting.lifecycle import NoNoticeReason, NoticeReason
from schedwatch.alerting.scenario import ScenarioSettings
from schedwatch.alerting.scenarios import SCENARIOS
from schedwatch.cli.app import app
from schedwatch.cli.main import parse
from schedwatch.config.loading import SiteSettings, load_config
from schedwatch.model.notice import Notice
from schedwatch.model.reasons import Cause, ReasonCode
from schedwatch.receivers.table import RECEIVERS
from schedwatch.schedulers.source import ClusterSettings
from schedwatch.schedulers.table import SCHEDULERS
from tests.support import feeds
from tests.support.processes import free_port, schedwatch, wait_until
from tests.support.world import configure

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def examples(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def own_keys(kind, base=None):
    return set(kind.__struct_fields__) - set(base.__struct_fields__ if base else ())


NAMED_IN = [
    ("configuration.md", own_keys(SiteSettings) | own_keys(ClusterSettings) | own_keys(ScenarioSettings)),
    *(
        ("feed.md" if name == "feed" else f"schedulers/{name}.md", own_keys(kind, ClusterSettings))
        for name, kind in SCHEDULERS.items()
    ),
    *(("receivers.md", own_keys(kind) | {name}) for name, kind in RECEIVERS.items()),
    *(
        (
            f"scenarios/{name}.md",
            own_keys(each.settings, ScenarioSettings) | {"after" if name == "overcommit" else f"[detect.{name}]"},
        )
        for name, each in SCENARIOS.items()
    ),
    ("incidents.md", {*get_args(NoNoticeReason), *get_args(NoticeReason), *SCENARIOS}),
    ("diagnosis.md", {*get_args(Cause), *get_args(ReasonCode)}),
    ("consuming.md", own_keys(Notice)),
]


@pytest.mark.parametrize(("page", "names"), NAMED_IN, ids=[page for page, _ in NAMED_IN])
def test_a_page_names_everything_that_it_is_about(page, names):
    assert names - set(re.findall(r"`([^`\s]+)`", (DOCS / page).read_text())) == set()


def test_every_command_is_listed():
    nested = [f"{name} {each}" for name in app for each in app[name]]
    commands = [name for name in (*app, *nested) if not name.split()[-1].startswith("-")]
    assert [name for name in commands if f"`{name}" not in (DOCS / "commands.md").read_text()] == []


@pytest.mark.parametrize("toml", examples("toml"), ids=lambda toml: toml[:30])
def test_a_configuration_example_loads(toml):
    config = configure(toml)
    assert len(config.clusters) + len(config.receivers) == toml.count("[[")


@pytest.mark.parametrize("path", sorted((ROOT / "deploy").rglob("*.toml")), ids=lambda path: path.parent.name)
def test_a_deployments_configuration_loads(path):
    assert load_config(path).clusters


def test_every_command_line_in_an_example_parses():
    lines = [line for block in examples("sh") for line in block.splitlines() if line.startswith("schedwatch ")]
    assert len(lines) > 10
    assert all(parse(shlex.split(line.partition(" > ")[0], comments=True)[1:]) for line in lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["feed", "notice"])
def test_a_published_schema_is_current(name):
    assert json.loads(schedwatch("schema", name).stdout) == json.loads((DOCS / f"schemas/{name}.json").read_text())


def test_the_first_notice_of_each_page_is_one_of_the_demo():
    pages = [
        PAGES[0],
        *(DOCS / f"scenarios/{name}.md" for name in ("pend_stall", "worker_health", "exit_burst", "no_data")),
    ]
    shown = {line for page in pages for line in examples("text", [page])[0].splitlines()}
    assert shown - set(schedwatch("demo").stdout.splitlines()) == set()


def test_the_feed_examples_work(write, monkeypatch):
    page = [DOCS / "feed.md"]
    assert examples("python", page) == [(ROOT / "deploy/compose/toy_scheduler.py").read_text()]
    monkeypatch.chdir(ROOT)
    assert "Xid 79" in schedwatch("check", "--config", write(examples("toml", page)[0])).stdout
    seen, problems = feeds.read(write(examples("jsonl", page)[0], "f.jsonl"))
    assert (seen[-1].jobs["16[0]"].state, problems) == ("failed", [])


def test_both_consumers_get_a_notice(nats, redis, write, launch, tmp_path):
    port, secret = free_port(), "whsec_" + "A" * 32
    env = os.environ | {"HOOK_SECRET": secret, "PORT": str(port), "NATS_URL": nats.url}
    toml = (
        f'nats_url = "{nats.url}"\nredis_url = "{redis.url}"\nlisten = "127.0.0.1:0"\n'
        f'[[cluster]]\nname = "toy"\nscheduler = "feed"\ncommand = ["{sys.executable}", "{ROOT}/deploy/compose/toy_scheduler.py"]\n'
        f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "http://127.0.0.1:{port}"\nsecret = "{secret}"\n'
    )
    launch("run", "--config", write(toml)).wait_for("started")
    with (tmp_path / "heard").open("a") as heard:
        consumers = [
            subprocess.Popen([sys.executable, "-c", code], env=env, stdout=heard)
            for code in examples("python", [DOCS / "consuming.md"])
        ]
    try:
        wait_until(lambda: (tmp_path / "heard").read_text().count("opened 2 jobs in gpu") == 2, "both consumers")
    finally:
        for consumer in consumers:
            consumer.kill()
            consumer.wait()


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (DOCS / "architecture.md").read_text())
    roots = (ROOT, ROOT / "libs/schedwatch", ROOT / "services/schedwatch")
    assert named
    assert [path for path in named if not any((root / path).exists() for root in roots)] == []
