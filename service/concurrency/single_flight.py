"""Slow look-ups, run once for all who ask at the same time."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """The look-ups that are under way, by key."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[T]] = {}

    async def join(self, key: str, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """One caller's cancellation leaves the look-up running for the others."""
        if key not in self._running:
            self._running[key] = asyncio.create_task(start())
            self._running[key].add_done_callback(lambda _: self._forget(key))
        return await asyncio.shield(self._running[key])

    async def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _forget(self, key: str) -> None:
        task = self._running.pop(key)
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case every caller has left.
