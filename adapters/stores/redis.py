"""Notes in Redis or Valkey, which replicas on any number of hosts can share."""

import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError

from gistline.policies.memory import Counts, StoreError

_PREFIX = b"gistline:1:"  # the format's version
_LENGTH_BYTES = 4
_FULLEST_KEY = 2**20
_WAIT_SECONDS = 1
_REST_SECONDS = 1

# A key's notes are one string, each after its length, so that one MGET reads a whole conversation.
_APPEND = f"""
for at, key in ipairs(KEYS) do
  if redis.call('STRLEN', key) < {_FULLEST_KEY} then
    redis.call('APPEND', key, ARGV[at + 1])
    redis.call('EXPIRE', key, ARGV[1])
  end
end"""
_COUNT = """
for at, key in ipairs(KEYS) do
  redis.call('HINCRBY', key, ARGV[2 * at], ARGV[2 * at + 1])
  if redis.call('TTL', key) < 0 then redis.call('EXPIRE', key, ARGV[1]) end
end"""


class RedisStore:
    def __init__(self, url: str, max_age_days: float) -> None:
        self._place = urlsplit(url).netloc.rpartition("@")[2]
        self._max_age = max(1, round(max_age_days * 86400))
        self._failure, self._resting_until = "", 0.0
        try:
            pool = BlockingConnectionPool.from_url(
                url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
                timeout=_WAIT_SECONDS,
                socket_timeout=_WAIT_SECONDS,
                socket_connect_timeout=_WAIT_SECONDS,
                retry=Retry(NoBackoff(), 1, (ConnectionError,)),  # a pooled connection may be from before a restart
            )
        except ValueError as error:
            raise StoreError(f"Cannot use the state URL: {error}") from None
        self._redis: Any = Redis.from_pool(pool)

    async def read(self, keys: Sequence[bytes]) -> Mapping[bytes, Sequence[bytes]]:
        values = await self._run(self._redis.mget([_PREFIX + key for key in keys]))
        return {key: _unpack(value) for key, value in zip(keys, values, strict=True) if value}

    async def append(self, rows: Sequence[tuple[bytes, bytes]]) -> None:
        values = (len(value).to_bytes(_LENGTH_BYTES) + value for _, value in rows)
        await self._run(
            self._redis.eval(_APPEND, len(rows), *(_PREFIX + key for key, _ in rows), self._max_age, *values)
        )

    async def counts(self, keys: Sequence[bytes]) -> Sequence[Counts]:
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hgetall(_PREFIX + key)
        return [
            {int(kind): int(total) for kind, total in found.items()} for found in await self._run(pipeline.execute())
        ]

    async def count(self, additions: Mapping[bytes, Counts]) -> None:
        keys = [_PREFIX + key for key, counts in additions.items() for _ in counts]
        amounts = (number for counts in additions.values() for pair in counts.items() for number in pair)
        await self._run(self._redis.eval(_COUNT, len(keys), *keys, self._max_age, *amounts))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, command: Coroutine[Any, Any, Any]) -> Any:
        """After a failure it rests, so that a server that hangs does not hold up every request."""
        if time.monotonic() < self._resting_until:
            command.close()
            raise StoreError(self._failure)
        try:
            return await command
        except (RedisError, OSError) as error:
            self._failure, self._resting_until = f"Redis at {self._place}: {error}", time.monotonic() + _REST_SECONDS
            raise StoreError(self._failure) from None


def _unpack(value: bytes) -> list[bytes]:
    notes, position = [], 0
    while position < len(value):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(value[position:start])
        notes.append(value[start:position])
    return notes
