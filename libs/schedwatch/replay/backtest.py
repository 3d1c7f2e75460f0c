from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from schedwatch.alerting import DeliveryState, route, with_notice
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.model.observation import Observation
from schedwatch.receivers import ReceiverSettings, Site
from schedwatch.replay.pipeline import Pipeline, Rules


class Backtest:
    """Runs the pipeline over a recording, and counts the notices and who would have got them."""

    def __init__(self, rules_of: Callable[[str], Rules], receivers: Sequence[ReceiverSettings], site: Site) -> None:
        self._pipeline, self._routes = Pipeline(rules_of), [receiver.route(site) for receiver in receivers]
        self._open: dict[str, DeliveryState] = {}
        self._span: tuple[datetime, datetime] | None = None
        # By receiver, the notices that it would have got.
        self.deliveries = Counter({receiver.name: 0 for receiver in receivers})
        # By scenario and kind.
        self.notices: Counter[tuple[str, str]] = Counter()
        self.observations, self.still_open, self.duration = 0, 0, timedelta()

    def step(self, observation: Observation) -> list[Notice]:
        notices = self._pipeline.step(observation).judgement.notices
        for notice in notices:
            self.notices[notice.scenario, notice.kind] += 1
            state = self._open[notice.incident] = with_notice(self._open.get(notice.incident), notice)
            self.deliveries.update(receiver.name for receiver, _ in route(state, self._routes))
            if notice.kind == "resolved":
                del self._open[notice.incident]
        first, last = self._span or (observation.at, observation.at)
        first, last = self._span = min(first, observation.at), max(last, observation.at)
        self.observations += 1
        self.duration, self.still_open = last - first, len(self._open)
        return list(map(within_limit, notices))


def notices_only_in(these: Sequence[Notice], those: Sequence[Notice]) -> list[Notice]:
    """Of the notices of one observation. Ids are not compared: they follow from all that went before."""

    def essence(notice: Notice) -> tuple[object, ...]:
        return notice.scenario, notice.scope, notice.kind, notice.severity, notice.count

    others = set(map(essence, those))
    return [notice for notice in these if essence(notice) not in others]
