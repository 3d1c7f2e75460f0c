"""The commands that answer questions about the present."""

import sys
from argparse import Namespace
from collections.abc import Callable

from schedwatch.cli.views import load_views, show_reports
from schedwatch.model import words
from schedwatch.model.errors import SchedwatchError
from schedwatch.report import jobs as job_reports
from schedwatch.report import nodes as node_reports
from schedwatch.report import queues as queue_reports
from schedwatch.report.blocks import Report
from schedwatch.snapshot.analysis import Analysis

_ROWS_ON_A_TERMINAL = 50


def _ask(arguments: Namespace, answer: Callable[[Analysis], Report | None], sought: str = "") -> int:
    """`answer` gives None for a cluster that lacks what is sought."""
    _, views = load_views(arguments)
    reports = {view.name: report for view in views if view.analysis and (report := answer(view.analysis))}
    if sought and not reports and (seen := [view.name for view in views if view.analysis]):
        raise SchedwatchError(f"there is no {sought} on {words.listing(seen)}")
    return show_reports(arguments, [view for view in views if view.name in reports or view.latest.error], reports)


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
