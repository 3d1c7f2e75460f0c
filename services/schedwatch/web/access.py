"""Who may see the dashboard."""

import base64
import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from aiohttp import web

from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Secret


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    def __init__(self, listen_host: str, token: Secret | None, behind_proxy: bool, public_url: str) -> None:
        self._token, self._behind_proxy = token, behind_proxy
        self._public_host = urlsplit(public_url).hostname
        self.problem = ""
        if not (token or behind_proxy or _is_loopback(listen_host)):
            self.problem = (
                f"on {listen_host} the dashboard needs web_token_env, "
                "or web_behind_proxy = true if a proxy does the authentication"
            )

    def require(self, request: web.Request) -> None:
        if self.problem:
            raise web.HTTPForbidden(text=self.problem + "\n")
        if self._token:
            try:
                wanted = self._token.reveal().encode()
            except ConfigError:
                raise web.HTTPServiceUnavailable(text="web_token cannot be read\n") from None
            if not hmac.compare_digest(_offered(request), wanted):
                challenge = {"WWW-Authenticate": 'Basic realm="schedwatch"'}
                raise web.HTTPUnauthorized(text="Give the token as a bearer, or as the password.\n", headers=challenge)
        elif not self._behind_proxy or _is_loopback(self._public_host or ""):
            # Any web page can point a name of its own at 127.0.0.1, and then read from it.
            host = re.sub(r":\d+$", "", request.host).strip("[]")
            if not _is_loopback(host) and host != self._public_host:
                raise web.HTTPForbidden(text="Open it as localhost, or set public_url to this address.\n")


def _offered(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode()
    except ValueError:
        return b""
