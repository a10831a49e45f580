"""Claims that let identical questions in flight, on any replica, share one upstream call.

The first claims the question. The others wait for its entry to commit, so they never get an answer whose turn failed.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, delete, select, update

from service.cache.entries import Entry, EntryStore
from service.cache.keys import CacheKey
from service.cache.tables import claims
from service.concurrency.heartbeat import Heartbeat
from service.concurrency.single_flight import SingleFlight
from service.conversation.errors import Unavailable
from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.writes import Binder

_COMMIT_SECONDS = 1
"""How long a claim outlasts its reply, so that the turn can commit."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1
"""Seconds between a waiter's polls: short beside any model call."""

_THIS = claims.c.key == bindparam("claim")
_MOVE = update(claims).where(_THIS).values(until=bindparam("end"))
_HELD = select(claims.c.key).where(_THIS, claims.c.until > bindparam("now"))


@dataclass(slots=True)
class Claim:
    """The right to put one question to the model."""

    will_commit: bool = False
    """Set when an entry is on its way, so that those who wait go on waiting for a moment."""


class InFlightQuestions:
    """Takes claims, and waits on those of other turns."""

    def __init__(self, settings: Settings, database: Database, entries: EntryStore) -> None:
        self._database = database
        self._entries = entries
        self._lease = settings.lease_seconds
        self._wait_seconds = settings.cache_wait_seconds
        self._watches: SingleFlight[Entry | None] = SingleFlight()
        row = Binder("", database.is_postgres).insert(claims, "key", "until")
        lapsed = claims.c.until <= bindparam("now")
        take_over = row.on_conflict_do_update(index_elements=["key"], set_={"until": row.excluded.until}, where=lapsed)
        self._take = take_over.returning(claims.c.key)

    @asynccontextmanager
    async def hold(self, key: CacheKey) -> AsyncIterator[Claim | None]:
        """Claim the question while the block runs. Gives None if another turn holds it."""
        name, moment = _claim_name(key), time.time()
        if not await self._database.execute(self._take, key=name, until=moment + self._lease, now=moment):
            yield None
            return
        claim = Claim()
        try:
            with Heartbeat(self._lease, partial(self._end_in, name, self._lease)):
                yield claim
        finally:
            with suppress(Unavailable):
                await self._end_in(name, _COMMIT_SECONDS if claim.will_commit else 0)

    async def wait(self, key: CacheKey) -> Entry | None:
        """The holder's entry, or None if it leaves none in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                return await self._watches.join(_claim_name(key), lambda: self._watch(key))
        return None

    async def expire(self) -> None:
        await self._database.execute(delete(claims).where(claims.c.until <= time.time()))

    async def aclose(self) -> None:
        await self._watches.cancel()

    async def _watch(self, key: CacheKey) -> Entry | None:
        pause = _FIRST_PAUSE
        while True:
            held = await self._database.execute(_HELD, claim=_claim_name(key), now=time.time())
            if (entry := await self._entries.find(key)) and not entry.wrong:
                return entry
            if not held:
                return None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _end_in(self, name: str, seconds: float) -> None:
        await self._database.execute(_MOVE, claim=name, end=time.time() + seconds)


def _claim_name(key: CacheKey) -> str:
    return key.partition + key.digest
