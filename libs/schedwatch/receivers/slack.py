"""Slack: through an incoming webhook or, for threads and edits, with a bot token."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec

from schedwatch.model.notice import Notice
from schedwatch.model.settings import Duration, Secret
from schedwatch.model.severity import Severity
from schedwatch.model.urls import split_http_url
from schedwatch.receivers.http import HttpChannel, secret_url
from schedwatch.receivers.receiver import Channel, ChannelState, ReceiverSettings, Site
from schedwatch.receivers.slack_blocks import MAX_NOTICES, message
from schedwatch.receivers.slack_bot import Bot


class SlackSettings(ReceiverSettings, frozen=True, kw_only=True):
    """A [[receiver]] of type slack."""

    batch: ClassVar[int] = MAX_NOTICES
    read_by_people: ClassVar[bool] = True

    url: Secret | None = None
    token: Secret | None = None
    channel: str = ""
    api_url: str = "https://slack.com/api"
    min_severity: Severity = "warning"
    pace: Duration = Duration(seconds=1)
    gather: Duration = Duration(seconds=2)

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.token) or bool(self.token) != bool(self.channel):
            raise ValueError("give either an incoming webhook's url_env, or a bot's token_env and channel")
        split_http_url(self.api_url)

    @property
    def can_edit(self) -> bool:
        return bool(self.token)

    def open(self, site: Site, state: ChannelState) -> Channel:
        if self.token:
            return Bot(self, self.api_url, self.token, self.channel, site, state)
        assert self.url
        return IncomingWebhook(self, self.url, site)


class IncomingWebhook(HttpChannel):
    def __init__(self, settings: SlackSettings, url: Secret, site: Site) -> None:
        super().__init__(settings)
        self._url, self._site = url, site
        secret_url(url)

    async def send(self, notices: Sequence[Notice]) -> None:
        await self._poster.post(secret_url(self._url), msgspec.json.encode(message(notices, self._site)))
