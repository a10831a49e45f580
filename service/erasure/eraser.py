"""Erasing messages, sessions and users, with everything that was made from them."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, select, update

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Surface, now
from service.conversation.settings import Settings
from service.erasure.family import Families
from service.storage.activity import reset_activity
from service.storage.database import AnyRow, Database
from service.storage.log import to_message
from service.storage.redis_client import RedisClient
from service.storage.schema import messages, metadata, sessions, usage
from service.storage.sessions import LIVE

SESSIONS_A_BATCH = 200
"""How many are looked up at a time, which bounds the memory of a large erase."""
MESSAGES_A_TRANSACTION = 2000
"""About how many go together, so that other writers do not wait long."""
REDIS_TEXT_KEYS = ("summary",)
"""The names of a session's Redis keys that hold text."""


class Eraser:
    """Erases from the database, a few families of forks at a time, and then from Redis."""

    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client

    async def erase_messages(self, session: Session, doomed: Sequence[StoredMessage]) -> None:
        """Also from every fork that shares them, and wherever they were copied by id."""
        async with self._families(session.root_id) as families:
            await families.erase_messages(doomed)

    async def erase_session(self, session: Session, *relatives: str) -> None:
        """With `relatives`, which are of its family. Messages that a living fork shares stay with that fork."""
        async with self._families(session.root_id) as families:
            await families.erase_sessions({session.id, *relatives})

    async def erase_user(self, tenant: str, user: str) -> int:
        """All the user's text, whoever shares it. Gives the number of sessions erased."""
        erased = 0
        roots = select(sessions.c.root_id, sessions.c.last_seq).where(
            sessions.c.tenant == tenant, sessions.c.user == user
        )
        while rows := await self._database.execute(roots.limit(SESSIONS_A_BATCH)):
            for root_ids in _transactions(rows):
                async with self._families(*root_ids) as families:
                    erased += await families.erase_user(user)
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
        batch = select(sessions.c.root_id, sessions.c.last_seq, sessions.c.id).where(LIVE, condition)
        while rows := await self._database.execute(batch.limit(SESSIONS_A_BATCH)):
            for root_ids in _transactions(rows):
                async with self._families(*root_ids) as families:
                    await families.erase_sessions({row.id for row in rows if row.root_id in root_ids})
            erased += len(rows)
        return erased

    @asynccontextmanager
    async def _families(self, *root_ids: str) -> AsyncIterator[Families]:
        async with self._database.transaction() as connection:
            families = await Families(self._database, connection, root_ids).lock()
            yield families
            resets = reset_activity([families.members[each] for each in families.changed])
            await self._database.write_in(connection, *resets)
        if resets:  # Again, for a reader that came between the reset and its commit.
            await self._database.write(*resets)
        # If Redis is down a key stays until it expires, but its epoch is stale and it is never used.
        if keys := [self._redis.key(each, name) for each in families.changed for name in REDIS_TEXT_KEYS]:
            await self._redis.try_call(lambda redis: redis.delete(*keys))
        for session_id, seq in families.copies:
            copy = select(messages, sessions.c.root_id).join_from(messages, sessions)
            for *row, root in await self._database.execute(
                copy.where(sessions.c.id == session_id, messages.c.seq == seq)
            ):
                async with self._families(root) as other:
                    await other.erase_messages([to_message(row)])


def _transactions(rows: Sequence[AnyRow]) -> Iterator[list[str]]:
    """The roots of these sessions, in groups to erase together."""
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.root_id] += row.last_seq
    group: list[str] = []
    total = 0
    for root_id, size in sizes.items():
        if group and total + size > MESSAGES_A_TRANSACTION:
            yield group
            group, total = [], 0
        group.append(root_id)
        total += size
    yield group
