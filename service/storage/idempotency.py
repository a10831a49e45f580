"""Idempotency keys. A key commits with the work that it names, so it exists exactly when that work does."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from sqlalchemy import bindparam, delete, select

from service.conversation.errors import Conflict, InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.schema import replays
from service.storage.writes import Stale, Write, insert_row

T = TypeVar("T")

_THIS = [replays.c[column] == bindparam(column) for column in ("tenant", "scope", "key")]
_FIND = select(replays.c.fingerprint, replays.c.answer, replays.c.expires_at).where(*_THIS)


@frozen
class Idempotency:
    """A request's Idempotency-Key, with a digest of the request."""

    tenant: str
    scope: str
    key: str
    fingerprint: str


class IdempotencyStore:
    """The first answer to each request that had a key."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._lifetime = timedelta(hours=settings.idempotency_hours)
        self._running: WeakValueDictionary[Idempotency, asyncio.Lock] = WeakValueDictionary()

    async def once(
        self, asked: Idempotency | None, work: Callable[[], Awaitable[T]], *, streamed: bool = False
    ) -> tuple[T, bool]:
        """The request's answer, and whether it is a replay. `work` must commit `insert_answer` with its own rows.

        A duplicate in this process waits for the first. One in another process loses at the commit, and gets the
        first's answer unless it has streamed its own.
        """
        if asked is None:
            return await work(), False
        async with self._running.setdefault(asked, asyncio.Lock()):
            if (first := await self.find(asked)) is None:
                try:
                    return await work(), False
                except Stale:
                    if streamed or (first := await self.find(asked)) is None:
                        raise
        return cast(T, first), True

    async def find(self, asked: Idempotency | None) -> Any:
        """The first answer to this request, or None."""
        if asked is None:
            return None
        this = {"tenant": asked.tenant, "scope": asked.scope, "key": asked.key}
        rows = await self._database.execute(_FIND, **this)
        if not rows:
            return None
        if rows[0].expires_at <= now():
            await self._database.execute(delete(replays).where(*_THIS, replays.c.expires_at <= now()), **this)
            return None
        if rows[0].fingerprint != asked.fingerprint:
            raise InvalidRequest(
                "This Idempotency-Key was used with a different body. Give a new request a new key.",
                code="idempotency_key_reused",
            )
        if rows[0].answer is None:
            raise Conflict(
                "This request was carried out, but an erase has since removed its stored answer.", code="answer_erased"
            )
        return rows[0].answer

    def insert_answer(self, asked: Idempotency | None, session: Session, answer: Any) -> list[Write]:
        if asked is None:
            return []
        row = {"tenant": asked.tenant, "scope": asked.scope, "key": asked.key, "fingerprint": asked.fingerprint}
        return [insert_row(replays, **row, session_id=session.id, answer=answer, expires_at=now() + self._lifetime)]

    async def expire(self) -> None:
        await self._database.execute(delete(replays).where(replays.c.expires_at <= now()))
