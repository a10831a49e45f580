"""Summaries: the current one in Redis, every version in the database."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from datetime import datetime, timedelta
from typing import Literal

import orjson
from cachetools import TTLCache
from sqlalchemy import UpdateBase, bindparam, exists, select, update

from service.conversation.sessions import Session, Summary, now
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.redis_client import RedisClient
from service.storage.schema import jobs, sessions, summaries
from service.storage.writes import Binder, Write, guarded, insert_row

Source = Literal["rolling", "rebuild", "manual"]

HOT_LIFETIME = timedelta(days=1)

_FIELDS = tuple(field.name for field in fields(Summary))
_VERSION = select(*(summaries.c[name] for name in _FIELDS)).where(
    summaries.c.session_id == bindparam("session"), summaries.c.version == bindparam("version")
)
_EPOCH = select(sessions.c.epoch).where(sessions.c.id == bindparam("session"))


def _advancing(bind: Binder) -> UpdateBase:
    unchanged = (sessions.c.epoch == bind("epoch")) & (sessions.c.summary_version == bind("previous"))
    return (
        update(sessions)
        .where(sessions.c.id == bind("id"))
        .values(
            summary_version=guarded(sessions.c.summary_version + 1, unchanged),
            summary_through=bind("through"),
            summary_covered_tokens=bind("covered"),
        )
    )


class SummaryStore:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client
        self._near: TTLCache[str, tuple[int, Summary]] = TTLCache(
            maxsize=1_000_000, ttl=60, getsizeof=lambda held: 500 + min(len(held[1].text), 100_000)
        )

    async def current(self, session: Session) -> Summary | None:
        """The version that the session's row names. A copy of any other version or epoch is never used."""
        if not session.summary_version:
            return None
        held = self._near.get(session.id)
        if held and held[0] == session.epoch and held[1].version == session.summary_version:
            return held[1]
        return await self.fetch(session)

    async def fetch(self, session: Session) -> Summary | None:
        """As `current`, but from Redis, which is refilled if it lacks that version."""
        if not session.summary_version:
            return None
        raw = await self._redis.try_call(lambda redis: redis.get(self._redis.key(session.id, "summary")))
        copy = orjson.loads(raw) if raw else {}
        if copy.pop("epoch", None) == session.epoch and copy["version"] == session.summary_version:
            summary = Summary(**copy | {"as_of": datetime.fromisoformat(copy["as_of"])})
            self._near[session.id] = (session.epoch, summary)
            return summary
        stored = await self.version(session.id, session.summary_version)
        if stored:
            await self._publish(session, stored)
        return stored

    async def version(self, session_id: str, version: int) -> Summary | None:
        rows = await self._database.execute(_VERSION, session=session_id, version=version)
        return Summary(*rows[0]) if rows else None

    async def versions(self, session: Session, paging: Paging, after: int | None) -> Sequence[AnyRow]:
        own = select(summaries).where(summaries.c.session_id == session.id)
        return await self._database.execute(paging.apply(own, summaries.c.version, after))

    async def page(self, tenant: str | None, paging: Paging) -> Sequence[AnyRow]:
        """Each session's current summary, and whether work is pending for it."""
        shown = (summaries.c[name] for name in _FIELDS if name != "as_of")
        pending = exists().where(jobs.c.session_id == sessions.c.id).label("pending")
        current = (summaries.c.session_id == sessions.c.id) & (summaries.c.version == sessions.c.summary_version)
        query = select(sessions.c.id, *shown, pending).join_from(sessions, summaries, current)
        if tenant is not None:
            query = query.where(sessions.c.tenant == tenant)
        return await self._database.execute(paging.apply(query, sessions.c.id, paging.after))

    async def save(self, session: Session, summary: Summary, source: Source) -> Session:
        """Make it the next version. Raises `Stale` if another version or an erase came after `session` was read."""
        summary = replace(summary, version=session.summary_version + 1)
        compared = {"id": session.id, "epoch": session.epoch, "previous": session.summary_version}
        row = {name: getattr(summary, name) for name in _FIELDS}
        await self._database.write(
            Write(_advancing, compared | {"through": summary.through_seq, "covered": summary.covered_tokens}),
            insert_row(summaries, tenant=session.tenant, session_id=session.id, source=source, created_at=now(), **row),
        )
        await self._publish(session, summary)
        return replace(
            session,
            summary_version=summary.version,
            summary_through=summary.through_seq,
            summary_covered_tokens=summary.covered_tokens,
        )

    async def _publish(self, session: Session, summary: Summary) -> None:
        self._near[session.id] = (session.epoch, summary)
        key, copy = self._redis.key(session.id, "summary"), orjson.dumps(asdict(summary) | {"epoch": session.epoch})
        await self._redis.try_call(lambda redis: redis.set(key, copy, ex=HOT_LIFETIME))
        # An erase that ran just before this write has already cleared the key, and will not come back for it.
        if [row.epoch for row in await self._database.execute(_EPOCH, session=session.id)] != [session.epoch]:
            await self._redis.try_call(lambda redis: redis.delete(key))
