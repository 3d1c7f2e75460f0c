from datetime import timedelta
from typing import TYPE_CHECKING

from schedwatch.model.errors import ConfigError
from schedwatch.model.retry_after import seconds_to_wait
from schedwatch.model.settings import Secret
from schedwatch.model.urls import proxy_for, split_http_url
from schedwatch.receivers.receiver import Channel, GoneError, ReceiverSettings, RefusedError, RetryLaterError

if TYPE_CHECKING:
    import aiohttp

# These blame the message, or say "stop". Any other failure may be a wrong setting or a deployment
# under way, and the queue waits for someone to mend it.
_FINAL_STATUSES = (400, 410, 413, 422)
_MAX_ANSWER_BYTES = 2**20


class Poster:
    """Posts to a receiver, and turns a bad answer into a retry or a refusal."""

    def __init__(self, timeout: timedelta) -> None:
        self._seconds = timeout.total_seconds()
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, url: str, body: bytes, headers: dict[str, str] | None = None, *, read: bool = False, method: str = "POST"
    ) -> bytes:
        """Errors never quote the URL or the answer: either can hold a secret."""
        # Imported late: every command loads the receivers' settings, and few of them post.
        import aiohttp

        if self._session is None:
            # Not trust_env, which would also send the passwords of ~/.netrc.
            self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._seconds))
        headers = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "schedwatch", **(headers or {})}
        try:
            proxy = proxy_for(url)
            async with self._session.request(
                method, url, data=body or None, headers=headers, allow_redirects=False, proxy=proxy
            ) as reply:
                if 200 <= reply.status < 300:
                    return await _answer(reply) if read else b""
        except TimeoutError:
            raise RetryLaterError(f"no answer within {self._seconds:g} s") from None
        except aiohttp.ClientConnectorCertificateError:
            raise RetryLaterError("its certificate is not trusted; name its authority in SSL_CERT_FILE") from None
        except aiohttp.ClientProxyConnectionError:
            raise RetryLaterError("cannot reach the proxy; check http_proxy, https_proxy and no_proxy") from None
        except aiohttp.ClientHttpProxyError as error:
            raise _proxy_refusal(error.status) from None
        except ConfigError as error:
            raise RetryLaterError(str(error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise RetryLaterError(f"cannot reach it ({type(error).__name__}); check its url") from None
        if proxy and reply.status == 407:
            raise _proxy_refusal(reply.status)
        if reply.status in _FINAL_STATUSES:
            raise (GoneError if reply.status == 410 else RefusedError)(f"it answered {reply.status}")
        pause = seconds_to_wait(reply.headers.get("Retry-After", "")) or 0
        raise RetryLaterError(f"it answered {reply.status}", pause)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _proxy_refusal(status: int) -> RetryLaterError:
    advice = "check the user and password in" if status == 407 else "check no_proxy,"
    return RetryLaterError(f"the proxy answered {status}; {advice} http_proxy and https_proxy")


async def _answer(reply: "aiohttp.ClientResponse") -> bytes:
    answer = b""
    while len(answer) < _MAX_ANSWER_BYTES and (chunk := await reply.content.readany()):
        answer += chunk
    return answer


def secret_urls(url: Secret) -> list[str]:
    """Several are separated by spaces."""
    try:
        return [split_http_url(each).geturl() for each in url.reveal().split()]
    except ValueError as error:
        raise ConfigError(f"{url.key}: {error}") from None


def secret_url(url: Secret) -> str:
    first, *others = secret_urls(url)
    if others:
        raise ConfigError(f"{url.key}: a URL cannot hold a space")
    return first


def header_value(secret: Secret) -> str:
    if not (value := secret.reveal()).isprintable() or not value.isascii():
        raise ConfigError(f"{secret.key}: {secret.origin} must be one line of ASCII")
    return value


class HttpChannel(Channel):
    """A channel that sends by HTTP."""

    def __init__(self, settings: ReceiverSettings) -> None:
        self._poster = Poster(settings.timeout)

    async def close(self) -> None:
        await self._poster.close()
