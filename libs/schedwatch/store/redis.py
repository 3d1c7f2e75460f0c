import re
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from schedwatch.model.cancellation import cancellations, raise_if_cancelled
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.store.protocol import DEFAULT_LIFETIME, Change

# Each key comes with three arguments: a verb, a value and a lifetime. Conditions come first.
# The shebang makes Redis refuse the whole script when it is out of memory, not half of it.
_COMMIT = """#!lua
for i, key in ipairs(KEYS) do
    local verb, value, lifetime = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
    if verb == 'equals' then
        if redis.call('GET', key) ~= value then return 0 end
    elseif verb == 'absent' then
        if redis.call('EXISTS', key) == 1 then return 0 end
    elseif verb == 'put' then
        redis.call('SET', key, value, 'PX', lifetime)
    elseif verb == 'delete' then
        redis.call('DEL', key)
    elseif verb == 'append' then
        redis.call('RPUSH', key, value)
    else
        redis.call('LREM', key, 1, value)
    end
end
return 1
"""


@contextmanager
def _as_outage() -> Iterator[None]:
    """Goes around every call to the client."""
    earlier = cancellations()
    try:
        yield
    except (RedisError, OSError) as error:
        raise OutageError(f"Redis: {error}") from None
    finally:
        raise_if_cancelled(earlier)


class RedisStore:
    """The store that several processes share, in Redis."""

    def __init__(self, url: str, namespace: str, tls: Mapping[str, str] | None = None) -> None:
        self._values, self._queues = f"{namespace}:", f"{namespace}/"
        try:
            # The default pool fails a call once all its connections are busy.
            pool = BlockingConnectionPool.from_url(
                url, max_connections=8, socket_timeout=10, socket_connect_timeout=3, **(tls or {})
            )
        except ValueError:
            raise ConfigError("redis_url must look like redis://HOST:6379/0 or rediss://HOST:6379/0") from None
        self._redis = Redis.from_pool(pool)
        self._commit = self._redis.register_script(_COMMIT)

    async def get(self, *keys: str) -> list[bytes | None]:
        if not keys:
            return []
        with _as_outage():
            return cast(list[bytes | None], await self._redis.mget([self._values + key for key in keys]))

    async def keys(self, prefix: str) -> list[str]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._values + prefix) + "*"
        with _as_outage():
            found = {key async for key in self._redis.scan_iter(pattern, count=5000)}
        return sorted(key.decode().removeprefix(self._values) for key in found)

    async def head(self, queue: str, count: int) -> list[bytes]:
        with _as_outage():
            return await cast(Awaitable[list[bytes]], self._redis.lrange(self._queues + queue, 0, count - 1))

    async def length(self, queue: str) -> int:
        with _as_outage():
            return await self._redis.llen(self._queues + queue)

    async def commit(self, change: Change) -> bool:
        steps: list[tuple[str, str, bytes, int]] = []
        for key, expected in change.expect.items():
            steps.append((self._values + key, "absent" if expected is None else "equals", expected or b"", 0))
        for key, value in change.put.items():
            lifetime = max(1, change.lifetimes.get(key, DEFAULT_LIFETIME) // timedelta(milliseconds=1))
            steps.append((self._values + key, "put", value, lifetime))
        steps += [(self._values + key, "delete", b"", 0) for key in change.delete]
        steps += [(self._queues + queue, "append", item, 0) for queue, item in change.append]
        steps += [(self._queues + queue, "remove", item, 0) for queue, item in change.remove]
        arguments: list[Any] = [argument for step in steps for argument in step[1:]]
        with _as_outage():
            return bool(await self._commit([step[0] for step in steps], arguments))

    async def aclose(self) -> None:
        await self._redis.aclose()
