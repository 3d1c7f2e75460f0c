"""Who may see the dashboard."""

import asyncio
import base64
import hmac
import ipaddress
import re
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from schedwatch.config import SiteSettings
from schedwatch.model.errors import ConfigError

_ASK_FOR_LINK = (
    "A scheduler here hides its users' jobs from each other, so this dashboard needs a token.\n"
    "Whoever runs schedwatch has the link: see its terminal, or the file that its log names.\n"
    "The link changes at each start, unless web_token_env is set.\n"
)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    """Lets a request through, or turns it away."""

    def __init__(
        self, site: SiteSettings, address: tuple[str, int] | None, hides_jobs: Callable[[], Awaitable[bool]]
    ) -> None:
        self._token, self._behind_proxy, self.hides_jobs = site.web_token, site.web_behind_proxy, hides_jobs
        self._public = urlsplit(site.public_url)
        listen_host = address[0] if address else "127.0.0.1"
        self.problem = ""
        if not (self._token or self._behind_proxy or _is_loopback(listen_host)):
            self.problem = (
                f"on {listen_host} the dashboard needs web_token_env, "
                "or web_behind_proxy = true if a proxy does the authentication"
            )
        # Stands in for web_token, if a scheduler turns out to hide jobs.
        self.made_token = "" if self._token or self.problem else secrets.token_hex(24)
        self.turned_away = asyncio.Event()

    async def require(self, request: web.Request, *, private: bool = False) -> None:
        """`private`: what is about to be shown is known to be so."""
        if self.problem:
            raise web.HTTPForbidden(text=self.problem + "\n")
        if self._has_token(request):
            return
        if self._token:
            challenge = {"WWW-Authenticate": 'Basic realm="schedwatch"'}
            raise web.HTTPUnauthorized(text="Give the token as a bearer, or as the password.\n", headers=challenge)
        if not self._behind_proxy or _is_loopback(self._public.hostname or ""):
            # Any web page can point a name of its own at 127.0.0.1, and then read from it.
            host = _split_host(request)[0]
            if not _is_loopback(host) and host != self._public.hostname:
                raise web.HTTPForbidden(text="Open it as localhost, or set public_url to this address.\n")
        # Every user of this machine can go round a proxy, and would look just like it.
        if (not self._behind_proxy or _is_from_this_machine(request)) and (private or await self.hides_jobs()):
            self.turned_away.set()
            # Not Basic, or a browser would cover this text with a prompt.
            raise web.HTTPUnauthorized(text=_ASK_FOR_LINK, headers={"WWW-Authenticate": 'Bearer realm="schedwatch"'})

    def remember(self, request: web.Request, response: web.Response) -> None:
        """A browser that came by the link needs the token no more."""
        if "token" in request.query and _same(request.query["token"], wanted := self._wanted()):
            secure = self._public.scheme == "https" and _split_host(request)[0] == self._public.hostname
            # Lax, so that a link in a notice works.
            response.set_cookie(_cookie_name(request), _cookie(wanted), httponly=True, samesite="Lax", secure=secure)

    def _has_token(self, request: web.Request) -> bool:
        wanted = self._wanted()
        return (
            _same(_authorization(request), wanted)
            or _same(request.query.get("token", ""), wanted)
            or _same(request.cookies.get(_cookie_name(request), ""), _cookie(wanted))
        )

    def _wanted(self) -> str:
        try:
            return self._token.reveal() if self._token else self.made_token
        except ConfigError:
            raise web.HTTPServiceUnavailable(text="web_token cannot be read\n") from None


def _split_host(request: web.Request) -> tuple[str, str]:
    match = re.fullmatch(r"(.*):([0-9]+)", request.host)
    return (match[1].strip("[]"), match[2]) if match else (request.host.strip("[]"), "")


def _is_from_this_machine(request: web.Request) -> bool:
    ours = request.get_extra_info("sockname")
    return not (ours and request.remote) or request.remote == ours[0] or _is_loopback(request.remote)


# A browser sends a host's cookies to all its ports. So each port has its own name, and the value is not the token.
def _cookie_name(request: web.Request) -> str:
    return f"schedwatch{_split_host(request)[1]}"


def _cookie(token: str) -> str:
    return hmac.new(_as_bytes(token), b"dashboard cookie", "sha256").hexdigest()


def _same(offered: str, wanted: str) -> bool:
    return hmac.compare_digest(_as_bytes(offered), _as_bytes(wanted))


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _authorization(request: web.Request) -> str:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(value).partition(b":")[2].decode() if scheme.lower() == "basic" else value
    except ValueError:
        return ""
