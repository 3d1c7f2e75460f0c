"""Alertmanager, which forgets an alert unless it is sent again and again."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from schedwatch.model.notice import Notice
from schedwatch.model.settings import Duration, Secret
from schedwatch.receivers.http import HttpChannel, secret_urls
from schedwatch.receivers.receiver import Channel, ChannelState, ReceiverSettings, Site
from schedwatch.store import Change, fetch

# Far longer than Prometheus' four minutes: if schedwatch dies, its alerts must not resolve by themselves.
_VALID_FOR = timedelta(days=1)
_REPEAT_END_FOR = timedelta(minutes=15)


class AlertmanagerSettings(ReceiverSettings, frozen=True, kw_only=True):
    """A [[receiver]] of type alertmanager."""

    # Every peer of a cluster of Alertmanagers, separated by spaces.
    url: Secret
    resend: Duration = Duration(minutes=1)

    def open(self, site: Site, state: ChannelState) -> Channel:
        return Alertmanager(self, site, state)


class Alert(Struct, frozen=True, rename="camel", omit_defaults=True):
    labels: dict[str, str]
    annotations: dict[str, str]
    starts_at: datetime
    # In the store, None while it fires.
    ends_at: datetime | None = None
    generator_url: str = msgspec.field(name="generatorURL", default="")


class Alerts(Struct):
    version: int = 1
    firing: dict[str, Alert] = {}
    # Sent again for a while, and for as long as a peer is away. Alertmanager ignores an end that is ahead of its clock.
    ended: list[Alert] = []


def alert_of(notice: Notice, site: Site, now: datetime) -> Alert:
    """An alert is its labels, so whatever changes during an incident goes into the annotations."""
    configured = site.labels.get(notice.cluster, {})
    own = {re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII): value for name, value in configured.items()}
    labels = {"alertname": notice.scenario, "cluster": notice.cluster, "queue": notice.queue}
    labels |= {"severity": notice.severity, "incident": notice.alert_key, "source": "schedwatch"}
    annotations = {"summary": notice.headline, "description": "\n".join(notice.details), "count": str(notice.count)}
    return Alert(
        labels={name: value for name, value in (own | labels).items() if name and value},
        annotations=annotations | ({"explained_by": notice.explained_by} if notice.explained_by else {}),
        starts_at=min(notice.opened_at, now),
        generator_url=site.link(notice),
    )


class Alertmanager(HttpChannel):
    def __init__(self, settings: AlertmanagerSettings, site: Site, state: ChannelState) -> None:
        super().__init__(settings)
        self._url, self._site, self._state = settings.url, site, state
        self._key = state.key("alerts")
        self.keep_alive_every = max(settings.resend, timedelta(seconds=1))
        secret_urls(settings.url)

    async def send(self, notices: Sequence[Notice]) -> None:
        alerts, now, changed = await self._load(), datetime.now(UTC), []
        for notice in notices:
            alert, before = alert_of(notice, self._site, now), alerts.firing.pop(notice.alert_key, None)
            # A new severity is a new label set, so the old one has to be ended.
            if notice.kind == "resolved" or (before and before.labels != alert.labels):
                alerts.ended.append(replace(before or alert, annotations=alert.annotations, ends_at=now))
            if notice.kind != "resolved":
                alerts.ended = [ended for ended in alerts.ended if ended.labels != alert.labels]
                alerts.firing[notice.alert_key] = alert
                changed.append(alert)
        await self._post(alerts, changed)

    async def keep_alive(self) -> bool:
        alerts = await self._load()
        if due := bool(alerts.firing or alerts.ended):
            await self._post(alerts, list(alerts.firing.values()))
        return due

    async def _load(self) -> Alerts:
        return await fetch(self._state.store, self._key, Alerts) or Alerts()

    async def _post(self, alerts: Alerts, firing: list[Alert]) -> None:
        """One peer is enough. The others catch up at the next keep-alive."""
        now = datetime.now(UTC)
        # Our clock may have been set back since they were stored.
        alerts.ended = [replace(alert, ends_at=min(alert.ends_at or now, now)) for alert in alerts.ended]
        posted = [*(replace(alert, ends_at=now + _VALID_FOR) for alert in firing), *alerts.ended]
        posted = [replace(each, starts_at=min(each.starts_at, each.ends_at or now, now)) for each in posted]
        body = msgspec.json.encode(posted)
        urls = [url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts" for url in secret_urls(self._url)]
        answers = await asyncio.gather(*(self._poster.post(url, body) for url in urls), return_exceptions=True)
        failures = [answer for answer in answers if isinstance(answer, BaseException)]
        if len(failures) == len(urls):
            raise failures[0]
        keep_for = _VALID_FOR if failures else _REPEAT_END_FOR
        alerts.ended = [ended for ended in alerts.ended if ended.ends_at and now - ended.ends_at < keep_for]
        await self._state.store.commit(Change(put={self._key: msgspec.json.encode(alerts)}))
