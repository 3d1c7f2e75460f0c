"""Who would be told what, by the configuration alone, and which filters can match nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.alerting import ALL_SCENARIOS, SCENARIOS, self_health
from schedwatch.config.loading import Config, SiteSettings
from schedwatch.config.rules import resolve_rules
from schedwatch.config.tables import nearest
from schedwatch.model.scrubbing import HIDDEN, has_secret_shape, reads_as_words
from schedwatch.model.words import listing
from schedwatch.receivers import ReceiverSettings

SELF_HEALTH = self_health.SCENARIO.name

# By scenario, its receivers.
Routes = dict[str, list[ReceiverSettings]]


class RouteGroup(NamedTuple):
    """Clusters and scenarios that go to the same receivers. schedwatch's own trouble has no cluster."""

    clusters: list[str]
    scenarios: list[str]
    receivers: list[ReceiverSettings]


def route_groups(config: Config) -> list[RouteGroup]:
    groups: dict[object, RouteGroup] = {}
    for cluster, routes in cluster_routes(config).items():
        alike: dict[tuple[str, ...], list[str]] = {}
        for scenario, receivers in routes.items():
            alike.setdefault(tuple(each.name for each in receivers), []).append(scenario)
        for names, scenarios in alike.items():
            group = groups.setdefault((names, *scenarios), RouteGroup([], scenarios, routes[scenarios[0]]))
            group.clusters.append(cluster)
    for scenario, receivers in own_routes(config).items():
        # It goes without saying that every receiver hears of schedwatch's own trouble, unless it has filters.
        if receivers != config.receivers_or_terminal() or any(scenario in each.scenarios for each in receivers):
            groups[scenario] = RouteGroup([], [scenario], receivers)
    return list(groups.values())


def unused_receivers(config: Config) -> list[str]:
    everywhere = (*cluster_routes(config).values(), own_routes(config))
    used = {each.name for routes in everywhere for receivers in routes.values() for each in receivers}
    return [each.name for each in config.receivers_or_terminal() if each.name not in used]


def cluster_routes(config: Config) -> dict[str, Routes]:
    receivers, site, routes = config.receivers_or_terminal(), config.for_receivers, {}
    for cluster in config.select():
        takers = [each for each in receivers if each.takes_cluster(cluster.name, site)]
        routes[cluster.name] = _routes(config, cluster.name, takers, list(SCENARIOS))
    return routes


def own_routes(config: Config) -> Routes:
    """schedwatch's own trouble belongs to no cluster, so `clusters` and `labels` do not apply."""
    return _routes(config, "", config.receivers_or_terminal(), [SELF_HEALTH])


def _routes(config: Config, cluster: str, receivers: list[ReceiverSettings], scenarios: list[str]) -> Routes:
    configured = config.rules_of(cluster).scenarios
    return {
        name: [each for each in receivers if _takes(each, name)]
        for name in scenarios
        if any(settings.enabled for settings in (configured[name].cluster, *configured[name].queues.values()))
    }


def _takes(receiver: ReceiverSettings, scenario: str) -> bool:
    named = not receiver.scenarios or scenario in receiver.scenarios
    return named and (not receiver.queues or ALL_SCENARIOS[scenario].per_queue)


def config_warnings(config: Config) -> list[str]:
    """What is valid, and can hardly be meant."""
    is_default = (config.site, config.default_rules) == (SiteSettings(), resolve_rules([]))
    if config.path and is_default and not (config.clusters or config.receivers):
        return [f"{config.path} sets nothing, so the scheduler on PATH is watched, and notices go to the terminal"]
    routes = cluster_routes(config)
    return [
        f"receiver.{receiver.name}.{problem}"
        for receiver in config.receivers
        for problem in (*_cluster_problems(receiver, config), *_scenario_problems(receiver, config, routes))
    ]


def _shown(text: str) -> str:
    return repr(text if reads_as_words(text) and "://" not in text and not has_secret_shape(text) else HIDDEN)


def _cluster_problems(receiver: ReceiverSettings, config: Config) -> list[str]:
    site, labels = config.for_receivers, {cluster.name: cluster.labels for cluster in config.select()}
    problems = []
    for pattern in receiver.clusters:
        alone = replace(receiver, clusters=(pattern,), labels={})
        if not any(alone.takes_cluster(name, site) for name in labels):
            problems.append(f"clusters has {_shown(pattern)}, which matches no cluster; {nearest(pattern, labels)}")
    for key, value in receiver.labels.items():
        if not (values := {own[key] for own in labels.values() if key in own}):
            keys = {each for own in labels.values() for each in own}
            advice = nearest(key, keys) if keys else "give the clusters labels"
            problems.append(f"labels has the key {_shown(key)}, which no cluster has; {advice}")
        elif value not in values:
            problems.append(f"labels has {key} = {_shown(value)}, which no cluster has; {nearest(value, values)}")
    if not problems and not any(receiver.takes_cluster(name, site) for name in labels):
        problems.append(f"labels: no cluster {'in its clusters ' * bool(receiver.clusters)}has all of them")
    return problems


def _scenario_problems(receiver: ReceiverSettings, config: Config, routes: dict[str, Routes]) -> Iterator[str]:
    site = config.for_receivers
    taken = [each for cluster, each in routes.items() if receiver.takes_cluster(cluster, site)]
    enabled = {name for each in (*(taken or routes.values()), own_routes(config)) for name in each}
    per_queue = listing([name for name, scenario in ALL_SCENARIOS.items() if scenario.per_queue])
    for name in receiver.scenarios:
        if not _takes(receiver, name):
            yield f"scenarios has {name}, which is never about one queue; with queues, it takes only {per_queue}"
        elif name not in enabled:
            yield f"scenarios has {name}, which is disabled wherever this receiver would take it"
    if receiver.queues and not receiver.scenarios and not any(_takes(receiver, name) for name in enabled):
        yield f"queues can match nothing, because {per_queue} are disabled"
