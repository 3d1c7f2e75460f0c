"""Posts each notice as JSON, signed to the Standard Webhooks specification if there is a secret."""

import base64
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import standardwebhooks
from msgspec.structs import replace

from schedwatch.model.errors import ConfigError
from schedwatch.model.notice import Notice
from schedwatch.model.settings import Secret
from schedwatch.notify.http import HttpChannel, header_value, secret_url
from schedwatch.notify.receiver import Channel, ReceiverSettings, Site
from schedwatch.store import Store


class WebhookSettings(ReceiverSettings, frozen=True, kw_only=True):
    url: Secret
    secret: Secret | None = None
    headers: dict[str, str] = {}
    # Header by header, the environment variable that holds its value.
    headers_env: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in (*self.headers, *self.headers_env):
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name.lower().startswith(
                ("webhook-", "content-")
            ):
                raise ValueError(f"{name!r} cannot be the name of a custom header")

    def open(self, site: Site, store: Store) -> Channel:
        return Webhook(self, site)


class Webhook(HttpChannel):
    def __init__(self, settings: WebhookSettings, site: Site) -> None:
        super().__init__(settings)
        self._settings, self._site = settings, site
        where = f"receiver.{settings.name}.headers"
        self._custom = {name: Secret(f"{where}.{name}", value=value) for name, value in settings.headers.items()}
        self._custom |= {name: Secret(f"{where}_env.{name}", env=env) for name, env in settings.headers_env.items()}
        secret_url(settings.url)
        self._headers("", b"")

    async def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            body = msgspec.json.encode(replace(notice, url=self._site.link(notice)))
            await self._poster.post(secret_url(self._settings.url), body, self._headers(notice.id, body))

    def _headers(self, notice_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        headers = {name: header_value(value) for name, value in self._custom.items()}
        headers |= {"webhook-id": notice_id, "webhook-timestamp": str(int(now.timestamp()))}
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
