"""The background worker: it claims due jobs from the database and runs them. Redis only wakes it sooner."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from service.concurrency.heartbeat import Heartbeat
from service.conversation.errors import InvalidRequest, LongtalkError, NotFound, Unavailable
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.jobs.fairness import Slots
from service.jobs.queue import BATCH_SECONDS, Queue
from service.jobs.retries import after_error
from service.jobs.store import Jobs, Kind, Outcome, Run
from service.storage.sessions import Sessions
from service.storage.writes import Stale
from service.usage.payer import charge_to

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""How late a job starts when no notice comes: a retry, a lapsed lease, or any job while Redis is away."""
PERIODIC_SECONDS = 60
"""Between two runs of expiry and other upkeep."""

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
        self._slots = Slots(settings.worker_concurrency)
        self._running: set[asyncio.Task[None]] = set()
        self._woken = asyncio.Event()
        self._is_behind = False

    async def run(self) -> None:
        """Until cancelled. Jobs under way are then put back, for another worker to take at once."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_every(1, partial(self._queue.listen, self._woken.set)))
                tasks.create_task(_every(BATCH_SECONDS, self._dispatch))
                for task in self._periodic:
                    tasks.create_task(_every(PERIODIC_SECONDS, task))
        finally:
            for job in self._running:
                job.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    async def drain(self) -> None:
        """Run every job that is due, one at a time, without Redis."""
        while tenants := await self._jobs.tenants_due():
            for tenant in tenants:
                if run := await self._jobs.claim(tenant, self._settings.lease_seconds):
                    await asyncio.create_task(self._attempt(run))  # A task of its own keeps its payer apart.

    async def _dispatch(self) -> None:
        """Wait for a notice, a free slot or the next poll, and then start the due jobs that there is room for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._woken.wait()
        self._woken.clear()
        self._is_behind = True
        waiting = set(await self._jobs.tenants_due())
        for _ in range(self._slots.free):
            if (tenant := self._slots.next_tenant(waiting)) is None:
                break
            if run := await self._jobs.claim(tenant, self._settings.lease_seconds):
                self._start(run)
            else:
                waiting.remove(tenant)
        self._is_behind = bool(waiting)
        if self._slots.next_tenant(waiting) is not None:
            self._woken.set()

    def _start(self, run: Run) -> None:
        def finished(job: asyncio.Task[None]) -> None:
            self._running.discard(job)
            self._slots.give_back(run.tenant)
            if self._is_behind:
                self._woken.set()

        self._slots.take(run.tenant)
        job = asyncio.create_task(self._attempt(run))
        self._running.add(job)
        job.add_done_callback(finished)

    async def _attempt(self, run: Run) -> None:
        seconds = self._settings.lease_seconds
        # With the database away the lease lapses, and the job falls due again.
        with suppress(Unavailable), Heartbeat(seconds, partial(self._jobs.extend, run, seconds)):
            try:
                is_due_again = await self._handle(run)
            except asyncio.CancelledError:
                with suppress(Unavailable):
                    await self._jobs.release(run, Outcome(0, run.failures, run.wasted_attempts))
                raise
            if is_due_again:
                self._woken.set()

    async def _handle(self, run: Run) -> bool:
        """Run the handler and record how it ended. Gives whether the job is due again at once."""
        payer, max_attempts = charge_to(run.key_id), self._settings.job_max_attempts
        if run.wasted_attempts >= max_attempts:
            reason = LongtalkError("Its worker died or stalled while it ran.", code="worker_lost")
            await self._jobs.release(run, Outcome(None, run.failures + 1, run.wasted_attempts, reason))
            return False
        session = None
        try:
            # A tombstone's messages are still searched, through the forks that share them.
            session = await self._sessions.get(None, run.session_id, even_deleted=run.kind == "index")
            await self._handlers[run.kind](session, run)
        except Exception as error:
            if session or not isinstance(error, NotFound):
                outcome = after_error(run, error, payer, max_attempts)
                _log_failure(run, error, outcome)
                try:
                    await self._jobs.release(run, outcome, session)
                except Stale:
                    await self._jobs.release(run, outcome := Outcome(retry_seconds=0))
                return outcome.retry_seconds == 0
        return not await self._jobs.complete(run)


def _log_failure(run: Run, error: Exception, outcome: Outcome) -> None:
    if outcome.failures and outcome.error:
        # A refusal can quote the dialogue, and no erase reaches the log.
        reason = (
            f"The provider refused the call ({error.code})."
            if isinstance(error, InvalidRequest)
            else outcome.error.message
        )
        verb = "gave up" if outcome.retry_seconds is None else "failed"
        trace = not isinstance(error, LongtalkError)
        log.warning("The %s job of %s %s: %s", run.kind, run.session_id, verb, reason, exc_info=trace)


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
