"""Resolves the [detect] tables into the settings of one cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from schedwatch.alerting import ALL_SCENARIOS, Scenario, ScopedSettings
from schedwatch.config.tables import Table, read_table, require_known_keys, require_table
from schedwatch.model.settings import SnapshotSettings
from schedwatch.replay import Rules

_COMMON_KEYS = ("cooldown", "resolve_after", "remind_after", "notify_on")
_CLUSTER_WIDE_KEYS = ("top", "expected_waits")

# A [detect] table, and where it stands in the file.
Layer = tuple[str, Table]


def resolve_rules(layers: Sequence[Layer]) -> Rules:
    """Later layers win. Within one, a queue's table beats its scenario's, which beats the common keys."""
    for where, table in layers:
        require_known_keys(table, [*_COMMON_KEYS, *ALL_SCENARIOS], where)
    scenarios = {name: _scenario_settings(scenario, layers) for name, scenario in ALL_SCENARIOS.items()}
    stalls, health = scenarios["pend_stall"], scenarios["worker_health"].cluster
    snapshot = SnapshotSettings(
        stall_after=stalls.cluster.after,
        stall_after_by_queue={queue: settings.after for queue, settings in stalls.queues.items()},
        expected_waits=stalls.cluster.expected_waits,
        top=stalls.cluster.top,
        exit_window=scenarios["exit_burst"].cluster.window,
        expected_reasons=health.expected_reasons,
        known_after=health.known_after,
        completing_after=health.completing_after,
        starting_after=health.starting_after,
    )
    return Rules(snapshot, scenarios)


def _scenario_settings(scenario: Scenario[Any], layers: Sequence[Layer]) -> ScopedSettings[Any]:
    def read(table: Table, where: str) -> Any:
        return read_table(table, scenario.settings, where, Path(), also=["queue"] if scenario.per_queue else [])

    merged: dict[str, Any] = {}
    by_queue: dict[str, dict[str, Any]] = {}
    for where, table in layers:
        common = {key: table[key] for key in _COMMON_KEYS if key in table}
        read(common, where)
        own_where = f"{where}.{scenario.name}"
        own = require_table(table.get(scenario.name, {}), own_where)
        read(own, own_where)
        merged |= common | dict(own)
        for queue, values in require_table(own.get("queue", {}), f"{own_where}.queue").items():
            queue_where = f"{own_where}.queue.{queue}"
            allowed = set(scenario.settings.__struct_fields__).difference(_CLUSTER_WIDE_KEYS)
            require_known_keys(require_table(values, queue_where), allowed, queue_where)
            read(values, queue_where)
            by_queue.setdefault(queue, {}).update(values)
    return ScopedSettings(read(merged, ""), {queue: read(merged | values, "") for queue, values in by_queue.items()})
