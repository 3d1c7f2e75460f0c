"""PagerDuty's Events API v2."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec

from schedwatch.model.notice import Notice
from schedwatch.model.settings import Duration, Secret
from schedwatch.model.severity import Severity
from schedwatch.model.words import clip
from schedwatch.receivers.http import HttpChannel, secret_url
from schedwatch.receivers.receiver import Channel, ChannelState, ReceiverSettings, Site


class PagerDutySettings(ReceiverSettings, frozen=True, kw_only=True):
    """A [[receiver]] of type pagerduty."""

    read_by_people: ClassVar[bool] = True

    routing_key: Secret
    url: Secret = Secret("url", value="https://events.pagerduty.com/v2/enqueue")
    min_severity: Severity = "critical"
    # It allows about 120 events a minute.
    pace: Duration = Duration(milliseconds=500)
    gather: Duration = Duration(seconds=2)

    @property
    def can_edit(self) -> bool:
        """A trigger for an alert that is open pages nobody."""
        return True

    def open(self, site: Site, state: ChannelState) -> Channel:
        return PagerDuty(self, site)


def event(notice: Notice, link: str) -> dict[str, object]:
    if notice.kind == "resolved":
        return {"event_action": "resolve", "dedup_key": notice.alert_key}
    payload = {
        "summary": clip(notice.headline, 1024),
        "source": notice.cluster or "schedwatch",
        "severity": notice.severity,
        "timestamp": notice.at,
        "class": notice.scenario,
        "custom_details": {"details": notice.details, "evidence": notice.evidence, "notice": notice.id},
    } | ({"component": clip(notice.scope, 255)} if notice.scope else {})
    links = [{"href": link, "text": "Dashboard"}] if link else []
    action = {"event_action": "trigger", "dedup_key": notice.alert_key}
    return action | {"client": "schedwatch", "payload": payload, "links": links}


class PagerDuty(HttpChannel):
    def __init__(self, settings: PagerDutySettings, site: Site) -> None:
        super().__init__(settings)
        self._settings, self._site = settings, site
        secret_url(settings.url)
        settings.routing_key.reveal()

    async def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            body = event(notice, self._site.link(notice)) | {"routing_key": self._settings.routing_key.reveal()}
            await self._poster.post(secret_url(self._settings.url), msgspec.json.encode(body))
