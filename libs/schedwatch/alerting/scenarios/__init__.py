"""The table of scenarios."""

from typing import Any

from schedwatch.alerting.scenario import ClusterScenario, Scenario
from schedwatch.alerting.scenarios import (
    exit_burst,
    no_data,
    overcommit,
    pend_stall,
    scheduler_health,
    self_health,
    util_skew,
    worker_health,
)

_ALL: tuple[ClusterScenario[Any, Any], ...] = (
    no_data.SCENARIO,
    worker_health.SCENARIO,
    pend_stall.SCENARIO,
    exit_burst.SCENARIO,
    overcommit.SCENARIO,
    util_skew.SCENARIO,
    scheduler_health.SCENARIO,
)
SCENARIOS = {scenario.name: scenario for scenario in _ALL}
ALL_SCENARIOS: dict[str, Scenario[Any]] = {**SCENARIOS, self_health.SCENARIO.name: self_health.SCENARIO}
