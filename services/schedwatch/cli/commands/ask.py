"""The commands that answer questions about the present."""

import sys
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property

from schedwatch.cli.config import Config, load_config
from schedwatch.cli.looks import Latest, latest_looks
from schedwatch.cli.main import CANNOT_SEE
from schedwatch.cli.output import print_blocks, print_json, warn
from schedwatch.cli.own_status import own_status
from schedwatch.cli.wiring import run_to_end
from schedwatch.detect.judge import situations_now
from schedwatch.detect.lifecycle import Incident
from schedwatch.model import words
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.snapshot import ClusterState, Snapshot
from schedwatch.report import incidents as incident_reports
from schedwatch.report import jobs as job_reports
from schedwatch.report import nodes as node_reports
from schedwatch.report import queues as queue_reports
from schedwatch.report.blocks import Block, Facts, Heading, Report, Table
from schedwatch.report.status import cluster_facts
from schedwatch.snapshot.analysis import Analysis
from schedwatch.snapshot.reduce import summarise

_ROWS_ON_A_TERMINAL = 50


class View:
    """One cluster, worked out only as far as a question needs."""

    def __init__(self, latest: Latest, config: Config) -> None:
        self.latest, self.name, self.rules = latest, latest.cluster, config.rules_of(latest.cluster)
        self.analysis = Analysis(latest.observation, self.rules.snapshot) if latest.observation else None

    @cached_property
    def state(self) -> ClusterState | None:
        return summarise(self.analysis) if self.analysis else None

    def incidents(self) -> Report:
        record, observation = self.latest.record, self.latest.observation
        found: list[Incident]
        if record and record.at:
            at, found = record.at, record.incidents
        else:
            at, error = observation.at if observation else datetime.now(UTC), self.latest.error
            snapshot = Snapshot(cluster=self.name, at=at, error=error, state=None if error else self.state)
            found = incident_reports.unwatched_incidents(situations_now(snapshot, self.rules.tunings), at)
        return incident_reports.incidents(self.name, found, at, watched=record is not None)

    def header(self) -> dict[str, object]:
        observation = self.latest.observation
        return {
            "cluster": self.name,
            "at": observation and observation.at,
            "watched": self.latest.stamp is not None,
            "error": self.latest.error,
        }


def _views(arguments: Namespace) -> tuple[Config, list[View]]:
    config = load_config(arguments.config)
    views = [View(latest, config) for latest in run_to_end(latest_looks(config, config.select(arguments.cluster)))]
    for view in views:
        if (error := view.latest.error) and (stale := view.latest.observation):
            warn(f"{view.name} cannot be read, so this is as of {words.moment(stale.at)}: {error}")
        elif error:
            warn(f"{view.name} cannot be read: {error}")
        elif view.analysis and view.analysis.hidden_jobs:
            warn(f"{view.name} hides jobs from this user, so they are missing here")
        elif view.analysis and view.analysis.observation.refused:
            warn(f"{view.name} has records that cannot be read: {view.analysis.observation.refusal}")
    return config, views


def _show(arguments: Namespace, views: list[View], reports: dict[str, Report]) -> int:
    if arguments.json:
        print_json({"clusters": [view.header() | reports.get(view.name, Report({}, [])).data for view in views]})
    else:
        print_blocks(
            _joined(reports) if len(views) > 1 else [block for one in reports.values() for block in one.blocks]
        )
    return CANNOT_SEE if any(view.latest.error for view in views) else 0


def _joined(reports: dict[str, Report]) -> list[Block]:
    """Lists become one table with a column for the cluster. Anything else is headed by its cluster."""
    firsts = {name: report.blocks[0] for name, report in reports.items()}
    tables = {name: first for name, first in firsts.items() if isinstance(first, Table)}
    if not tables or len(tables) < len(reports):
        return [block for name, report in reports.items() for block in (Heading(f"[{name}]"), *report.blocks)]
    model = next(iter(tables.values()))
    rows = [[name, *row] for name, table in tables.items() for row in table.rows]
    notes = [f"{name}: {note}" for name, report in reports.items() for note in report.blocks[1:]]
    return [Table(["cluster", *model.columns], rows, model.if_empty), *notes]


def _ask(arguments: Namespace, answer: Callable[[Analysis], Report | None], sought: str = "") -> int:
    """`answer` gives None for a cluster that lacks what is sought."""
    _, views = _views(arguments)
    reports = {view.name: report for view in views if view.analysis and (report := answer(view.analysis))}
    if sought and not reports and (seen := [view.name for view in views if view.analysis]):
        raise SchedwatchError(f"there is no {sought} on {words.listing(seen)}")
    return _show(arguments, [view for view in views if view.name in reports or view.latest.error], reports)


def _in_queue(arguments: Namespace, answer: Callable[[Analysis], Report]) -> int:
    queue = arguments.queue
    return _ask(
        arguments, lambda found: answer(found) if not queue or queue in found.queues else None, f"queue {queue}"
    )


def nodes(arguments: Namespace) -> int:
    def one_node(analysis: Analysis) -> Report | None:
        found = node_reports.find_node(analysis, arguments.name)
        return node_reports.node(analysis, found) if found else None

    if arguments.name:
        return _ask(arguments, one_node, f"node {arguments.name}")
    listing = node_reports.buckets if arguments.buckets else node_reports.nodes
    return _in_queue(arguments, lambda analysis: listing(analysis, arguments.queue))


def queues(arguments: Namespace) -> int:
    arguments.queue = name = arguments.name
    return _in_queue(arguments, lambda found: queue_reports.queue(found, name) if name else queue_reports.queues(found))


def pending(arguments: Namespace) -> int:
    limit = arguments.limit or (_ROWS_ON_A_TERMINAL if sys.stdout.isatty() and not arguments.json else None)
    return _in_queue(arguments, lambda analysis: job_reports.pending(analysis, arguments.queue, arguments.user, limit))


def why(arguments: Namespace) -> int:
    def answer(analysis: Analysis) -> Report | None:
        members = job_reports.find_job(analysis.observation, arguments.job)
        if not members:
            return None
        report = job_reports.why(analysis, members)
        return Report({"job": report.data}, report.blocks)

    return _ask(arguments, answer, f"job {arguments.job}")


def incidents(arguments: Namespace) -> int:
    _, views = _views(arguments)
    if unwatched := [view.name for view in views if view.latest.stamp is None]:
        warn(f"no watcher is running for {words.listing(unwatched)}, so this is from one look")
    return _show(arguments, views, {view.name: view.incidents() for view in views})


def status(arguments: Namespace) -> int:
    config, views = _views(arguments)
    reports, own = {view.name: _status(view) for view in views}, run_to_end(own_status(config))
    if arguments.json:
        print_json({"clusters": [view.header() | reports[view.name].data for view in views], **own.data})
    else:
        print_blocks([block for report in (*reports.values(), own) for block in report.blocks])
    return CANNOT_SEE if any(view.latest.error for view in views) else 0


def _status(view: View) -> Report:
    stamp, observation, found = view.latest.stamp, view.latest.observation, view.incidents()
    if stamp:
        age = words.duration(datetime.now(UTC) - stamp.written_at)
        source = f"watched every {words.duration(stamp.interval)}; the last poll was {age} ago"
    else:
        source = "no watcher is running, so this is one poll"
    blocks: list[Block] = [Heading(f"{view.name}: {source}")]
    facts = [("Cannot be read", view.latest.error or "")]
    if view.state and observation:
        facts += [("As of", words.moment(observation.at) if view.latest.error else ""), *cluster_facts(view.state).rows]
    return Report({"snapshot": view.state, **found.data}, [*blocks, Facts(facts), *found.blocks])
