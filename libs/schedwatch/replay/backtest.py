"""What a configuration would have sent over a recording."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from schedwatch.alerting.routing import DeliveryState, route, with_notice
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.model.observation import Observation
from schedwatch.receivers.receiver import ReceiverSettings, Site
from schedwatch.replay.pipeline import Pipeline, Rules


@dataclass
class BacktestTotals:
    """What a backtest has counted so far."""

    # By receiver, the notices that it would have got.
    deliveries: Counter[str]
    # By scenario and kind.
    notices: Counter[tuple[str, str]] = field(default_factory=Counter)
    observations: int = 0
    duration: timedelta = timedelta()
    still_open: int = 0


class Backtest:
    """Runs the pipeline over a recording, and counts the notices and who would have got them."""

    def __init__(self, rules_of: Callable[[str], Rules], receivers: Sequence[ReceiverSettings], site: Site) -> None:
        self._pipeline, self._routes = Pipeline(rules_of), [receiver.route(site) for receiver in receivers]
        self._open: dict[str, DeliveryState] = {}
        self._span: tuple[datetime, datetime] | None = None
        self.totals = BacktestTotals(Counter({receiver.name: 0 for receiver in receivers}))

    def step(self, observation: Observation) -> list[Notice]:
        totals, notices = self.totals, self._pipeline.step(observation).judgement.notices
        for notice in notices:
            totals.notices[notice.scenario, notice.kind] += 1
            state = self._open[notice.incident] = with_notice(self._open.get(notice.incident), notice)
            totals.deliveries.update(receiver.name for receiver, _ in route(state, self._routes))
            if notice.kind == "resolved":
                del self._open[notice.incident]
        first, last = self._span or (observation.at, observation.at)
        first, last = self._span = min(first, observation.at), max(last, observation.at)
        totals.observations += 1
        totals.duration, totals.still_open = last - first, len(self._open)
        return list(map(within_limit, notices))


def notices_only_in(these: Sequence[Notice], those: Sequence[Notice]) -> list[Notice]:
    """Of the notices of one observation. Ids are not compared: they follow from all that went before."""

    def essence(notice: Notice) -> tuple[object, ...]:
        return notice.scenario, notice.scope, notice.kind, notice.severity, notice.count

    others = set(map(essence, those))
    return [notice for notice in these if essence(notice) not in others]
