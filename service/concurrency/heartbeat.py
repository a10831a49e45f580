"""Keeps a lease alive for as long as its work runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from service.conversation.errors import LongtalkError


class Heartbeat:
    """Work that ends before the first beat, as most does, pays for one timer and no task."""

    def __init__(self, lease_seconds: float, renew: Callable[[], Awaitable[object]]) -> None:
        self._interval = lease_seconds / 4
        self._renew = renew
        self._stopped = False
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._start_beat)

    def stop(self) -> None:
        self._stopped = True
        self._timer.cancel()

    def _start_beat(self) -> None:
        self._beating = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        with suppress(LongtalkError):
            await self._renew()
        if not self._stopped:
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._start_beat)
