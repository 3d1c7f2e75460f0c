"""Receivers are reached through the proxy that the environment names, and with no credentials but their own."""

import os
import socket
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from schedwatch.model.urls import proxy_for
from schedwatch.receivers.http import Poster
from schedwatch.receivers.receiver import RetryLaterError
from tests.support.http import Server
from tests.support.processes import free_port

CREDENTIALS = "Basic " + b64encode(b"me:p@ss").decode()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def post(url):
    poster = Poster(timedelta(seconds=10))
    try:
        await poster.post(url, b"{}")
    finally:
        await poster.close()


async def test_netrc_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Server(lambda _: (200, b"")) as server:
        await post(server.url)
    assert server.requests[0].headers["Authorization"] is None


@pytest.mark.parametrize(("start", "sent"), [("", None), ("me:p%40ss@", CREDENTIALS), ("http://me:p@ss@", CREDENTIALS)])
async def test_a_proxy_needs_no_scheme_and_gets_its_password(start, sent, monkeypatch):
    url = f"http://127.0.0.1:{free_port()}/hook"
    with Server(lambda _: (200, b"")) as proxy:
        monkeypatch.setenv("http_proxy", start + proxy.url.removeprefix("http://"))
        await post(url)
    (request,) = proxy.requests
    assert (request.path, request.headers["Proxy-Authorization"], request.headers["Authorization"]) == (url, sent, None)


async def test_a_tunnel_gets_the_password_and_its_refusal_is_named(monkeypatch):
    def refuse():
        with proxy.accept()[0] as client:
            request = client.recv(4096).decode()
            client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        return request

    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as pool:
        proxy.settimeout(10)
        monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@127.0.0.1:{proxy.getsockname()[1]}")
        heard = pool.submit(refuse)
        with pytest.raises(RetryLaterError, match="the proxy answered 407; check the user and password"):
            await post(f"https://127.0.0.1:{free_port()}/hook")
    assert heard.result().startswith("CONNECT")
    assert f"Proxy-Authorization: {CREDENTIALS}" in heard.result()


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [("127.0.0.1:{}", "cannot reach the proxy"), ("socks5://127.0.0.1:{}", "http_proxy must be an HTTP proxy")],
)
async def test_a_faulty_proxy_is_named(proxy, cause, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.format(free_port()))
    with pytest.raises(RetryLaterError, match=cause):
        await post(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        *(("*", "a.test", True), ("b.test, A.test", "x.a.test", True), ("*.a.test", "x.a.test", True)),
        *(("a.test", "aa.test", False), ("a.test:80", "a.test", True), ("a.test:81", "a.test", False)),
        *(("192.0.2.0/24", "192.0.2.7", True), ("192.0.2.0/24", "a.test", False), ("::1", "[::1]", True)),
    ],
)
def test_no_proxy(no_proxy, host, direct, monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(f"http://{host}/") == (None if direct else "http://proxy.test:3128")
