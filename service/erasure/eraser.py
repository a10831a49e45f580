"""Erasing messages, sessions and users, with everything that was made from them."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Surface, now
from service.conversation.settings import Settings
from service.jobs.store import enqueue
from service.storage.database import Database
from service.storage.redis_client import RedisClient
from service.storage.schema import jobs, messages, metadata, replays, sessions, summaries, turns
from service.storage.sessions import LIVE, SESSION_COLUMNS, lock_family, summary_columns, to_session

_BATCH = 200


class Eraser:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client

    async def erase_messages(self, session: Session, doomed: Sequence[StoredMessage]) -> None:
        """Also from every fork that shares them. Summaries go back to the last version that had not read them."""
        async with self._database.transaction() as connection:
            family, shells = await _locked_family(connection, session.root_id)
            gone = []
            for message in doomed:
                this = (messages.c.session_id == message.owner, messages.c.seq == message.seq)
                if (await connection.execute(delete(messages).where(*this))).rowcount:
                    gone.append(message)
            for member in family:
                if held := [message for message in gone if _holds(member, message)]:
                    await _forget(connection, member, held)
                    if member.id not in shells:
                        await self._database.write_in(connection, enqueue(member, "summary"))
            await self._start_epoch(connection, family)
        await self._drop_hot_copies(family)

    async def erase_session(self, session: Session) -> None:
        """Messages that a living fork shares stay, until the last such fork is erased too."""
        await self._erase_in_family(session.root_id, {session.id})

    async def erase_user(self, tenant: str, user: str) -> int:
        return await self._erase_where((sessions.c.tenant == tenant) & (sessions.c.user == user))

    async def erase_expired(self, settings: Settings) -> None:
        await self.erase_unused(now() - timedelta(days=settings.implicit_session_days), ("chat", "responses"))
        if settings.retention_days:
            await self.erase_unused(now() - timedelta(days=settings.retention_days))

    async def erase_unused(self, since: datetime, surfaces: Sequence[Surface] | None = None) -> int:
        unused = sessions.c.updated_at < since
        return await self._erase_where(unused if surfaces is None else unused & sessions.c.surface.in_(surfaces))

    async def _erase_where(self, condition: ColumnElement[bool]) -> int:
        erased = 0
        batch = select(sessions.c.root_id, sessions.c.id).where(LIVE, condition).limit(_BATCH)
        while rows := await self._database.execute(batch):
            for root_id in {row.root_id for row in rows}:
                await self._erase_in_family(root_id, {row.id for row in rows if row.root_id == root_id})
            erased += len(rows)
        return erased

    async def _erase_in_family(self, root_id: str, doomed: set[str]) -> None:
        async with self._database.transaction() as connection:
            family, shells = await _locked_family(connection, root_id)
            dead = shells | doomed
            living = [member for member in family if member.id not in dead]
            # The root stays while anyone lives, since its row is the family's lock.
            reach = {root_id: 0} if living else {}
            for span in (span for member in living for span in member.inherited):
                reach[span.owner] = max(reach.get(span.owner, 0), span.through)
            for member in family:
                if member.id in dead and member.id not in reach:
                    await connection.execute(delete(sessions).where(sessions.c.id == member.id))
            newly_tombstoned = [
                member
                for member in family
                if member.id in dead & reach.keys() and (member.id not in shells or member.last_seq > reach[member.id])
            ]
            for member in newly_tombstoned:
                await _tombstone(connection, member, reach[member.id])
            if newly_tombstoned:
                await self._start_epoch(connection, [m for m in family if m.id not in dead or m.id in reach])
        await self._drop_hot_copies([member for member in family if member.id in doomed])

    async def _start_epoch(self, connection: AsyncConnection, family: Sequence[Session]) -> None:
        if not family:
            return
        in_family = sessions.c.root_id == family[0].root_id
        members = select(sessions.c.id).where(in_family)
        bump = {"epoch": sessions.c.epoch + 1, "version": sessions.c.version + 1}
        await connection.execute(update(sessions).where(in_family).values(bump))
        await connection.execute(update(replays).where(replays.c.session_id.in_(members)).values(answer=None))
        for table in reversed(metadata.sorted_tables):
            if table.info.get("derived"):
                await connection.execute(delete(table).where(table.c.session_id.in_(members)))
        await self._database.write_in(connection, *(enqueue(member, "index") for member in family))

    async def _drop_hot_copies(self, members: Sequence[Session]) -> None:
        """If Redis is down the copy stays until it expires, but its epoch is stale and it is never used."""
        for member in members:
            if member.summary_version:
                key = self._redis.key(member.id, "summary")
                await self._redis.try_call(lambda redis, key=key: redis.delete(key))  # type: ignore[misc]


async def _locked_family(connection: AsyncConnection, root_id: str) -> tuple[list[Session], set[str]]:
    """The family's sessions, and the ids of those that are only shells."""
    await lock_family(connection, root_id)
    query = select(*SESSION_COLUMNS, sessions.c.deleted).where(sessions.c.root_id == root_id).order_by(sessions.c.id)
    rows = (await connection.execute(query.with_for_update())).all()
    return [to_session(row) for row in rows], {row.id for row in rows if row.deleted}


def _holds(session: Session, message: StoredMessage) -> bool:
    return any(span.owner == message.owner for span in session.spans(message.seq - 1, message.seq))


async def _forget(connection: AsyncConnection, session: Session, held: Sequence[StoredMessage]) -> None:
    seqs = {message.seq for message in held}
    own = summaries.c.session_id == session.id
    await connection.execute(delete(summaries).where(own, summaries.c.through_seq >= min(seqs)))
    newest = select(summaries).where(own).order_by(summaries.c.version.desc()).limit(1)
    changes = summary_columns((await connection.execute(newest)).first()) | {
        "pins": [pin for pin in session.pins if pin.seq not in seqs],
        "history_tokens": max(0, session.history_tokens - sum(message.tokens for message in held)),
    }
    await connection.execute(update(sessions).where(sessions.c.id == session.id).values(changes))


async def _tombstone(connection: AsyncConnection, session: Session, shared_through: int) -> None:
    for log in (messages, turns):
        await connection.execute(delete(log).where(log.c.session_id == session.id, log.c.seq > shared_through))
    for table in (summaries, replays, jobs):
        await connection.execute(delete(table).where(table.c.session_id == session.id))
    emptied: dict[str, Any] = {"deleted": True, "system": None, "user": None, "metadata": {}, "options": {}, "pins": []}
    emptied |= summary_columns(None) | {"last_seq": shared_through}
    await connection.execute(update(sessions).where(sessions.c.id == session.id).values(emptied))
