"""Posts to a Slack incoming webhook."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec

from schedwatch.model.notice import Notice
from schedwatch.model.settings import Duration, Secret
from schedwatch.model.severity import Severity
from schedwatch.notify.http import Poster, secret_url
from schedwatch.notify.receiver import Channel, ReceiverSettings
from schedwatch.notify.receivers.slack_blocks import message


class SlackSettings(ReceiverSettings, frozen=True, kw_only=True):
    batch: ClassVar[int] = 50

    url: Secret
    min_severity: Severity = "warning"
    pace: Duration = Duration(seconds=1)

    def open(self) -> Channel:
        return IncomingWebhook(self)


class IncomingWebhook:
    def __init__(self, settings: SlackSettings) -> None:
        self._url = settings.url
        self._poster = Poster(settings.timeout)
        secret_url(self._url)

    async def send(self, notices: Sequence[Notice]) -> None:
        await self._poster.post(secret_url(self._url), msgspec.json.encode(message(notices)))

    async def close(self) -> None:
        await self._poster.close()
