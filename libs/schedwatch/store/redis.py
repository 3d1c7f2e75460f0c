import asyncio
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple, cast

from redis.asyncio import Redis
from redis.exceptions import RedisError

from schedwatch.model.cancellation import raise_if_cancelled
from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.store.protocol import DEFAULT_LIFETIME, Change

_ANSWER_SECONDS = 10
_MILLISECOND = timedelta(milliseconds=1)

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


class _Call(NamedTuple):
    command: tuple[Any, ...]
    answer: "asyncio.Future[Any]"


class RedisStore:
    """The store that several processes share, in Redis. Calls that come together share one round trip."""

    def __init__(self, url: str, namespace: str, tls: Mapping[str, Any] | None = None) -> None:
        self._values, self._queues = f"{namespace}:", f"{namespace}/"
        try:
            self._redis = Redis.from_url(url, socket_timeout=None, socket_connect_timeout=3, **(tls or {}))
        except ValueError:
            raise ConfigError("redis_url must look like redis://HOST:6379/0 or rediss://HOST:6379/0") from None
        self._waiting: list[_Call] = []
        self._sending: asyncio.Task[None] | None = None

    async def get(self, *keys: str) -> list[bytes | None]:
        return await self._call("MGET", *[self._values + key for key in keys]) if keys else []

    async def keys(self, prefix: str) -> list[str]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._values + prefix) + "*"
        cursor, found = None, set[bytes]()
        while cursor != 0:
            cursor, more = await self._call("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000)
            found.update(more)
        return sorted(key.decode().removeprefix(self._values) for key in found)

    async def head(self, queue: str, count: int) -> list[bytes]:
        return cast(list[bytes], await self._call("LRANGE", self._queues + queue, 0, count - 1))

    async def length(self, queue: str) -> int:
        return cast(int, await self._call("LLEN", self._queues + queue))

    async def commit(self, change: Change) -> bool:
        steps: list[tuple[str, str, bytes, int]] = []
        for key, expected in change.expect.items():
            steps.append((self._values + key, "absent" if expected is None else "equals", expected or b"", 0))
        for key, value in change.put.items():
            lifetime = max(1, change.lifetimes.get(key, DEFAULT_LIFETIME) // _MILLISECOND)
            steps.append((self._values + key, "put", value, lifetime))
        steps += [(self._values + key, "delete", b"", 0) for key in change.delete]
        steps += [(self._queues + queue, "append", item, 0) for queue, item in change.append]
        steps += [(self._queues + queue, "remove", item, 0) for queue, item in change.remove]
        arguments = [argument for step in steps for argument in step[1:]]
        return bool(await self._call("EVAL", _COMMIT, len(steps), *[step[0] for step in steps], *arguments))

    async def aclose(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])
        await self._redis.aclose()

    def _call(self, *command: Any) -> "asyncio.Future[Any]":
        self._waiting.append(call := _Call(command, asyncio.get_running_loop().create_future()))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_waiting())
        return call.answer

    async def _send_waiting(self) -> None:
        while calls := [call for call in self._waiting if not call.answer.cancelled()]:
            self._waiting = []
            try:
                answers = await self._exchange(calls)
            except Exception as error:
                answers = [error] * len(calls)
            for call, answer in zip(calls, answers, strict=True):
                if call.answer.cancelled():
                    continue
                if isinstance(answer, RedisError | OSError):
                    call.answer.set_exception(OutageError(f"Redis: {str(answer) or 'no answer'}"))
                elif isinstance(answer, Exception):
                    call.answer.set_exception(answer)
                else:
                    call.answer.set_result(answer)
            raise_if_cancelled()

    async def _exchange(self, calls: list[_Call]) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for call in calls:
            pipeline.execute_command(*call.command)
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await pipeline.execute(raise_on_error=False)
