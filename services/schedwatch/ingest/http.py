"""Fetches a scheduler's replies, which can run to hundreds of megabytes."""

import mmap
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile

import aiohttp
import structlog

from schedwatch.ingest.source import MAX_REPLY_BYTES
from schedwatch.model.errors import PollError

log = structlog.get_logger()

Body = bytes | mmap.mmap

_IN_MEMORY_BYTES = 16 * 2**20


def trusting(ca_file: Path | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        raise PollError(f"cannot load ca_file {ca_file} ({error.strerror}); give a PEM file") from None


class HttpClient:
    def __init__(self, url: str, tls: Callable[[], ssl.SSLContext | None]) -> None:
        self.url = url.rstrip("/")
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None

    async def get(self, path: str, headers: Mapping[str, str]) -> tuple[int, Body]:
        started, status = time.monotonic(), None
        try:
            # A redirect would take the token to another host.
            async with self._open().get(self.url + path, headers=headers, allow_redirects=False) as reply:
                status = reply.status
                if 300 <= status < 400:
                    raise PollError(f"{self.url} redirects elsewhere ({status}); give the final address")
                return status, await _spool(reply)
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
            kind = type(error).__name__
            raise PollError(f"{self.url} gave no HTTP reply ({kind}); check the URL's scheme and port") from None
        except OSError as error:
            raise PollError(f"cannot keep the reply to {path} ({error.strerror}); check TMPDIR") from None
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
                connector=aiohttp.TCPConnector(ssl=self._tls() or True),
                # The poll as a whole has the timeout.
                timeout=aiohttp.ClientTimeout(),
                read_bufsize=2**20,
            )
        return self._session


async def probe(url: str, path: str) -> tuple[int, bytes]:
    """One request, with no credentials. Gives the start of the body."""
    client = HttpClient(url, lambda: None)
    try:
        status, body = await client.get(path, {})
        return status, body[:4096]
    finally:
        await client.close()


async def _spool(reply: aiohttp.ClientResponse) -> Body:
    """A large body goes to a file and is mapped, so that it costs page cache and not heap."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        async for chunk, _ in reply.content.iter_chunks():
            spool.write(chunk)
            if spool.tell() > MAX_REPLY_BYTES:
                raise PollError(f"the reply is larger than {MAX_REPLY_BYTES >> 30} GiB, which is the limit")
        if spool.tell() > _IN_MEMORY_BYTES:
            spool.flush()
            return mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
        spool.seek(0)
        return spool.read()
