"""The background worker. Redis says which job to try; the job's row in the database says who runs it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from service.conversation.errors import InvalidRequest, LongtalkError, NotFound, Unavailable
from service.conversation.sessions import now
from service.storage.heartbeat import Heartbeat
from service.storage.jobs import Kind, Run
from service.storage.writes import Stale
from service.turns.counting import recount_totals
from service.turns.services import Services

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
CHORE_SECONDS = 60


class Worker:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._settings = services.settings

    async def run(self) -> None:
        """Until cancelled."""
        services = self._services
        consume = partial(services.queue.consume, self.run_job, self._settings.worker_concurrency)
        chores = (services.replays.expire, self._expire_sessions, services.memory.maintain, services.cache.maintain)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_every(1, consume))
            tasks.create_task(_every(SWEEP_SECONDS, self._sweep))
            for chore in chores:
                tasks.create_task(_every(CHORE_SECONDS, chore))

    async def drain(self) -> None:
        """Run every job that is due, here and now, without Redis."""
        while due := await self._services.jobs.due(for_seconds=0, limit=100):
            for session_id, kind in due:
                await self.run_job(session_id, kind)

    async def run_job(self, session_id: str, kind: Kind) -> None:
        jobs, seconds = self._services.jobs, self._settings.lease_seconds
        # With the database away the claim lapses, and a sweep finds the job again.
        with suppress(Unavailable):
            while run := await jobs.claim(session_id, kind, seconds):
                heartbeat = Heartbeat(seconds, partial(jobs.extend, run, seconds))
                try:
                    await self._work(run)
                except Stale:
                    await jobs.put_back(run)
                except Exception as error:
                    await jobs.fail(run, _reason(error))
                    trace = not isinstance(error, LongtalkError)
                    log.warning("The %s job of %s failed: %s", kind, session_id, _reason(error), exc_info=trace)
                    return
                else:
                    if await jobs.settle(run):
                        return
                finally:
                    heartbeat.stop()

    async def _work(self, run: Run) -> None:
        services = self._services
        try:
            session = await services.sessions.get(None, run.session_id, even_deleted=run.kind == "index")
        except NotFound:
            return
        match run.kind:
            case "summary":
                await services.summariser.advance(session, run)
            case "rebuild":
                await services.summariser.rebuild(session)
            case "recount":
                counter = await services.models.counter(session.model)
                await recount_totals(services.database, services.log, session, counter)
            case "index":
                await services.memory.index(session)
            case "cache":
                await services.cache.work(session)

    async def _sweep(self) -> None:
        """Queue the jobs that are due again, or whose hint was lost."""
        # The key keeps workers from queueing one job many times, and changes so that a stuck key cannot block it.
        period = int(time.time() / self._settings.lease_seconds)
        for session_id, kind in await self._services.jobs.due(for_seconds=SWEEP_SECONDS / 2, limit=100):
            await self._services.queue.send(session_id, kind, key=f"{session_id}:{kind}:{period}")

    async def _expire_sessions(self) -> None:
        eraser, settings = self._services.eraser, self._settings
        await eraser.erase_unused(now() - timedelta(days=settings.implicit_session_days), ("chat", "responses"))
        if settings.retention_days:
            await eraser.erase_unused(now() - timedelta(days=settings.retention_days))


def _reason(error: Exception) -> str:
    """A provider's refusal can quote the dialogue, so only its code is kept."""
    if isinstance(error, InvalidRequest):
        return f"The provider refused the call ({error.code})."
    return error.message if isinstance(error, LongtalkError) else type(error).__name__


async def _every(seconds: float, action: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await action()
        except Unavailable as error:
            log.warning("%s", error.message)
        except Exception:
            log.exception("A worker's chore failed, and will be tried again.")
        await asyncio.sleep(seconds)
