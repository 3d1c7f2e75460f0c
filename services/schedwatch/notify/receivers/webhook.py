"""Posts each notice as JSON, signed to the Standard Webhooks specification if there is a secret."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import standardwebhooks

from schedwatch.model.errors import ConfigError
from schedwatch.model.notice import Notice
from schedwatch.model.settings import Secret
from schedwatch.notify.http import Poster, secret_url
from schedwatch.notify.receiver import Channel, ReceiverSettings


class WebhookSettings(ReceiverSettings, frozen=True, kw_only=True):
    url: Secret
    secret: Secret | None = None

    def open(self) -> Channel:
        return Webhook(self)


class Webhook:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._poster = Poster(settings.timeout)
        secret_url(settings.url)
        self._headers("", b"")

    async def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            body = msgspec.json.encode(notice)
            await self._poster.post(secret_url(self._settings.url), body, self._headers(notice.id, body))

    async def close(self) -> None:
        await self._poster.close()

    def _headers(self, notice_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        headers = {"webhook-id": notice_id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._settings.secret:
            signer = standardwebhooks.Webhook(_signing_key(self._settings.secret))
            headers["webhook-signature"] = signer.sign(notice_id, now, body.decode())
        return headers


def _signing_key(secret: Secret) -> bytes:
    text = secret.reveal().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ConfigError(
            f"{secret.key} must be whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 24)"
        )
    return key
