"""Wakes a worker, through pydocket, when a job is enqueued. A lost notice only delays the job until the next poll."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from docket import Worker

from service.storage.redis_client import RedisClient, abandon

BATCH_SECONDS = 0.02
"""Notices, and a worker's looks at the table, are at least this far apart, so that a burst of jobs shares one."""


class Queue:
    def __init__(self, redis_client: RedisClient) -> None:
        self._redis = redis_client
        self._wake_local: Callable[[], None] | None = None
        self._unsent = False
        self._sender: asyncio.Task[None] | None = None
        redis_client.docket.register(self._wake, names=["wake_worker"])

    def notify(self) -> None:
        """Returns at once. Through Redis a notice costs over a millisecond, so a worker in this process comes first."""
        if self._wake_local:
            return self._wake_local()
        self._unsent = True
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return None

    async def listen(self, wake: Callable[[], None]) -> None:
        """Call `wake` for each notice, until cancelled."""
        self._wake_local = wake
        while not await self._redis.is_reachable():  # noqa: ASYNC110
            await asyncio.sleep(1)
        listening = asyncio.create_task(self._run_docket_worker())
        try:
            await asyncio.shield(listening)
        finally:
            await abandon(listening)

    async def aclose(self) -> None:
        if self._sender:
            await self._sender

    async def _send(self) -> None:
        while self._unsent:
            self._unsent = False
            await self._redis.try_action(self._redis.docket.add("wake_worker"))
            await asyncio.sleep(BATCH_SECONDS)

    async def _wake(self) -> None:
        if self._wake_local:
            self._wake_local()

    async def _run_docket_worker(self) -> None:
        async with Worker(
            self._redis.docket,
            reconnection_delay=timedelta(seconds=1),
            # No notice is ever set for later, so looking for such would only cost an idle process CPU.
            scheduling_resolution=timedelta(hours=1),
            schedule_automatic_tasks=False,
        ) as worker:
            await worker.run_forever()
