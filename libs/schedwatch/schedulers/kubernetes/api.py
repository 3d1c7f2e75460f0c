import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct

from schedwatch.model.errors import PollError
from schedwatch.model.settings import Secret
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.kubernetes.credentials import load_access
from schedwatch.schedulers.records import UNREADABLE, Refusals, decode_reply, unless_all_failed

T = TypeVar("T")

# Service-account tokens and those of credential plugins rotate.
_RELOAD_SECONDS = 300
_ATTEMPTS = 3


class _PageMeta(Struct):
    token: str = msgspec.field(name="continue", default="")


class _Page(Struct):
    items: list[Raw] | None
    metadata: _PageMeta = msgspec.field(default_factory=_PageMeta)


_decode_page = msgspec.json.Decoder(_Page).decode


class Api:
    """Lists objects from an API server, a page at a time."""

    def __init__(
        self, kubeconfig: Path | None, context: str, page_size: int, http: HttpClient | None, token: Secret | None
    ) -> None:
        """With no `http`, the kubeconfig gives the server and the credentials."""
        self._kubeconfig, self._context, self._page_size = kubeconfig, context, page_size
        self._http, self._token, self._by_url = http, token, http is not None
        self._headers: dict[str, str] = {}
        self._reload_at = 0.0

    async def list(self, kind: str, convert: Callable[[Raw], T], refusals: Refusals, selector: str = "") -> list[T]:
        """Pages form one consistent list, unless their token expires: then it starts again."""
        for _ in range(_ATTEMPTS):
            found, own, token = [], Refusals(), ""
            while page := await self._page(kind, selector, token):
                for raw in page.items or ():
                    try:
                        found.append(convert(raw))
                    except UNREADABLE as error:
                        own.refuse(kind, len(found) + own.count + 1, error)
                if not (token := page.metadata.token):
                    refusals.include(own)
                    return unless_all_failed(kind, found, own.first)
        raise PollError(f"the list of {kind} expires before its last page; raise page_size")

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    async def _page(self, kind: str, selector: str, token: str) -> _Page | None:
        http, headers = await self._connect()
        query = {"limit": self._page_size, "fieldSelector": selector, "continue": token}
        status, body = await http.get(f"/api/v1/{kind}?{urlencode({k: v for k, v in query.items() if v})}", headers)
        if status == 410:
            return None
        if status != 200:
            if status in (401, 403):
                self._reload_at = 0
            advice = {
                401: "renew the credentials (for `check URL`, give a token in KUBE_TOKEN)",
                403: "grant the role in deploy/kubernetes/reader",
            }
            raise PollError(f"{http.url} answered {status} for {kind}; {advice.get(status, 'check the API server')}")
        try:
            return decode_reply(_decode_page, body)
        except (ValueError, RecursionError) as error:
            raise PollError(f"the list of {kind} is cut short or is not Kubernetes' ({error}); check the URL") from None

    async def _connect(self) -> tuple[HttpClient, dict[str, str]]:
        if self._http is None or (not self._by_url and time.monotonic() >= self._reload_at):
            await self.close()
            access = await load_access(self._kubeconfig, self._context)
            assert access
            self._http, self._headers = HttpClient(access.url, access.tls), access.headers
            self._reload_at = time.monotonic() + _RELOAD_SECONDS
        return self._http, {"Authorization": f"Bearer {self._token.reveal()}"} if self._token else self._headers
