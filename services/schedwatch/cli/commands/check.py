import sys
from pathlib import Path

from schedwatch.alerting.judge import situations_now
from schedwatch.alerting.scenario import Situation
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.analysis.visibility import Evidence, visibility
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_json, warn
from schedwatch.config.loading import load_config
from schedwatch.model.severity import RANK
from schedwatch.model.snapshot import Snapshot
from schedwatch.model.words import printable
from schedwatch.query.polling import poll_once
from schedwatch.receivers.terminal import render_finding
from schedwatch.report.blocks import no_formula
from schedwatch.report.status import in_brief, sight
from schedwatch.runtime.signals import run_to_end
from schedwatch.schedulers.table import cluster_at

_SHOWN = ("scenario", "scope", "severity", "count", "summary", "details", "evidence")


def check(*, config: Path | None, json: bool, cluster: str | None, url: str | None) -> int:
    loaded = load_config(config)
    clusters = [run_to_end(cluster_at(url))] if url else loaded.select(cluster)
    results = []
    for observation in run_to_end(poll_once(clusters)):
        rules = loaded.rules_of(observation.cluster)
        snapshot = build_snapshot(observation, rules.snapshot)
        situations = sorted(situations_now(snapshot, rules.tunings), key=lambda found: -RANK[found.severity])
        results.append((snapshot, situations))
        if snapshot.error:
            warn(f"{snapshot.cluster} cannot be read: {snapshot.error}")
        elif not json:
            _print(snapshot, situations)
    if json:
        print_json({"clusters": [_as_json(*result) for result in results]})
    if any(visibility(Evidence.of(snapshot)).extent != "whole" for snapshot, _ in results):
        return CANNOT_SEE
    return max((RANK[situation.severity] for _, situations in results for situation in situations), default=0)


def _print(snapshot: Snapshot, situations: list[Situation]) -> None:
    assert snapshot.state
    print(printable(f"{snapshot.cluster}: {in_brief(snapshot.state)}"))
    for gap in snapshot.state.gaps:
        print(printable(f"Note: {gap}."))
    if snapshot.state.unwatched:
        print(f"Not watched: {', '.join(snapshot.state.unwatched)}. Its scheduler does not show them.")
    for situation in situations:
        headline = f"{snapshot.cluster}: {situation.summary}"
        details = situation.details if sys.stdout.isatty() else [*map(no_formula, situation.details)]
        print("\n" + render_finding(situation.severity.upper(), headline, details))
    if (seen := visibility(Evidence.of(snapshot))).cause and not any(each.scenario == "no_data" for each in situations):
        print(printable(sight(seen)))
    elif not situations:
        print("Nothing needs attention.")


def _as_json(snapshot: Snapshot, situations: list[Situation]) -> dict[str, object]:
    return {
        "cluster": snapshot.cluster,
        "at": snapshot.at,
        "error": snapshot.error,
        "visibility": visibility(Evidence.of(snapshot)),
        "snapshot": snapshot.state,
        "situations": [{key: getattr(situation, key) for key in _SHOWN} for situation in situations],
    }
