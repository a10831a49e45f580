"""Lets identical questions in flight, on any replica, share one upstream call.

The first claims the question. The others wait for its entry to commit, so they never get an answer whose turn failed.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, delete, select, update

from service.cache.entries import Entries, Entry
from service.cache.questions import Asked
from service.cache.tables import claims
from service.concurrency.heartbeat import Heartbeat
from service.concurrency.single_flight import SingleFlight
from service.conversation.errors import Unavailable
from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.writes import Binder

_COMMIT_SECONDS = 1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1

_THIS = claims.c.key == bindparam("claim")
_MOVE = update(claims).where(_THIS).values(until=bindparam("end"))
_HELD = select(claims.c.key).where(_THIS, claims.c.until > bindparam("now"))


@dataclass(slots=True)
class Claim:
    will_commit: bool = False
    """Set when an entry is on its way, so that those who wait go on waiting for a moment."""


class Claims:
    def __init__(self, settings: Settings, database: Database, entries: Entries) -> None:
        self._database = database
        self._entries = entries
        self._lease = settings.lease_seconds
        self._patience = settings.cache_wait_seconds
        self._watches: SingleFlight[Entry | None] = SingleFlight()
        row = Binder("", database.is_postgres).insert(claims, "key", "until")
        lapsed = claims.c.until <= bindparam("now")
        take_over = row.on_conflict_do_update(index_elements=["key"], set_={"until": row.excluded.until}, where=lapsed)
        self._take = take_over.returning(claims.c.key)

    @asynccontextmanager
    async def hold(self, asked: Asked) -> AsyncIterator[Claim | None]:
        """None if another turn holds it."""
        key, moment = _key(asked), time.time()
        if not await self._database.execute(self._take, key=key, until=moment + self._lease, now=moment):
            yield None
            return
        claim, heartbeat = Claim(), Heartbeat(self._lease, partial(self._end_in, key, self._lease))
        try:
            yield claim
        finally:
            heartbeat.stop()
            with suppress(Unavailable):
                await self._end_in(key, _COMMIT_SECONDS if claim.will_commit else 0)

    async def wait(self, asked: Asked) -> Entry | None:
        """The holder's entry, or None if it leaves none in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                return await self._watches.join(_key(asked), lambda: self._watch(asked))
        return None

    async def expire(self) -> None:
        await self._database.execute(delete(claims).where(claims.c.until <= time.time()))

    async def aclose(self) -> None:
        await self._watches.cancel()

    async def _watch(self, asked: Asked) -> Entry | None:
        pause = _FIRST_PAUSE
        while True:
            held = await self._database.execute(_HELD, claim=_key(asked), now=time.time())
            if (entry := await self._entries.find(asked)) and not entry.wrong:
                return entry
            if not held:
                return None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _end_in(self, key: str, seconds: float) -> None:
        await self._database.execute(_MOVE, claim=key, end=time.time() + seconds)


def _key(asked: Asked) -> str:
    return asked.partition + asked.key
