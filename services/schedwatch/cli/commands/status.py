"""`status` and `incidents`."""

from datetime import UTC, datetime
from pathlib import Path

from schedwatch.cli.output import print_blocks, print_json, warn
from schedwatch.cli.own_status import own_status
from schedwatch.cli.views import View, exit_status, load_views, show_reports
from schedwatch.model import words
from schedwatch.report.blocks import Block, Facts, Heading, Report
from schedwatch.report.status import cluster_facts, sight
from schedwatch.runtime.signals import run_to_end


def incidents(*, config: Path | None, json: bool, cluster: str | None) -> int:
    _, views = load_views(config, cluster)
    if unwatched := [view.name for view in views if view.latest.stamp is None]:
        warn(f"no watcher is running for {words.listing(unwatched)}, so this is from one look")
    return show_reports(json, views, {view.name: view.incidents() for view in views})


def status(*, config: Path | None, json: bool, cluster: str | None) -> int:
    loaded, views = load_views(config, cluster)
    reports, own = {view.name: _status(view) for view in views}, run_to_end(own_status(loaded))
    if json:
        print_json({"clusters": [view.header() | reports[view.name].data for view in views], **own.data})
    else:
        print_blocks([block for report in (*reports.values(), own) for block in report.blocks])
    return exit_status(views)


def _status(view: View) -> Report:
    stamp, observation, found = view.latest.stamp, view.latest.observation, view.incidents()
    if stamp:
        age = words.duration(datetime.now(UTC) - stamp.written_at)
        source = f"watched every {words.duration(stamp.interval)}; the last poll was {age} ago"
    else:
        source = "no watcher is running, so this is one poll"
    blocks: list[Block] = [Heading(f"{view.name}: {source}")]
    facts = [("Cannot be read", view.latest.error) if view.latest.error else ("Visibility", sight(view.visibility))]
    if view.state and observation:
        facts += [
            ("As of", words.moment(observation.at) if view.visibility.extent == "none" else ""),
            *cluster_facts(view.state).rows,
        ]
    return Report({"snapshot": view.state, **found.data}, [*blocks, Facts(facts), *found.blocks])
