"""A key's rate limit and daily token quota."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, date, datetime, timedelta
from typing import Any

from cachetools import TTLCache
from sqlalchemy import bindparam, func, select

from service.conversation.errors import QuotaExceeded, RateLimited
from service.conversation.sessions import now
from service.storage.database import Database
from service.storage.keys import Grant
from service.storage.redis_client import RedisClient
from service.storage.schema import api_keys, usage
from service.storage.writability import require_room

AMPLE_TOKENS = 5_000_000
"""With this much left, more than a second can spend, a key's usage is added up once a second and not for each call."""
RESERVED_RETRY_SECONDS = 5
"""About as long as a summary takes: by then the calls that had reserved the rest of a quota have been recorded."""

_SPENT = select(func.coalesce(func.sum(usage.c.input_tokens + usage.c.output_tokens), 0)).where(
    usage.c.day == bindparam("day"), usage.c.key_id == bindparam("key_id")
)
_QUOTA = select(api_keys.c.tokens_per_day).where(api_keys.c.id == bindparam("key_id"))


class Allowances:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client
        self._requests: TTLCache[str, int] = TTLCache(maxsize=10_000, ttl=60)
        self._ample: TTLCache[tuple[str, date], bool] = TTLCache(maxsize=10_000, ttl=1)
        self._quotas: TTLCache[str, int] = TTLCache(maxsize=10_000, ttl=60)
        self._reserved: Counter[str] = Counter()

    async def count_request(self, grant: Grant) -> None:
        """Counted in Redis for all replicas, and also here, which still bounds a key while Redis is away."""
        minute, elapsed = divmod(time.time(), 60)
        key = self._redis.key(grant.caller.key_id, f"requests:{minute:.0f}")

        async def count(redis: Any) -> int:
            total: int = await redis.incr(key)
            if total == 1:
                await redis.expire(key, 120)
            return total

        own = self._requests[key] = self._requests.get(key, 0) + 1
        if grant.requests_per_minute and max(own, await self._redis.try_call(count) or 0) > grant.requests_per_minute:
            message = f"This key may make {grant.requests_per_minute} requests a minute."
            raise RateLimited(message, retry_after=60 - elapsed)

    async def check_quota(self, grant: Grant) -> None:
        """Read from the usage table, so it holds whatever happens to Redis. Turns under way may finish past it."""
        await require_room(self._database)
        if grant.tokens_per_day:
            await self._tokens_left(grant.caller.key_id, grant.tokens_per_day)

    @asynccontextmanager
    async def reserve(self, key_id: str, tokens: int) -> AsyncIterator[None]:
        """Hold part of a key's quota during a call, so that jobs which start together cannot all spend its rest."""
        await require_room(self._database)
        if (quota := await self._quota_of(key_id)) and await self._tokens_left(key_id, quota) <= self._reserved[key_id]:
            message = f"Calls under way may use the rest of this key's {quota} tokens for today (UTC)."
            raise QuotaExceeded(message, retry_after=RESERVED_RETRY_SECONDS)
        self._reserved[key_id] += tokens
        try:
            yield
        finally:
            self._reserved -= Counter({key_id: tokens})

    async def _quota_of(self, key_id: str) -> int:
        """0 for none. A revoked key's jobs are still held to it."""
        if (quota := self._quotas.get(key_id)) is None:
            rows = await self._database.execute(_QUOTA, key_id=key_id)
            quota = self._quotas[key_id] = (rows and rows[0].tokens_per_day) or 0
        return quota

    async def _tokens_left(self, key_id: str, quota: int) -> int:
        """Raises `QuotaExceeded` if there are none."""
        moment = now()
        today = moment.date()
        if (key_id, today) in self._ample:
            return AMPLE_TOKENS
        left = quota - int((await self._database.execute(_SPENT, day=today, key_id=key_id))[0][0])
        if left <= 0:
            midnight = datetime.combine(today + timedelta(days=1), datetime.min.time(), UTC)
            message = f"This key has used its {quota} tokens for today (UTC)."
            raise QuotaExceeded(message, retry_after=(midnight - moment).total_seconds())
        if left > AMPLE_TOKENS:
            self._ample[key_id, today] = True
        return left
