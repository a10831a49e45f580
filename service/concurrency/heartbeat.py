"""The heartbeat of a lease: it moves the lease's end forward for as long as the work runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from service.conversation.errors import LongtalkError

BEATS_PER_LEASE = 4
"""So a lease survives two beats in a row that fail or come late."""


class Heartbeat:
    """A context manager that calls `extend`. Work that ends before the first beat pays for one timer only."""

    def __init__(self, lease_seconds: float, extend: Callable[[], Awaitable[object]]) -> None:
        self._lease_seconds = lease_seconds
        self._extend = extend
        self._stopped = False

    def __enter__(self) -> None:
        self._schedule()

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._lease_seconds / BEATS_PER_LEASE, self._start_beat)

    def _start_beat(self) -> None:
        self._beating = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        with suppress(LongtalkError):
            await self._extend()
        if not self._stopped:
            self._schedule()
