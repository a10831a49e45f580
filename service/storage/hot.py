"""Redis: the hot copy of summaries, the job queue and shared counters. Nothing here is the only copy of anything."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, TypeVar

from docket import Docket

from service.conversation.errors import Misconfigured
from service.conversation.sessions import new_id
from service.conversation.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 0.5
REST_SECONDS = 2.0


class Hot:
    def __init__(self, docket: Docket, prefix: str) -> None:
        self.docket = docket
        self._prefix = prefix
        self._resting_until = 0.0

    def key(self, owner: str, name: str) -> str:
        """Redis Cluster keeps all of one session's or key's entries on one shard."""
        return f"{self._prefix}:{{{owner}}}:{name}"

    async def ask(self, command: Callable[[Any], Awaitable[T]]) -> T | None:
        """Run `command` on the Redis client, as `attempt` does."""

        async def run() -> T:
            async with self.docket.redis() as redis:
                return await command(redis)

        return await self.attempt(run)

    async def attempt(self, action: Callable[[], Awaitable[T]]) -> T | None:
        """None if Redis fails or is slow. It is then left alone for a while, so that an outage slows few requests."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await action()
        except Exception as error:
            self._resting_until = time.monotonic() + REST_SECONDS
            log.warning("Redis is not answering (%s); going on without it.", type(error).__name__)
            return None


@asynccontextmanager
async def open_hot(settings: Settings) -> AsyncIterator[Hot]:
    url = settings.redis_url or f"memory://{new_id('queue')}"
    if settings.redis_url and not url.startswith(("redis", "unix://")):
        raise Misconfigured("LONGTALK_REDIS_URL must begin with redis://, rediss:// or redis+cluster://.")
    async with Docket(name=settings.redis_prefix, url=url, execution_ttl=timedelta(0)) as docket:
        yield Hot(docket, settings.redis_prefix)
