import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import aiohttp
import structlog

from schedwatch.model.errors import PollError
from schedwatch.schedulers.spool import Body, spool
from schedwatch.schedulers.tls import trusting

log = structlog.get_logger()


class _AnsweredTwiceError(PollError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the server answered {status}")
        self.status = status


class HttpClient:
    """Gets replies from a scheduler's API. Whatever goes wrong is a PollError."""

    def __init__(self, url: str, trust: ssl.SSLContext | Path | None = None) -> None:
        """A path is a ca_file. With None, the system's authorities are trusted."""
        self.url, self._trust = url.rstrip("/"), trust
        self._session: aiohttp.ClientSession | None = None

    async def get(self, path: str, headers: Mapping[str, str]) -> tuple[int, Body]:
        try:
            async with self.stream(path, headers) as (status, chunks):
                return status, await spool(f"the reply to {path}", chunks)
        except _AnsweredTwiceError as error:
            return error.status, b""

    @asynccontextmanager
    async def stream(self, path: str, headers: Mapping[str, str]) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """The status, and the body as it comes."""
        started, status = time.monotonic(), None
        try:
            # A redirect would take the token to another host.
            async with self._open().get(self.url + path, headers=headers, allow_redirects=False) as reply:
                status = reply.status
                if 300 <= status < 400:
                    raise PollError(f"{self.url} redirects elsewhere ({status}); give the final address")
                async with aclosing(_chunks(reply)) as chunks:
                    yield status, chunks
        except aiohttp.ClientConnectorCertificateError as error:
            problem = getattr(error.certificate_error, "verify_message", "it is not trusted")
            raise PollError(
                f"the certificate of {self.url} is refused ({problem}); "
                "check the host name, or name its authority in ca_file or SSL_CERT_FILE"
            ) from None
        except aiohttp.ClientSSLError:
            raise PollError(f"{self.url} does not speak TLS; try http://") from None
        except aiohttp.ClientConnectorError as error:
            cause = "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.strerror
            raise PollError(f"cannot connect to {self.url} ({cause}); check the URL and the server") from None
        except aiohttp.ClientPayloadError:
            raise PollError(f"the reply to {path} is cut short; check the server and any proxy before it") from None
        except aiohttp.ClientError as error:
            # A server may send two error replies to one request. aiohttp then drops the first, and quotes the second.
            if second := re.search(r"Data after .*?HTTP/1\.1 ([45]\d\d) ", str(error), re.DOTALL):
                status = int(second[1])
                raise _AnsweredTwiceError(status) from None
            kind = type(error).__name__
            raise PollError(f"{self.url} gave no HTTP reply ({kind}); check the URL's scheme and port") from None
        finally:
            log.debug("request", url=self.url + path, status=status, seconds=round(time.monotonic() - started, 3))

    async def close(self) -> None:
        """It can be used again afterwards, with its TLS settings read anew."""
        if session := self._session:
            self._session = None
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls() if self.url.lower().startswith("https:") else True),
                # The poll as a whole has the timeout.
                timeout=aiohttp.ClientTimeout(),
                read_bufsize=2**20,
            )
        return self._session

    def _tls(self) -> ssl.SSLContext:
        try:
            return self._trust if isinstance(self._trust, ssl.SSLContext) else trusting(self._trust)
        except OSError as error:
            raise PollError(f"cannot load ca_file {self._trust} ({error.strerror}); give a PEM file") from None


async def probe(url: str, path: str) -> tuple[int, bytes]:
    """One request, with no credentials. Gives the start of the body."""
    client = HttpClient(url)
    try:
        status, body = await client.get(path, {})
        return status, body[:4096]
    finally:
        await client.close()


async def _chunks(reply: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
    try:
        async for chunk, _ in reply.content.iter_chunks():
            yield chunk
    except OSError as error:
        # The connection's fault, which must not be taken for the disk's.
        raise aiohttp.ClientPayloadError from error
