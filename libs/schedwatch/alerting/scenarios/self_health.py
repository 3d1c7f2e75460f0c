"""schedwatch's own trouble."""

from schedwatch.alerting.scenario import Scenario, ScenarioSettings
from schedwatch.model.settings import Duration


class SelfHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(seconds=30)
    cooldown: Duration = Duration(minutes=5)
    receiver_after: Duration = Duration(minutes=10)


SCENARIO = Scenario(name="self_health", settings=SelfHealthSettings, all_clear="{}: the trouble is over")
