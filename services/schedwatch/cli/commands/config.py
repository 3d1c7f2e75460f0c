from pathlib import Path

from schedwatch.alerting.scenarios import SCENARIOS
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_report, warn
from schedwatch.config.loading import Config, load_config
from schedwatch.config.routes import (
    SELF_HEALTH,
    RouteGroup,
    cluster_routes,
    config_warnings,
    own_routes,
    route_groups,
    unused_receivers,
)
from schedwatch.config.secrets import secret_problems
from schedwatch.model import words
from schedwatch.receivers.receiver import ReceiverSettings
from schedwatch.report.blocks import Block, Report, Table
from schedwatch.runtime.connections import scratch_store


def check(*, config: Path | None, json: bool) -> int:
    loaded = load_config(config)
    problems, warnings = secret_problems(loaded, scratch_store()), config_warnings(loaded)
    data = {"problems": problems, "warnings": warnings, **_routes_as_json(loaded)}
    clusters, receivers, unused = loaded.select(), loaded.receivers_or_terminal(), unused_receivers(loaded)
    counts = f"{words.plural(len(clusters), 'cluster')}, {words.plural(len(receivers), 'receiver')}"
    blocks: list[Block] = [
        "" if problems else f"The configuration is valid: {counts}.",
        Table(["clusters", "scenarios", "go to"], [_row(group) for group in route_groups(loaded)]),
        f"Nothing goes to {words.listing(unused)}; check what it is set to take." if unused else "",
    ]
    print_report(Report(data, blocks), json=json)
    for problem in (*problems, *warnings):
        warn(problem)
    return CANNOT_SEE if problems else 0


def _routes_as_json(config: Config) -> dict[str, object]:
    return {
        SELF_HEALTH: [each.name for each in own_routes(config).get(SELF_HEALTH, ())],
        "routes": [
            {
                "cluster": cluster,
                "scenario": scenario,
                "receiver": each.name,
                "min_severity": each.min_severity,
                "queues": each.queues,
            }
            for cluster, routes in cluster_routes(config).items()
            for scenario, receivers in routes.items()
            for each in receivers
        ],
    }


def _row(group: RouteGroup) -> list[str]:
    return [
        words.listing(group.clusters, 8) if group.clusters else "(schedwatch itself)",
        "all" if len(group.scenarios) == len(SCENARIOS) else ", ".join(group.scenarios),
        ", ".join(map(_describe, group.receivers)) or "NOBODY",
    ]


def _describe(receiver: ReceiverSettings) -> str:
    limits = [f"from {receiver.min_severity}"] * (receiver.min_severity != "info") + [
        f"queue {name}" for name in receiver.queues
    ]
    return f"{receiver.name} ({', '.join(limits)})" if limits else receiver.name
