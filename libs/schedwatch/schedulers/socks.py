"""Connections through a SOCKS proxy."""

import ssl
from typing import Any

from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from schedwatch.model.words import clip
from schedwatch.schedulers.proxy import Proxy


class SocksConnector(ProxyConnector):
    """The proxy looks up the server's name, as it does for kubectl."""

    def __init__(self, proxy: Proxy, tls: ssl.SSLContext | bool, server_name: str) -> None:
        if not (proxy.user + proxy.password).isascii():
            raise proxy.failure("can be given only a user and a password in ASCII")
        super().__init__(proxy.host, proxy.port, username=proxy.user, password=proxy.password, rdns=True, ssl=tls)
        self._proxy = proxy
        if server_name and isinstance(tls, ssl.SSLContext):
            _expect_name(tls, server_name)

    async def connect(self, *given: Any, **named: Any) -> Connection:
        try:
            return await super().connect(*given, **named)
        except (ProxyConnectionError, ProxyTimeoutError):
            raise self._proxy.failure("cannot be reached") from None
        except ProxyError as error:
            raise self._proxy.failure(f"made no connection to the server ({clip(str(error))})") from None


def _expect_name(tls: ssl.SSLContext, name: str) -> None:
    """The library ignores a request's server_hostname, and gives the context the URL's host."""

    def wrap_bio(*given: Any, **named: Any) -> ssl.SSLObject:
        named["server_hostname"] = name
        return ssl.SSLContext.wrap_bio(tls, *given, **named)

    tls.wrap_bio = wrap_bio  # type: ignore[method-assign]
