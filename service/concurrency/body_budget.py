"""A bound on the bytes of large request bodies that one process holds in memory at once."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

from service.conversation.errors import RateLimited, Unavailable
from service.conversation.settings.limits import LimitSettings

SMALL_BODY_BYTES = 256 * 1024
"""A body up to this size is never counted, and never waits."""


class BodyBudget:
    """A large body waits in a temporary file until it is whole and fits, so a slow upload holds nothing."""

    def __init__(self, limits: LimitSettings) -> None:
        self._limits = limits
        self._held = 0
        self._released = asyncio.Event()

    async def read(self, parts: AsyncIterable[bytes], in_use: ExitStack) -> bytes:
        """The whole body. It counts against the budget until `in_use` closes."""
        try:
            with SpooledTemporaryFile(SMALL_BODY_BYTES) as spool:
                async for part in parts:
                    spool.write(part)
                size = spool.tell()
                spool.seek(0)
                if size <= SMALL_BODY_BYTES:
                    return spool.read()
                await self._acquire(size)
                in_use.callback(self._release, size)
                return await asyncio.to_thread(spool.read)
        except OSError as error:
            raise Unavailable(f"A large body cannot be kept in the temporary folder: {error.strerror}.") from None

    async def _acquire(self, size: int) -> None:
        """Whichever body fits goes next, so that a huge one does not hold up the others. One alone always fits."""
        most = self._limits.body_budget_bytes
        try:
            async with asyncio.timeout(self._limits.turn_wait_seconds):
                while self._held and self._held + size > most:
                    await self._released.wait()
        except TimeoutError:
            message = f"Other large requests fill this process's {most} bytes (LONGTALK_BODY_BUDGET_BYTES)."
            raise RateLimited(message, retry_after=1, code="too_many_large_bodies") from None
        self._held += size

    def _release(self, size: int) -> None:
        self._held -= size
        self._released.set()
        self._released.clear()
