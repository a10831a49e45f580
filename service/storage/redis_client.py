"""The Redis client, for copies of summaries, notices of jobs and shared counters. An outage only slows its callers."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from docket import Docket
from redis.asyncio.connection import parse_url
from redis.exceptions import NoPermissionError, ResponseError

from service.concurrency.timeouts import wait_for_peer
from service.conversation.errors import Misconfigured
from service.conversation.sessions import new_id
from service.conversation.settings import Settings

log = logging.getLogger(__name__)

# docket logs a traceback each second of an outage. `RedisClient` says it once.
logging.getLogger("docket").setLevel(logging.CRITICAL)

T = TypeVar("T")

TIMEOUT_SECONDS = 0.5
"""For one command. A healthy server answers hundreds of times sooner, and a turn may be waiting."""
RETRY_SECONDS = 1.0
"""How long Redis is left alone after a failure, so that an outage delays one caller a second."""
BLOCK_SECONDS = 3
"""For one blocking read. A connection that has died in silence is found out after this."""

ACL_ADVICE = "Its user needs pub/sub channels, which an ACL denies by default: ACL SETUSER NAME allchannels"
_DENIED = re.compile(r"ACL failure|can't (publish|access|run)")


class RedisClient:
    """A circuit breaker around pydocket's connection, which may be to one server, a cluster or an embedded one."""

    def __init__(self, docket: Docket, prefix: str) -> None:
        self.docket = docket
        self._prefix = prefix
        self._failing = False
        self._retry_at = 0.0
        self._was_denied = False

    @property
    def is_embedded(self) -> bool:
        """The embedded server has one client, this process, and lacks some commands, such as INCR."""
        return self.docket.url.startswith("memory://")

    def key(self, owner: str, name: str) -> str:
        """Redis Cluster keeps all of one session's or key's entries on one shard."""
        return f"{self._prefix}:{{{owner}}}:{name}"

    async def is_reachable(self) -> bool:
        return await self.try_call(lambda redis: redis.exists(self.key("health", "probe"))) is not None

    async def push(self, key: str, value: bytes, expiry_seconds: int) -> bool:
        """Append to a list. False if Redis is away."""

        async def append(redis: Any) -> Any:
            async with redis.pipeline() as pipeline:
                return await pipeline.rpush(key, value).expire(key, expiry_seconds).execute()

        return await self.try_call(append) is not None

    async def pop(self, key: str) -> bytes:
        """Wait for a list's first value, through any outage."""
        while True:
            try:
                async with self.docket.redis() as redis:
                    popped = await wait_for_peer(BLOCK_SECONDS + RETRY_SECONDS, redis.blpop([key], BLOCK_SECONDS))
            except Exception:  # `try_action` reports an outage, to callers that it holds up.
                await asyncio.sleep(TIMEOUT_SECONDS)
            else:
                if popped:
                    return popped[1]

    async def try_call(self, command: Callable[[Any], Awaitable[T]]) -> T | None:
        """Run `command` on the Redis client, as `try_action` does."""

        async def run() -> T:
            async with self.docket.redis() as redis:
                return await command(redis)

        return await self.try_action(run)

    async def try_action(self, action: Callable[[], Awaitable[T]]) -> T | None:
        """None if Redis fails or is slow. It is then left alone for a while, so that an outage slows few requests."""
        if time.monotonic() < self._retry_at:
            return None
        if self._failing:
            # One caller finds out whether it is back; the others do not wait.
            self._retry_at = time.monotonic() + RETRY_SECONDS
        try:
            result = await wait_for_peer(TIMEOUT_SECONDS, action())
        except Exception as error:
            if _is_denial(error):  # One command is forbidden, which says nothing about the others.
                if not self._was_denied:
                    log.warning("Redis denied a command. %s", ACL_ADVICE)
                self._was_denied = True
                return None
            if not self._failing:
                log.warning("Redis is not answering (%s); going on without it.", type(error).__name__)
            self._failing, self._retry_at = True, time.monotonic() + RETRY_SECONDS
            return None
        if self._failing:
            log.info("Redis is answering again.")
            self._failing, self._retry_at = False, 0.0
        return result


@asynccontextmanager
async def open_redis(settings: Settings) -> AsyncIterator[RedisClient]:
    """Does not need Redis to be up."""
    url = _checked(settings.redis_url) if settings.redis_url else f"memory://{new_id('queue')}"
    docket = Docket(name=settings.redis_prefix, url=url, execution_ttl=timedelta(0))
    tried = asyncio.Event()
    keeping = asyncio.create_task(_keep_open(docket, tried))
    try:
        with suppress(TimeoutError):
            await wait_for_peer(2 * TIMEOUT_SECONDS, tried.wait())
        yield RedisClient(docket, settings.redis_prefix)
    finally:
        await abandon(keeping)


async def abandon(task: asyncio.Task[None]) -> None:
    """Cancel a task that uses Redis. Its farewells to a silent server would never end, so they are cancelled too."""
    while task.cancel():
        await asyncio.wait([task], timeout=TIMEOUT_SECONDS)


async def _keep_open(docket: Docket, tried: asyncio.Event) -> None:
    """A single server is connected to on first use, but a cluster must answer before its client exists."""
    while True:
        try:
            async with docket:
                tried.set()
                await asyncio.Event().wait()
        except Exception as error:
            if not tried.is_set():
                log.warning("Cannot connect to Redis (%s); starting without it.", type(error).__name__)
            tried.set()
        await asyncio.sleep(RETRY_SECONDS)


def _is_denial(error: Exception) -> bool:
    """Inside a script, Redis reports a denial as an ordinary error."""
    return isinstance(error, NoPermissionError) or (
        isinstance(error, ResponseError) and _DENIED.search(str(error)) is not None
    )


def _checked(url: str) -> str:
    scheme, _, rest = url.partition("://")
    server, _, layout = scheme.partition("+")
    try:
        if layout != "sentinel":
            parse_url(f"{server if layout == 'cluster' else scheme}://{rest}")
    except ValueError:
        raise Misconfigured(
            "LONGTALK_REDIS_URL must be like redis://host:6379, rediss://host:6379 or redis+cluster://host:6379."
        ) from None
    return url
