"""A proxy before a scheduler's API."""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from schedwatch.model.errors import PollError
from schedwatch.model.scrubbing import remember

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Proxy:
    """Its credentials are kept apart from its address, so that no error can quote them."""

    scheme: str
    host: str
    port: int
    # Where the user has named it.
    setting: str
    user: str = field(repr=False)
    password: str = field(repr=False)

    @classmethod
    def parse(cls, url: str, setting: str) -> Self:
        remember(setting, url)
        with suppress(ValueError):
            parts = urlsplit(url)
            # A password with a bare / or # would be taken for the host.
            if parts.scheme in _PORTS and parts.hostname and parts.netloc.count("@") == url.count("@"):
                credentials = unquote(parts.username or ""), unquote(parts.password or "")
                return cls(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme], setting, *credentials)
        raise PollError(f"{setting} must be an http://, https:// or socks5:// URL, with any password percent-encoded")

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def address(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def headers(self) -> dict[str, str]:
        basic = b64encode(f"{self.user}:{self.password}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {basic}"} if self.user or self.password else {}

    def failure(self, what: str) -> PollError:
        return PollError(f"the proxy {self.address} {what}; check {self.setting}")
