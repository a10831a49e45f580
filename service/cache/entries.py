"""The store of cached answers. Every hit is read from here, so what is gone here is gone for all replicas."""

import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, UpdateBase, bindparam, delete, func, or_, select, type_coerce, update

from service.cache.analysis import analyse, answer_terms, hash_terms
from service.cache.keys import CacheKey, question_digest
from service.cache.normal_form import normalise
from service.cache.tables import entries
from service.conversation.errors import NotFound
from service.conversation.frozen import frozen
from service.conversation.messages import Message, text_of
from service.conversation.replies import Reply, Usage
from service.conversation.sessions import Session, new_id, now
from service.conversation.settings import Settings
from service.search.vectors import Vectors, pack
from service.storage.columns import JsonText
from service.storage.database import Database
from service.storage.paging import Paging
from service.storage.schema import sessions
from service.storage.text_search import contains
from service.storage.writes import Binder, Write, insert_row

UNEXPIRED = or_(entries.c.expires_at > bindparam("now"), entries.c.wrong)
"""An entry that is marked wrong never expires, so that its words are not cached again."""
ANSWERS = select(*entries.c["id", "question", "message", "usage", "wrong"]).where(UNEXPIRED)

_DELETE_BATCH = 1000
"""Rows. Turns can commit between batches."""
_BY_ID = ANSWERS.where(entries.c.id == bindparam("id"))
_BY_KEY = ANSWERS.where(entries.c.partition == bindparam("partition"), entries.c.key == bindparam("key"))
# The tenant is no condition, since SQLite would then choose its index and read all of the tenant's entries.
_MARKED_WRONG = select(entries.c.tenant, entries.c.message).where(
    entries.c.key.in_(bindparam("keys", expanding=True)), entries.c.wrong
)
_SHOWN = "id tenant session_id scope model question message hits wrong created_at expires_at"
_USER = select(sessions.c.user).where(sessions.c.id == entries.c.session_id).scalar_subquery()
_VIEW = select(
    *entries.c[(*_SHOWN.split(),)], _USER.label("user"), entries.c.embedded_at.is_not(None).label("semantic")
)


@frozen
class Entry:
    """A cached answer."""

    id: str
    question: str
    reply: Reply
    wrong: bool


@frozen
class EntryFilter:
    """Which entries an operator lists or purges."""

    tenant: str | None = None
    session_id: str | None = None
    model: str | None = None
    wrong: bool | None = None
    user: str | None = None
    text: str | None = None
    """Part of the question or the answer."""

    def conditions(self) -> list[ColumnElement[bool]]:
        exact = {name: getattr(self, name) for name in ("tenant", "session_id", "model", "wrong")}
        conditions = [entries.c[column] == value for column, value in exact.items() if value is not None]
        if self.user is not None:
            conditions.append(entries.c.session_id.in_(select(sessions.c.id).where(sessions.c.user == self.user)))
        if self.text is not None:
            # Less the stored message's opening, or every entry would hold "assistant" and "content".
            answer = type_coerce(func.substr(entries.c.message, len('{"role":"assistant","content":"')), JsonText)
            conditions.append(contains(entries.c.question, self.text) | contains(answer, self.text))
        return conditions


def to_entry(row: Row[Any]) -> Entry:
    return Entry(row.id, row.question, Reply(row.message, "stop", Usage(**row.usage)), row.wrong)


def _words(message: Message) -> list[str]:
    return re.findall(r"\w+", text_of(message).casefold())


def _add_hit(bind: Binder) -> UpdateBase:
    return update(entries).where(entries.c.id == bind("id")).values(hits=entries.c.hits + 1)


def count_hit(entry: Entry) -> Write:
    return Write(_add_hit, {"id": entry.id})


def vector_columns(vector: Vectors) -> dict[str, Any]:
    return {"vector": pack(vector), "embedded_at": time.time()}


class EntryStore:
    """The queries on `cache_entries`."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._lifetime = timedelta(hours=settings.cache_ttl_hours)
        self._max_entries = settings.cache_max_entries

    async def find(self, key: CacheKey) -> Entry | None:
        """The entry for this very text. One that is marked wrong is given only if there is no other."""
        rows = await self._database.execute(_BY_KEY, partition=key.partition, key=key.digest, now=now())
        # An entry of an earlier release may stand under a looser key.
        same = [to_entry(row) for row in rows if normalise(row.question) == normalise(key.text)]
        return min(same, key=lambda entry: entry.wrong, default=None)

    async def was_marked_wrong(self, tenant: str, reply: Reply, *questions: str) -> bool:
        """Whether these words were marked wrong for one of the questions, in any of the tenant's partitions."""
        rows = await self._database.execute(_MARKED_WRONG, keys=[*map(question_digest, questions)])
        return any(row.tenant == tenant and _words(row.message) == _words(reply.message) for row in rows)

    async def get(self, entry_id: str) -> Entry | None:
        rows = await self._database.execute(_BY_ID, id=entry_id, now=now())
        return to_entry(rows[0]) if rows else None

    def insert_entry(
        self, session: Session, key: CacheKey, reply: Reply, embedder: str | None = None, vector: Vectors | None = None
    ) -> Write:
        """The write that stores a reply, without its reasoning or a provider's own fields, which belong to its turn."""
        message = {name: value for name in ("role", "content", "annotations") if (value := reply.message.get(name))}
        row = {"id": new_id("cache"), "tenant": session.tenant, "session_id": session.id, "epoch": session.epoch}
        row |= {"partition": key.partition, "key": key.digest, "scope": key.scope, "model": key.model}
        row |= {"question": key.text, "message": message, "usage": asdict(reply.usage), "hits": 0, "wrong": False}
        row |= {"created_at": now(), "expires_at": now() + self._lifetime}
        if embedder:
            row["embedder"] = embedder
            row["question_terms"] = hash_terms(analyse(key.text).content).tobytes()
            row["answer_terms"] = answer_terms(text_of(message), key.text).tobytes()
        if vector is not None:
            row |= vector_columns(vector)
        return insert_row(entries, **row)

    async def page(self, paging: Paging, where: EntryFilter) -> Sequence[Row[Any]]:
        query = _VIEW.where(UNEXPIRED, *where.conditions())
        return await self._database.execute(paging.apply(query, entries.c.id, paging.after), now=now())

    async def totals(self, where: EntryFilter) -> Row[Any]:
        hits = func.coalesce(func.sum(entries.c.hits), 0)
        query = select(func.count().label("entries"), hits.label("hits")).where(UNEXPIRED, *where.conditions())
        return (await self._database.execute(query, now=now()))[0]

    async def show(self, entry_id: str) -> Row[Any]:
        if rows := await self._database.execute(_VIEW.where(UNEXPIRED, entries.c.id == entry_id), now=now()):
            return rows[0]
        raise NotFound("There is no such cache entry. It may have expired, or been purged or erased.")

    async def mark_wrong(self, entry_id: str) -> None:
        """Mark it, and every other answer that is now held for the same question."""
        this = entries.alias()
        same = (
            entries.c[name] == select(this.c[name]).where(this.c.id == entry_id).scalar_subquery()
            for name in ("partition", "key")
        )
        await self._database.execute(update(entries).where(*same).values(wrong=True))

    async def remove(self, entry_id: str) -> None:
        await self._delete(entries.c.id == entry_id)

    async def purge(self, where: EntryFilter) -> int:
        return await self._delete(entries.c.created_at <= now(), *where.conditions())

    async def trim(self) -> None:
        await self._delete(entries.c.expires_at <= now(), ~entries.c.wrong)
        newest_excess = (
            select(entries.c.id)
            .where(~entries.c.wrong)
            .order_by(entries.c.id.desc())
            .offset(self._max_entries)
            .limit(1)
        )
        if rows := await self._database.execute(newest_excess):
            await self._delete(entries.c.id <= rows[0].id, ~entries.c.wrong)

    async def _delete(self, *conditions: ColumnElement[bool]) -> int:
        batch = delete(entries).where(entries.c.id.in_(select(entries.c.id).where(*conditions).limit(_DELETE_BATCH)))
        deleted = 0
        while rows := await self._database.execute(batch.returning(entries.c.id)):
            deleted += len(rows)
        return deleted
