"""What a configuration would have sent over a recording."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from schedwatch.alerting.routing import DeliveryState, route, with_notice
from schedwatch.model import words
from schedwatch.model.notice import Notice
from schedwatch.model.notice_size import within_limit
from schedwatch.model.observation import Observation
from schedwatch.receivers.receiver import ReceiverSettings, Site
from schedwatch.replay.pipeline import Pipeline, Rules
from schedwatch.report.blocks import Block, Table

_KINDS = ("opened", "updated", "reminder", "resolved")


class Backtest:
    """Runs the pipeline over a recording, and counts the notices and who would have got them."""

    def __init__(self, rules_of: Callable[[str], Rules], receivers: Sequence[ReceiverSettings], site: Site) -> None:
        self._pipeline, self._routes = Pipeline(rules_of), [receiver.route(site) for receiver in receivers]
        self._open: dict[str, DeliveryState] = {}
        self.counts: Counter[tuple[str, str]] = Counter()
        self.deliveries: Counter[str] = Counter(dict.fromkeys((receiver.name for receiver in receivers), 0))
        self.looks = 0
        self._span: tuple[datetime, datetime] | None = None

    def step(self, observation: Observation) -> list[Notice]:
        self.looks += 1
        first, last = self._span or (observation.at, observation.at)
        self._span = min(first, observation.at), max(last, observation.at)
        notices = self._pipeline.step(observation).judgement.notices
        for notice in notices:
            self.counts[notice.scenario, notice.kind] += 1
            state = self._open[notice.incident] = with_notice(self._open.get(notice.incident), notice)
            self.deliveries.update(receiver.name for receiver, _ in route(state, self._routes))
            if notice.kind == "resolved":
                del self._open[notice.incident]
        return list(map(within_limit, notices))

    def totals(self) -> list[Block]:
        assert self._span
        first, last = self._span
        scenarios = sorted({scenario for scenario, _ in self.counts})
        rows = [[scenario, *(f"{self.counts[scenario, kind]:,}" for kind in _KINDS)] for scenario in scenarios]
        return [
            f"{words.plural(self.counts.total(), 'notice')} from {words.plural(self.looks, 'look')} over "
            f"{words.duration(last - first)}; {words.plural(len(self._open), 'incident')} still open at the end.",
            Table(["scenario", *_KINDS], rows),
            Table(["receiver", "notices"], [[name, f"{count:,}"] for name, count in self.deliveries.items()]),
        ]


def only_in(these: Sequence[Notice], those: Sequence[Notice]) -> list[Notice]:
    """Of the notices of one look. Ids are not compared: they follow from all that went before."""

    def essence(notice: Notice) -> tuple[object, ...]:
        return notice.scenario, notice.scope, notice.kind, notice.severity, notice.count

    others = set(map(essence, those))
    return [notice for notice in these if essence(notice) not in others]


def timeline_entry(notice: Notice) -> str:
    what = f"{notice.label:8} {notice.scenario:13} {notice.kind:8}"
    return words.printable(f"{words.moment(notice.at)}  {what} {notice.headline}")
