"""What `silence add` is to hold, checked so that a silence which can match nothing says so."""

from collections.abc import Collection
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from schedwatch.alerting.scenarios import ALL_SCENARIOS, self_health
from schedwatch.analysis.analysis import Analysis
from schedwatch.cli.output import warn
from schedwatch.config.loading import Config
from schedwatch.config.tables import nearest
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import ConfigError
from schedwatch.model.hostlist import fold
from schedwatch.model.packing import unpack_observation
from schedwatch.model.typed_names import expand_nodes, no_such, split_names
from schedwatch.model.words import listing
from schedwatch.report.nodes import node_names
from schedwatch.runtime.connections import using_store
from schedwatch.runtime.signals import run_to_end
from schedwatch.state import keys

_OWN_CLUSTER, _OWN_SCENARIO = self_health.CLUSTER, self_health.SCENARIO.name
# By option, the scenarios whose notices name such a thing.
NAMED_BY = {
    "queue": [name for name, scenario in ALL_SCENARIOS.items() if scenario.per_queue],
    "nodes": [name for name, scenario in ALL_SCENARIOS.items() if scenario.names_nodes],
}


class Target(NamedTuple):
    cluster: str
    scenario: str
    queue: str
    nodes: str


def targets(
    config: Config, clusters: list[str], scenarios: list[str], queues: list[str], nodes: list[str], *, everything: bool
) -> list[Target]:
    """One for each combination of the clusters, scenarios and queues that are listed."""
    if not (clusters or scenarios or queues or nodes or everything):
        raise ConfigError("say what to silence: --cluster, --scenario, --queue, --nodes or --all")
    if nodes and queues:
        raise ConfigError("notices name either nodes or a queue, so --nodes with --queue would hold nothing")
    watched = [cluster.name for cluster in config.select()]
    clusters = _among("cluster", clusters, [*watched, _OWN_CLUSTER])
    scenarios = _among("scenario", scenarios, ALL_SCENARIOS)
    option = "queue" if queues else "nodes" if nodes else ""
    pairs = list(product(clusters or [""], scenarios or [""]))
    for cluster, scenario in pairs:
        _require_possible(cluster, scenario, option, watched)
    queues, nodes = _names(queues, nodes, config, clusters or watched) if option else ([], [])
    return [Target(cluster, scenario, queue, fold(nodes)) for cluster, scenario in pairs for queue in queues or [""]]


def _among(what: str, typed: list[str], known: Collection[str]) -> list[str]:
    names = split_names(typed, known)
    for name in names:
        if name not in known:
            raise ConfigError(f"there is no {what} {name}; {nearest(name, known)}")
    return names


def _require_possible(cluster: str, scenario: str, option: str, watched: list[str]) -> None:
    if scenario == _OWN_SCENARIO and cluster not in ("", _OWN_CLUSTER):
        raise ConfigError(f"{scenario} is about schedwatch itself, so with --cluster {cluster} it would hold nothing")
    if cluster == _OWN_CLUSTER and cluster not in watched:
        if scenario not in ("", _OWN_SCENARIO):
            raise ConfigError(f"the cluster {cluster} has only {_OWN_SCENARIO}, so {scenario} would hold nothing")
        scenario = _OWN_SCENARIO
    if option and scenario and scenario not in NAMED_BY[option]:
        raise ConfigError(
            f"notices of {scenario} name no {option}, so this would hold nothing; "
            f"--{option} goes with {' or '.join(NAMED_BY[option])}"
        )


def _names(queues: list[str], nodes: list[str], config: Config, clusters: list[str]) -> tuple[list[str], list[str]]:
    """The queues and the nodes. The scheduler is not asked, because it may be what is broken."""
    seen = run_to_end(_last_seen(config, clusters))
    what = "queue" if queues else "node"
    known = {name for found in seen.values() for name in (found.queues if queues else node_names(found))}
    try:
        queues, nodes = split_names(queues, known), expand_nodes(nodes, known)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    missing = [name for name in queues or nodes if name not in known]
    if not seen:
        warn(f"no watcher has stored a look at {listing(clusters)}, so the names are not checked")
    elif missing:
        where = f"in the last look at {listing(list(seen))}"
        lower_case = {name.casefold() for name in known}
        if len(seen) == len(clusters) and (mistyped := [name for name in missing if name.casefold() in lower_case]):
            raise ConfigError(no_such(what, mistyped, where, known))
        # Cloud nodes and some schedulers' queues come and go.
        warn(f"this may hold less than you mean: {no_such(what, missing, where, known)}")
    return queues, nodes


async def _last_seen(config: Config, clusters: list[str]) -> dict[str, Analysis]:
    seen = {}
    async with using_store(config) as store:
        for cluster in clusters:
            (packed,) = await store.get(keys.observation(cluster))
            with suppress(UnreadableError):
                if packed:
                    seen[cluster] = Analysis(unpack_observation(packed), config.rules_of(cluster).snapshot)
    return seen
