"""A time limit for another server's answer, which this process's own delays do not use up."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

STEPS = 20
"""Parts of a time limit. A stall of this process uses up one part, however long it lasts."""


async def wait_for_peer(seconds: float, work: Awaitable[T]) -> T:
    """Raises TimeoutError. Time is counted in steps, so a pause or a blocked loop costs one step however long it is."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def step(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / STEPS, step, left - 1)
        else:
            limit.reschedule(0)

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds / STEPS, step, STEPS - 1)
        try:
            return await work
        finally:
            timer.cancel()
