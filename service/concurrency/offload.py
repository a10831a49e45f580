"""Moves large CPU-bound work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

INLINE_BYTES = 20_000
"""About two milliseconds of token counting. More goes to a thread, so that other requests are not held up."""


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """Run `work` in a thread if `size`, in bytes of text or work that costs as much, passes `INLINE_BYTES`."""
    return work() if size <= INLINE_BYTES else await asyncio.to_thread(work)
