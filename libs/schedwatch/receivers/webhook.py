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
from schedwatch.model.scrubbing import has_secret_shape, may_quote, quoted
from schedwatch.model.settings import Secret, placeholder_in, variable_name
from schedwatch.receivers.http import HttpChannel, header_value, secret_url
from schedwatch.receivers.receiver import Channel, ChannelState, ReceiverSettings, Site

_HEADER_NAME = re.compile(r"(?!webhook-|content-)[\w!#$%&'*+.^`|~-]+", re.ASCII | re.IGNORECASE)
_CREDENTIAL = re.compile("auth|cookie|credential|key|pass|secret|sig|token", re.IGNORECASE)


class WebhookSettings(ReceiverSettings, frozen=True, kw_only=True):
    """A [[receiver]] of type webhook."""

    url: Secret
    secret: Secret | None = None
    headers: dict[str, str] = {}
    # Header by header, the environment variable that holds its value.
    headers_env: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in (*self.headers, *self.headers_env):
            if not _HEADER_NAME.fullmatch(name) or has_secret_shape(name):
                raise ValueError(f"{quoted(name)} cannot be the name of a custom header")
        for name, value in self.headers.items():
            if variable := placeholder_in(value):
                raise ValueError(
                    f"headers.{name} holds a placeholder, and nothing fills those in; "
                    f'write headers_env = {{ {name} = "{variable}" }}, with the whole value in that variable'
                )
        for name, variable in self.headers_env.items():
            variable_name(variable, f"headers_env.{name}", "headers")
        for secret in self.secret_headers.values():
            secret.preload()

    @property
    def secret_headers(self) -> dict[str, Secret]:
        """Not such as `X-Stage = "production"`: that word would be scrubbed from every message."""
        where = f"receiver.{self.name}.headers"
        return {
            name: Secret(f"{where}.{name}", value=value)
            for name, value in self.headers.items()
            if _CREDENTIAL.search(name) or not (value.isascii() and value.isprintable() and may_quote(value))
        } | {name: Secret(f"{where}_env.{name}", env=env) for name, env in self.headers_env.items()}

    def open(self, site: Site, state: ChannelState) -> Channel:
        return Webhook(self, site)


class Webhook(HttpChannel):
    def __init__(self, settings: WebhookSettings, site: Site) -> None:
        super().__init__(settings)
        self._settings, self._site, self._secret_headers = settings, site, settings.secret_headers
        secret_url(settings.url)
        self._headers("", b"")

    async def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            body = msgspec.json.encode(replace(notice, url=self._site.link(notice)))
            await self._poster.post(secret_url(self._settings.url), body, self._headers(notice.id, body))

    def _headers(self, notice_id: str, body: bytes) -> dict[str, str]:
        now = datetime.now(UTC)
        headers = self._settings.headers | {name: header_value(value) for name, value in self._secret_headers.items()}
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
