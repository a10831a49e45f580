"""Erasing messages, sessions and users, with everything that was made from them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, select, update

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Surface, now
from service.conversation.settings import Settings
from service.erasure.family import Family
from service.storage.activity import reset_activity
from service.storage.database import Database
from service.storage.log import to_message
from service.storage.redis_client import RedisClient
from service.storage.schema import messages, metadata, sessions, usage
from service.storage.sessions import LIVE

SESSIONS_A_BATCH = 200
"""How many are looked up at a time, which bounds the memory of a large erase."""
REDIS_TEXT_KEYS = ("summary",)
"""The names of a session's Redis keys that hold text."""


class Eraser:
    """Erases from the database, one family of forks at a time, and then from Redis."""

    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client

    async def erase_messages(self, session: Session, doomed: Sequence[StoredMessage]) -> None:
        """Also from every fork that shares them, and wherever they were copied by id."""
        async with self._family(session.root_id) as family:
            await family.erase_messages(doomed)

    async def erase_session(self, session: Session, *relatives: str) -> None:
        """With `relatives`, which are of its family. Messages that a living fork shares stay with that fork."""
        async with self._family(session.root_id) as family:
            await family.erase_sessions({session.id, *relatives})

    async def erase_user(self, tenant: str, user: str) -> int:
        """All the user's text, whoever shares it. Gives the number of sessions erased."""
        erased = 0
        roots = select(sessions.c.root_id).where(sessions.c.tenant == tenant, sessions.c.user == user)
        while rows := await self._database.execute(roots.limit(SESSIONS_A_BATCH)):
            for root_id in {row.root_id for row in rows}:
                async with self._family(root_id) as family:
                    erased += await family.erase_user(user)
        for table in reversed(metadata.sorted_tables):
            if table not in (sessions, usage) and "user" in table.c:
                await self._database.execute(delete(table).where(table.c.tenant == tenant, table.c.user == user))
        await self._database.execute(
            update(usage).where(usage.c.tenant == tenant, usage.c.user == user).values(user=None)
        )
        return erased

    async def erase_expired(self, settings: Settings) -> None:
        await self.erase_unused(now() - timedelta(days=settings.implicit_session_days), ("chat", "responses"))
        if settings.retention_days:
            await self.erase_unused(now() - timedelta(days=settings.retention_days))

    async def erase_unused(self, since: datetime, surfaces: Sequence[Surface] | None = None) -> int:
        unused = sessions.c.updated_at < since
        return await self._erase_where(unused if surfaces is None else unused & sessions.c.surface.in_(surfaces))

    async def _erase_where(self, condition: ColumnElement[bool]) -> int:
        erased = 0
        batch = select(sessions.c.root_id, sessions.c.id).where(LIVE, condition).limit(SESSIONS_A_BATCH)
        while rows := await self._database.execute(batch):
            for root_id in {row.root_id for row in rows}:
                async with self._family(root_id) as family:
                    await family.erase_sessions({row.id for row in rows if row.root_id == root_id})
            erased += len(rows)
        return erased

    @asynccontextmanager
    async def _family(self, root_id: str) -> AsyncIterator[Family]:
        async with self._database.transaction() as connection:
            family = await Family(self._database, connection, root_id).lock()
            yield family
            resets = reset_activity([family.members[each] for each in family.changed])
            await self._database.write_in(connection, *resets)
        if resets:  # Again, for a reader that came between the reset and its commit.
            await self._database.write(*resets)
        for session_id in family.changed:
            # If Redis is down a key stays until it expires, but its epoch is stale and it is never used.
            keys = [self._redis.key(session_id, name) for name in REDIS_TEXT_KEYS]
            await self._redis.try_call(lambda redis, keys=keys: redis.delete(*keys))  # type: ignore[misc]
        for session_id, seq in family.copies:
            copy = select(messages, sessions.c.root_id).join_from(messages, sessions)
            for *row, root in await self._database.execute(
                copy.where(sessions.c.id == session_id, messages.c.seq == seq)
            ):
                async with self._family(root) as other:
                    await other.erase_messages([to_message(row)])
