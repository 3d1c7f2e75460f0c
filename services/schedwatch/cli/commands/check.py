"""`check`: one poll, with an exit status for scripts."""

import sys
from pathlib import Path

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_json, warn
from schedwatch.config.loading import load_config
from schedwatch.model.severity import RANK
from schedwatch.model.words import printable
from schedwatch.query.polling import ClusterCheck, check_observation, poll_once
from schedwatch.receivers.terminal import render_finding
from schedwatch.report.blocks import no_formula
from schedwatch.report.status import describe_visibility, in_brief
from schedwatch.runtime.signals import run_to_end
from schedwatch.schedulers.table import cluster_at


def check(*, config: Path | None, json: bool, cluster: str | None, url: str | None) -> int:
    loaded = load_config(config)
    clusters = [run_to_end(cluster_at(url))] if url else loaded.select(cluster)
    results = [check_observation(observation, loaded) for observation in run_to_end(poll_once(clusters))]
    for result in results:
        if result.error:
            warn(f"{result.cluster} cannot be read: {result.error}")
        elif not json:
            _print(result)
    if json:
        print_json({"clusters": results})
    if any(result.visibility.extent != "whole" for result in results):
        return CANNOT_SEE
    return max((RANK[found.severity] for result in results for found in result.situations), default=0)


def _print(result: ClusterCheck) -> None:
    assert result.snapshot
    print(printable(f"{result.cluster}: {in_brief(result.snapshot)}"))
    for gap in result.snapshot.gaps:
        print(printable(f"Note: {gap}."))
    if result.snapshot.unwatched:
        print(f"Not watched: {', '.join(result.snapshot.unwatched)}. Its scheduler does not show them.")
    for found in result.situations:
        details = found.details if sys.stdout.isatty() else [*map(no_formula, found.details)]
        print("\n" + render_finding(found.severity.upper(), f"{result.cluster}: {found.summary}", details))
    if result.visibility.cause and not any(found.scenario == "no_data" for found in result.situations):
        print(printable(describe_visibility(result.visibility)))
    elif not result.situations:
        print("Nothing needs attention.")
