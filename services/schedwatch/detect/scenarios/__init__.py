"""The table of scenarios."""

from typing import Any

from schedwatch.detect.scenario import Scenario
from schedwatch.detect.scenarios import exit_burst, no_data, overcommit, pend_stall, util_skew, worker_health

_ALL: tuple[Scenario[Any, Any], ...] = (
    no_data.SCENARIO,
    worker_health.SCENARIO,
    pend_stall.SCENARIO,
    exit_burst.SCENARIO,
    overcommit.SCENARIO,
    util_skew.SCENARIO,
)
SCENARIOS = {scenario.name: scenario for scenario in _ALL}
