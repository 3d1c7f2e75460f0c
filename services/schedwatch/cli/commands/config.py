from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import astuple

from schedwatch.alerting.scenarios import SCENARIOS
from schedwatch.cli.config import Config, load_config
from schedwatch.cli.main import CANNOT_SEE
from schedwatch.cli.output import print_report, warn
from schedwatch.cli.wiring import scratch_store
from schedwatch.model import words
from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Secret
from schedwatch.notify.receiver import ReceiverSettings
from schedwatch.report.blocks import Report, Table


def check(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    problems, site = list(_problems(config)), config.for_receivers
    receivers, clusters = config.receivers_or_terminal(), [cluster.name for cluster in config.select()]
    routes = {
        cluster: {
            scenario: [each for each in receivers if each.takes_cluster(cluster, site) and _takes(each, scenario)]
            for scenario in SCENARIOS
            if _is_enabled(config, cluster, scenario)
        }
        for cluster in clusters
    }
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
    idle = [
        each.name for each in receivers if not any(each in takers for one in routes.values() for takers in one.values())
    ]
    counts = f"{words.plural(len(clusters), 'cluster')}, {words.plural(len(receivers), 'receiver')}"
    report = Report(
        {
            "problems": problems,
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
    for problem in problems:
        warn(problem)
    return CANNOT_SEE if problems else 0


def _problems(config: Config) -> Iterator[str]:
    values = [value for settings in (config.site, *config.clusters) for value in astuple(settings)]
    trials: list[Callable[[], object]] = [value.reveal for value in values if isinstance(value, Secret)]
    trials += [partial(receiver.open, config.for_receivers, scratch_store()) for receiver in config.receivers]
    for trial in trials:
        try:
            trial()
        except ConfigError as error:
            yield str(error)


def _is_enabled(config: Config, cluster: str, scenario: str) -> bool:
    tuning = config.rules_of(cluster).tunings[scenario]
    return any(settings.enabled for settings in (tuning.cluster, *tuning.queues.values()))


def _takes(receiver: ReceiverSettings, scenario: str) -> bool:
    return scenario in (receiver.scenarios or SCENARIOS) and (not receiver.queues or SCENARIOS[scenario].per_queue)


def _describe(receiver: ReceiverSettings) -> str:
    limits = [f"from {receiver.min_severity}"] * (receiver.min_severity != "info") + [
        f"queue {name}" for name in receiver.queues
    ]
    return f"{receiver.name} ({', '.join(limits)})" if limits else receiver.name
