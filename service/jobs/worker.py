"""The background worker. Redis says which job to try; the job's row in the database says who runs it.

Redis only makes a job start sooner. A sweep of the database finds every job that is due, so work goes on without it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial

from service.concurrency.heartbeat import Heartbeat
from service.conversation.errors import InvalidRequest, LongtalkError, NotFound, Unavailable
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.jobs.queue import Queue
from service.jobs.store import Jobs, Kind, Run
from service.storage.sessions import Sessions
from service.storage.writes import Stale

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
SWEEP_BATCH = 100
PERIODIC_SECONDS = 60
ROUNDS = 3
"""A job that is owed again as it ends runs this often in a row. Then it waits its turn behind the others."""

Handler = Callable[[Session, Run], Awaitable[None]]
PeriodicTask = Callable[[], Awaitable[None]]


class Worker:
    def __init__(
        self,
        settings: Settings,
        jobs: Jobs,
        queue: Queue,
        sessions: Sessions,
        handlers: Mapping[Kind, Handler],
        periodic: Sequence[PeriodicTask],
    ) -> None:
        self._settings = settings
        self._jobs = jobs
        self._queue = queue
        self._sessions = sessions
        self._handlers = handlers
        self._periodic = periodic
        self._running: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def run(self) -> None:
        """Until cancelled. Jobs under way are then put back, for another worker to take at once."""
        consume = partial(self._queue.consume, self._take_hint, self._settings.worker_concurrency)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_every(1, consume))
                tasks.create_task(_every(SWEEP_SECONDS, self._sweep))
                for task in self._periodic:
                    tasks.create_task(_every(PERIODIC_SECONDS, task))
        finally:
            self._stopping = True
            for job in self._running:
                job.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    async def drain(self) -> None:
        """Run every job that is due, here and now, without Redis."""
        while due := await self._jobs.due(for_seconds=0, limit=SWEEP_BATCH):
            for session_id, kind in due:
                await self.run_job(session_id, kind)

    async def run_job(self, session_id: str, kind: Kind) -> None:
        # With the database away the claim lapses, and a sweep finds the job again.
        with suppress(Unavailable):
            for rounds_left in reversed(range(ROUNDS)):
                run = await self._jobs.claim(session_id, kind, self._settings.lease_seconds)
                if run is None or not await self._attempt(run, last=not rounds_left):
                    return

    async def _attempt(self, run: Run, *, last: bool) -> bool:
        """Whether the job is due again at once."""
        jobs, seconds = self._jobs, self._settings.lease_seconds
        heartbeat = Heartbeat(seconds, partial(jobs.extend, run, seconds))
        try:
            await self._work(run)
        except asyncio.CancelledError:
            with suppress(Unavailable):
                await jobs.put_back(run)
            raise
        except Exception as error:
            if isinstance(error, Stale) and not last:
                await jobs.put_back(run)
                return True
            await jobs.fail(run, _reason(error))
            trace = not isinstance(error, LongtalkError)
            log.warning("The %s job of %s failed: %s", run.kind, run.session_id, _reason(error), exc_info=trace)
            return False
        finally:
            heartbeat.stop()
        return not await jobs.complete(run)

    async def _work(self, run: Run) -> None:
        try:
            session = await self._sessions.get(None, run.session_id, even_deleted=run.kind == "index")
        except NotFound:
            return
        await self._handlers[run.kind](session, run)

    @property
    def _full(self) -> bool:
        return len(self._running) >= self._settings.worker_concurrency

    def _start(self, session_id: str, kind: Kind) -> None:
        # A hint can come straight from a request, whose id and span are not the job's.
        job = asyncio.create_task(self.run_job(session_id, kind), context=Context())
        self._running.add(job)
        job.add_done_callback(self._running.discard)

    def _take_hint(self, session_id: str, kind: Kind) -> bool:
        """A worker with no room leaves the job to the others, and to the sweeps, which take the oldest first."""
        if self._full or self._stopping:
            return False
        self._start(session_id, kind)
        return True

    async def _sweep(self) -> None:
        """Start the jobs that are due again, or whose hint was lost."""
        for session_id, kind in await self._jobs.due(for_seconds=SWEEP_SECONDS / 2, limit=SWEEP_BATCH):
            while self._full:
                await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
            self._start(session_id, kind)


def _reason(error: Exception) -> str:
    """A provider's refusal can quote the dialogue, so only its code is kept."""
    if isinstance(error, InvalidRequest):
        return f"The provider refused the call ({error.code})."
    return error.message if isinstance(error, LongtalkError) else type(error).__name__


async def _every(seconds: float, action: Callable[[], Awaitable[None]]) -> None:
    outage = False
    while True:
        try:
            await action()
            outage = False
        except Unavailable as error:
            if not outage:
                log.warning("%s", error.message)
            outage = True
        except Exception:
            log.exception("A periodic task failed, and will be tried again.")
        await asyncio.sleep(seconds)
