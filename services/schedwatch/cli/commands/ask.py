"""The commands that answer questions about the present."""

import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from schedwatch.analysis.analysis import Analysis
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import warn
from schedwatch.cli.views import load_views, show_reports
from schedwatch.model import words
from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.model.typed_names import expand_nodes, no_such, split_names, suggestion
from schedwatch.report import jobs as job_reports
from schedwatch.report import nodes as node_reports
from schedwatch.report import queues as queue_reports
from schedwatch.report.blocks import Report

_ROWS_ON_A_TERMINAL = 50


class _Question:
    """Holds the names that were typed against those that the clusters have."""

    def __init__(self, config: Path | None, cluster: str | None, json: bool) -> None:
        self._json = json
        _, self.views = load_views(config, cluster)
        self.seen = {view.name: view.analysis for view in self.views if view.analysis}
        self.where = f"on {words.listing(list(self.seen))}"
        self._names_missing = False

    def known(self, names_in: Callable[[Analysis], Iterable[str]]) -> set[str]:
        return {name for analysis in self.seen.values() for name in names_in(analysis)}

    def require(self, what: str, names: list[str], found: Collection[str], *, suggest: bool = True) -> None:
        """If only some are missing, the rest are still answered."""
        if self.seen and (missing := [name for name in names if name not in found]):
            problem = no_such(what, missing, self.where, found if suggest else ())
            if missing == names:
                raise SchedwatchError(problem)
            warn(problem)
            self._names_missing = True

    def queues(self, typed: list[str]) -> list[str]:
        known = self.known(lambda analysis: analysis.queues) if typed else set()
        self.require("queue", names := split_names(typed, known), known)
        return names

    def answer(self, report_on: Callable[[Analysis], Report | None]) -> int:
        """`report_on` gives None for a cluster that lacks what is sought."""
        reports = {name: report for name, analysis in self.seen.items() if (report := report_on(analysis))}
        views = [view for view in self.views if view.name in reports or view.visibility.extent == "none"]
        return show_reports(self._json, views, reports) or (CANNOT_SEE if self._names_missing else 0)


def _has_any(analysis: Analysis, queues: list[str]) -> bool:
    return not queues or not set(queues).isdisjoint(analysis.queues)


def nodes(
    *, config: Path | None, json: bool, cluster: str | None, names: list[str], queue: list[str], buckets: bool
) -> int:
    question = _Question(config, cluster, json)
    queues, known = question.queues(queue), question.known(node_reports.node_names)
    try:
        names = expand_nodes(names, known)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    question.require("node", names, known)
    wanted = set(names)
    if (
        question.seen
        and names
        and wanted.isdisjoint(question.known(lambda found: node_reports.node_names(found, queues)))
    ):
        raise SchedwatchError(f"no such node is in queue {words.listing(queues)} {question.where}")

    def report_on(analysis: Analysis) -> Report | None:
        if not _has_any(analysis, queues) or (names and wanted.isdisjoint(node_reports.node_names(analysis, queues))):
            return None
        if buckets:
            return node_reports.buckets(analysis, queues, wanted)
        if len(names) == 1 and (found := node_reports.find_node(analysis, names[0])):
            return node_reports.node(analysis, found)
        return node_reports.nodes(analysis, queues, wanted)

    return question.answer(report_on)


def queues(*, config: Path | None, json: bool, cluster: str | None, names: list[str]) -> int:
    question = _Question(config, cluster, json)
    names = question.queues(names)

    def report_on(analysis: Analysis) -> Report | None:
        if not _has_any(analysis, names):
            return None
        return queue_reports.queue(analysis, names[0]) if len(names) == 1 else queue_reports.queues(analysis, names)

    return question.answer(report_on)


def pending(
    *, config: Path | None, json: bool, cluster: str | None, queue: list[str], user: list[str], limit: int | None
) -> int:
    question = _Question(config, cluster, json)
    queues = question.queues(queue)
    known = question.known(job_reports.users) if user else set()
    users = split_names(user, known)
    # A scheduler lists no users, so one who has no jobs is no error.
    for owner in users if question.seen else ():
        if owner not in known:
            warn(f"no job of user {owner} is listed {question.where}{suggestion(owner, known)}")
    limit = limit or (_ROWS_ON_A_TERMINAL if sys.stdout.isatty() and not json else None)
    # Clusters share one table, which may say that nothing waits only if that holds for them all.
    unsure = any(view.visibility.extent != "whole" for view in question.views)
    return question.answer(
        lambda found: (
            job_reports.pending(found, queues, users, limit, unsure=unsure) if _has_any(found, queues) else None
        )
    )


def why(*, config: Path | None, json: bool, cluster: str | None, jobs: list[str]) -> int:
    question = _Question(config, cluster, json)
    ids = job_reports.split_ids(jobs, question.known(lambda analysis: analysis.observation.jobs))

    def found_in(analysis: Analysis) -> list[str]:
        return [job_id for job_id in ids if job_reports.find_job(analysis.observation, job_id)]

    def report_on(analysis: Analysis) -> Report | None:
        found = [job_reports.find_job(analysis.observation, job_id) for job_id in ids]
        if not (reports := [job_reports.why(analysis, members) for members in found if members]):
            return None
        data = {"jobs": [report.data for report in reports]} if ids[1:] else {"job": reports[0].data}
        return Report(data, [block for report in reports for block in report.blocks])

    question.require("job", ids, question.known(found_in), suggest=False)
    return question.answer(report_on)
