"""The rate limits and daily token quotas of keys, and of the end users that hold user tokens."""

import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from cachetools import TTLCache
from sqlalchemy import Executable, Select, bindparam, func, select

from service.conversation.errors import QuotaExceeded, RateLimited
from service.conversation.frozen import frozen
from service.conversation.sessions import Session, now
from service.storage.database import Database
from service.storage.keys import Grant, UserGrant
from service.storage.redis_client import RedisClient
from service.storage.schema import api_keys, token_secrets, usage
from service.storage.writability import require_room

RESERVED_RETRY_SECONDS = 5
"""About as long as a summary takes: by then the calls that had reserved the rest of a quota have been recorded."""

_SPENT_TODAY = select(func.coalesce(func.sum(usage.c.input_tokens + usage.c.output_tokens), 0)).where(
    usage.c.day == bindparam("day")
)


@dataclass(frozen=True, slots=True, eq=False)
class _Kind:
    """How the accounts of one kind are read."""

    noun: str
    spent: Select[Any]
    quota: Executable
    ample_tokens: int
    """With this much left, more than a second can spend, usage is added up once a second and not for each call."""


_KEY = _Kind(
    "key",
    _SPENT_TODAY.where(usage.c.key_id == bindparam("name")),
    select(api_keys.c.tokens_per_day).where(api_keys.c.id == bindparam("name")),
    ample_tokens=5_000_000,
)
_USER = _Kind(
    "user",
    _SPENT_TODAY.where(usage.c.tenant == bindparam("tenant"), usage.c.user == bindparam("name")),
    select(token_secrets.c.tokens_per_day).where(
        token_secrets.c.tenant == bindparam("tenant"), token_secrets.c.user == bindparam("name")
    ),
    ample_tokens=500_000,
)


@frozen
class _Account:
    """A key or a user. A user's tokens all share one, so that a new token is no new allowance."""

    kind: _Kind
    tenant: str
    name: str


class Allowances:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client
        self._requests: TTLCache[str, int] = TTLCache(maxsize=10_000, ttl=60)
        self._ample: TTLCache[tuple[_Account, int, date], bool] = TTLCache(maxsize=10_000, ttl=1)
        self._quotas: TTLCache[_Account, int] = TTLCache(maxsize=10_000, ttl=60)
        self._reserved: Counter[_Account] = Counter()

    async def count_request(self, grant: Grant) -> None:
        """The user is counted first, so that one who is past the limit does not use up the key's."""
        for account, limits in _accounts(grant):
            if limits.requests_per_minute:
                await self._count_request(account, limits.requests_per_minute)

    async def check_quota(self, grant: Grant) -> None:
        """Read from the usage table, so it holds whatever happens to Redis. Turns under way may finish past it."""
        await require_room(self._database)
        for account, limits in _accounts(grant):
            if limits.tokens_per_day:
                await self._tokens_left(account, limits.tokens_per_day)

    @asynccontextmanager
    async def reserve(self, key_id: str, session: Session, tokens: int) -> AsyncIterator[None]:
        """Hold part of the key's and the user's quota, so that jobs which start together cannot all spend the rest."""
        await require_room(self._database)
        accounts = [_Account(_KEY, session.tenant, key_id)]
        accounts += [_Account(_USER, session.tenant, session.user)] if session.user else []
        held: Counter[_Account] = Counter()
        try:
            for account in accounts:
                quota = await self._quota_of(account)
                if quota and await self._tokens_left(account, quota) <= self._reserved[account]:
                    whose = f"this {account.kind.noun}'s {quota} tokens"
                    message = f"Calls under way may use the rest of {whose} for today (UTC)."
                    raise QuotaExceeded(message, retry_after=RESERVED_RETRY_SECONDS)
                held[account] = tokens
                self._reserved[account] += tokens
            yield
        finally:
            self._reserved -= held

    async def _count_request(self, account: _Account, limit: int) -> None:
        """Counted in Redis for all replicas, and also here, which still bounds an account while Redis is away."""
        minute, elapsed = divmod(time.time(), 60)
        # A digest, so that Redis holds no user's name.
        owner = hashlib.sha256(f"{account.kind.noun} {account.tenant} {account.name}".encode()).hexdigest()[:32]
        key = self._redis.key(owner, f"requests:{minute:.0f}")

        async def count(redis: Any) -> int:
            total: int = await redis.incr(key)
            if total == 1:
                await redis.expire(key, 120)
            return total

        own = self._requests[key] = self._requests.get(key, 0) + 1
        shared = None if self._redis.is_embedded else await self._redis.try_call(count)
        if max(own, shared or 0) > limit:
            raise RateLimited(f"This {account.kind.noun} may make {limit} requests a minute.", retry_after=60 - elapsed)

    async def _quota_of(self, account: _Account) -> int:
        """0 for none. A revoked key's jobs are still held to it."""
        if (quota := self._quotas.get(account)) is None:
            rows = await self._database.execute(account.kind.quota, tenant=account.tenant, name=account.name)
            quota = self._quotas[account] = (rows and rows[0].tokens_per_day) or 0
        return quota

    async def _tokens_left(self, account: _Account, quota: int) -> int:
        """Raises `QuotaExceeded` if there are none."""
        moment, kind = now(), account.kind
        today = moment.date()
        if (account, quota, today) in self._ample:
            return kind.ample_tokens
        named = {"day": today, "tenant": account.tenant, "name": account.name}
        rows = await self._database.execute_prepared(kind.spent, named)
        left = quota - int(rows[0][0])
        if left <= 0:
            midnight = datetime.combine(today + timedelta(days=1), datetime.min.time(), UTC)
            message = f"This {kind.noun} has used its {quota} tokens for today (UTC)."
            raise QuotaExceeded(message, retry_after=(midnight - moment).total_seconds())
        if left > kind.ample_tokens:
            self._ample[account, quota, today] = True
        return left


def _accounts(grant: Grant) -> list[tuple[_Account, Grant | UserGrant]]:
    tenant = grant.caller.tenant
    key: tuple[_Account, Grant | UserGrant] = (_Account(_KEY, tenant, grant.caller.key_id), grant)
    return [(_Account(_USER, tenant, grant.user.name), grant.user), key] if grant.user else [key]
