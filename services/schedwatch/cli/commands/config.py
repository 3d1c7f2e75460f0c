from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import astuple

from schedwatch.alerting.scenarios import SCENARIOS
from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_report, warn
from schedwatch.config.loading import Config, load_config
from schedwatch.config.routes import SELF_HEALTH, cluster_routes, config_warnings, own_routes
from schedwatch.model import words
from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Secret
from schedwatch.receivers.http import secret_url
from schedwatch.receivers.receiver import ReceiverSettings
from schedwatch.report.blocks import Report, Table
from schedwatch.runtime.connections import scratch_store


def check(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    problems, warnings = list(dict.fromkeys(_problems(config))), config_warnings(config)
    receivers, routes, own = config.receivers_or_terminal(), cluster_routes(config), own_routes(config)
    # Clusters and scenarios that go to the same receivers share a row.
    rows: dict[tuple[str, str], list[str]] = {}
    for cluster, by_scenario in routes.items():
        alike: dict[str, list[str]] = {}
        for scenario, takers in by_scenario.items():
            alike.setdefault(", ".join(map(_describe, takers)) or "NOBODY", []).append(scenario)
        for takers_text, scenarios in alike.items():
            rows.setdefault(
                ("all" if len(scenarios) == len(SCENARIOS) else ", ".join(scenarios), takers_text), []
            ).append(cluster)
    for scenario, takers in own.items():
        # Unless its filters say otherwise, every receiver hears of schedwatch's own trouble.
        if takers != receivers or any(scenario in each.scenarios for each in takers):
            rows[scenario, ", ".join(map(_describe, takers)) or "NOBODY"] = ["(schedwatch itself)"]
    busy = {each.name for one in (*routes.values(), own) for takers in one.values() for each in takers}
    idle = [each.name for each in receivers if each.name not in busy]
    counts = f"{words.plural(len(routes), 'cluster')}, {words.plural(len(receivers), 'receiver')}"
    report = Report(
        {
            "problems": problems,
            "warnings": warnings,
            SELF_HEALTH: [each.name for each in own.get(SELF_HEALTH, ())],
            "routes": [
                {
                    "cluster": cluster,
                    "scenario": scenario,
                    "receiver": each.name,
                    "min_severity": each.min_severity,
                    "queues": each.queues,
                }
                for cluster, by_scenario in routes.items()
                for scenario, takers in by_scenario.items()
                for each in takers
            ],
        },
        [
            "" if problems else f"The configuration is valid: {counts}.",
            Table(["clusters", "scenarios", "go to"], [[words.listing(names, 8), *row] for row, names in rows.items()]),
            f"Nothing goes to {words.listing(idle)}; check what it is set to take." if idle else "",
        ],
    )
    print_report(report, json=arguments.json)
    for problem in (*problems, *warnings):
        warn(problem)
    return CANNOT_SEE if problems else 0


def _problems(config: Config) -> Iterator[str]:
    values = [value for settings in (config.site, *config.clusters) for value in astuple(settings)]
    trials: list[Callable[[], object]] = [value.reveal for value in values if isinstance(value, Secret)]
    if config.site.heartbeat_url:
        trials.append(partial(secret_url, config.site.heartbeat_url))
    trials += [partial(receiver.open, config.for_receivers, scratch_store()) for receiver in config.receivers]
    for trial in trials:
        try:
            trial()
        except ConfigError as error:
            yield str(error)


def _describe(receiver: ReceiverSettings) -> str:
    limits = [f"from {receiver.min_severity}"] * (receiver.min_severity != "info") + [
        f"queue {name}" for name in receiver.queues
    ]
    return f"{receiver.name} ({', '.join(limits)})" if limits else receiver.name
