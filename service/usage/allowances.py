"""A key's rate limit and daily token quota."""

import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

from cachetools import TTLCache
from sqlalchemy import bindparam, func, select

from service.conversation.errors import RateLimited
from service.conversation.sessions import now
from service.storage.database import Database
from service.storage.keys import Grant
from service.storage.redis_client import RedisClient
from service.storage.schema import usage

AMPLE_TOKENS = 5_000_000
"""With this much left, the books are added up once a second instead of for every turn."""

_SPENT = select(func.coalesce(func.sum(usage.c.input_tokens + usage.c.output_tokens), 0)).where(
    usage.c.day == bindparam("day"), usage.c.key_id == bindparam("key_id")
)


class Allowances:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client
        self._requests: TTLCache[str, int] = TTLCache(maxsize=10_000, ttl=60)
        self._ample: TTLCache[tuple[str, date], bool] = TTLCache(maxsize=10_000, ttl=1)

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
        """Read from the books, so it holds whatever happens to Redis. Turns under way may finish past it."""
        if not grant.tokens_per_day:
            return
        moment = now()
        today = moment.date()
        if (grant.caller.key_id, today) in self._ample:
            return
        left = (
            grant.tokens_per_day - (await self._database.execute(_SPENT, day=today, key_id=grant.caller.key_id))[0][0]
        )
        if left <= 0:
            midnight = datetime.combine(today + timedelta(days=1), datetime.min.time(), UTC)
            message = f"This key has used its {grant.tokens_per_day} tokens for today (UTC)."
            raise RateLimited(message, retry_after=(midnight - moment).total_seconds(), code="quota_exceeded")
        if left > AMPLE_TOKENS:
            self._ample[grant.caller.key_id, today] = True
