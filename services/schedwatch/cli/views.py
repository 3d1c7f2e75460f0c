"""The clusters that a question is about, and how its answers are printed."""

from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from schedwatch.alerting.judge import situations_now
from schedwatch.alerting.lifecycle import Incident
from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.snapshot import summarise
from schedwatch.analysis.visibility import Evidence, Visibility, visibility
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.looks import Latest, latest_looks
from schedwatch.cli.output import print_blocks, print_json, warn
from schedwatch.config.loading import Config, load_config
from schedwatch.model import words
from schedwatch.model.snapshot import ClusterState, Snapshot
from schedwatch.report import incidents as incident_reports
from schedwatch.report.blocks import Block, Heading, Report, Table
from schedwatch.runtime.signals import run_to_end
from schedwatch.state.visibility import LastJudged, visibility_now


class View:
    """One cluster, worked out only as far as a question needs."""

    def __init__(self, latest: Latest, config: Config) -> None:
        self.latest, self.name, self.rules = latest, latest.cluster, config.rules_of(latest.cluster)
        self.analysis = Analysis(latest.observation, self.rules.snapshot) if latest.observation else None

    @cached_property
    def state(self) -> ClusterState | None:
        return summarise(self.analysis) if self.analysis else None

    @cached_property
    def visibility(self) -> Visibility:
        """Of the observation that answers come from, or of the incidents if those are out of date."""
        stamp, judged, now = self.latest.stamp, self.latest.judged, datetime.now(UTC)
        if judged and (watcher := visibility_now(stamp, judged, now)).extent == "none" and not self.latest.error:
            return watcher
        evidence = self.analysis.evidence if self.analysis else None
        if self.latest.error:
            evidence = Evidence(at=stamp.at if stamp else now, error=self.latest.error)
        if stamp and evidence:
            return visibility_now(stamp, LastJudged(evidence, judged.unseen_since if judged else None), now)
        return visibility(evidence)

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
            "visibility": self.visibility,
        }


def load_views(path: Path | None, cluster: str | None) -> tuple[Config, list[View]]:
    config = load_config(path)
    views = [View(latest, config) for latest in run_to_end(latest_looks(config, config.select(cluster)))]
    for view in views:
        seen, observation = view.visibility, view.latest.observation
        as_of = f", so this is as of {words.moment(observation.at)}" if observation and seen.extent == "none" else ""
        if seen.cause == "unreadable":
            warn(f"{view.name} cannot be read{as_of}: {seen.why}")
        elif seen.cause:
            warn(f"{view.name}: {seen.summary}{as_of}. {seen.why}")
    return config, views


def show_reports(json: bool, views: list[View], reports: dict[str, Report]) -> int:
    if json:
        print_json({"clusters": [view.header() | reports.get(view.name, Report({}, [])).data for view in views]})
    else:
        print_blocks(
            _joined(reports) if len(views) > 1 else [block for one in reports.values() for block in one.blocks]
        )
    return exit_status(views)


def exit_status(views: list[View]) -> int:
    return CANNOT_SEE if any(view.visibility.extent == "none" for view in views) else 0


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
