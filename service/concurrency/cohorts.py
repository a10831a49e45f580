"""Cohort scheduling: a busy process runs the same stage of several turns back to back.

A turn passes through more code than the CPU's caches hold, and a stage runs about twice as fast just after another
turn has run it. A process with time to spare makes nobody wait.
"""

import asyncio
from contextvars import ContextVar
from time import perf_counter

MOST_MEMBERS = 16
LONGEST_WAIT_SECONDS = 0.02
_IDLE_SECONDS = 50e-6
"""A pass of the event loop that is quicker than this had nothing else to run."""

_has_company: ContextVar[bool] = ContextVar("has_company", default=False)


class Cohorts:
    """Gathers the tasks that arrive while the event loop is busy, and lets them go on together."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[bool]] = []

    async def join(self) -> None:
        loop = asyncio.get_running_loop()
        self._waiting.append(started := loop.create_future())
        if len(self._waiting) == 1:
            now = perf_counter()
            loop.call_soon(self._start_or_wait, now, now + LONGEST_WAIT_SECONDS)
        _has_company.set(await started)

    def _start_or_wait(self, last_pass: float, deadline: float) -> None:
        now = perf_counter()
        if len(self._waiting) < MOST_MEMBERS and last_pass + _IDLE_SECONDS < now < deadline:
            asyncio.get_running_loop().call_soon(self._start_or_wait, now, deadline)
            return
        members, self._waiting = self._waiting, []
        for started in members:
            if not started.cancelled():
                started.set_result(len(members) > 1)


async def next_stage() -> None:
    """Let the rest of this task's cohort reach the same point."""
    if _has_company.get():
        await asyncio.sleep(0)
