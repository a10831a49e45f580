"""Tells workers, through Redis, that a job is owed. A lost hint only delays the job until the next sweep."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from cachetools import TTLCache
from docket import Worker

from service.jobs.store import Kind
from service.storage.redis_client import RedisClient, abandon

Starter = Callable[[str, Kind], bool]
"""Starts a job in this process, if there is room."""


class Queue:
    def __init__(self, redis_client: RedisClient) -> None:
        self._redis = redis_client
        self._start: Starter = lambda *_: False
        self._sending: set[asyncio.Task[None]] = set()
        self._hinted: TTLCache[tuple[str, Kind, int], bool] = TTLCache(maxsize=10_000, ttl=10)

        async def run_job(session_id: str, kind: Kind) -> None:
            self._start(session_id, kind)

        redis_client.docket.register(run_job)

    def notify(self, session_id: str, kind: Kind, occasion: int | None = None) -> None:
        """Returns at once. Through Redis a hint costs over a millisecond, so a worker in this process is asked first,
        and repeats for one `occasion` are dropped."""
        if occasion is not None:
            if (session_id, kind, occasion) in self._hinted:
                return
            self._hinted[session_id, kind, occasion] = True
        if self._start(session_id, kind):
            return
        task = asyncio.create_task(self.send(session_id, kind))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def send(self, session_id: str, kind: Kind) -> None:
        await self._redis.try_action(lambda: self._redis.docket.add("run_job")(session_id, kind))

    async def consume(self, start: Starter, concurrency: int) -> None:
        """Hand each hint to `start`, until cancelled."""
        self._start = start
        while not await self._redis.is_reachable():  # noqa: ASYNC110
            await asyncio.sleep(1)
        listening = asyncio.create_task(self._listen(concurrency))
        try:
            await asyncio.shield(listening)
        finally:
            await abandon(listening)

    async def _listen(self, concurrency: int) -> None:
        async with Worker(
            self._redis.docket,
            concurrency=concurrency,
            reconnection_delay=timedelta(seconds=1),
            # No hint is ever set for later, so looking for such would only cost an idle process CPU.
            scheduling_resolution=timedelta(hours=1),
            schedule_automatic_tasks=False,
        ) as worker:
            await worker.run_forever()

    async def aclose(self) -> None:
        await asyncio.gather(*self._sending)
