"""A session's ordered log of messages and turns, read across the ancestors that a fork shares it with."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Select, Table, Text, bindparam, func, select, type_coerce, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.errors import NotFound
from service.conversation.messages import StoredMessage, locate
from service.conversation.sessions import Session
from service.storage.database import AnyRow, Database
from service.storage.lineage import in_log, log_range, spans_of
from service.storage.paging import Paging
from service.storage.schema import messages, turns
from service.storage.writes import Write, insert_rows

R = TypeVar("R")

_WIDENING = 4
"""A read of a fork that finds too few rows in a range of seqs tries so many times that range next."""


class _Query(NamedTuple):
    """A read of a range of a log, in two forms: most ranges lie in the session's own rows, which is cheaper."""

    own: Select[Any]
    inherited: Select[Any]
    newest_first: bool

    @classmethod
    def of(cls, table: Table, *conditions: ColumnElement[bool], newest_first: bool = False) -> "_Query":
        seq = table.c.seq
        own = (table.c.session_id == bindparam("owner"), seq > bindparam("after"), seq <= bindparam("through"))
        forms = [
            each.where(*conditions).order_by(seq.desc() if newest_first else seq).limit(bindparam("limit"))
            for each in (select(table).where(*own), in_log(table))
        ]
        return cls(forms[0], forms[1], newest_first)

    def form(self, session: Session, after: int) -> Select[Any]:
        return self.own if after >= session.fork_seq else self.inherited


_MESSAGES = {newest_first: _Query.of(messages, newest_first=newest_first) for newest_first in (False, True)}
_TURNS = {newest_first: _Query.of(turns, newest_first=newest_first) for newest_first in (False, True)}
_AT = _Query.of(messages, messages.c.seq.in_(bindparam("seqs", expanding=True)))
_MAY_BE_USERS = _Query.of(messages, type_coerce(messages.c.body, Text).like('%"role":"user"%'), newest_first=True)
"""Quotes within a JSON string are escaped, so only a key matches, though it may be a nested one."""
_TOKENS = in_log(messages).with_only_columns(func.sum(messages.c.tokens))


@lru_cache(maxsize=256)
def _shared(text: Any) -> Any:
    """One object for a value that many rows repeat, which saves a quarter of a short message's memory."""
    return text


def to_message(row: Sequence[Any]) -> StoredMessage:
    """A message from a whole row of `messages`."""
    _, owner, seq, body, tokens, counter, created_at, status = row
    return StoredMessage(_shared(owner), seq, body, tokens, _shared(counter), created_at, _shared(status))


def no_message() -> NotFound:
    return NotFound("This session has no message with that id.", code="message_not_found")


def insert_messages(tenant: str, new: Sequence[StoredMessage]) -> list[Write]:
    rows = [
        {
            "tenant": tenant,
            "session_id": message.owner,
            "seq": message.seq,
            "body": message.body,
            "tokens": message.tokens,
            "counter": message.counter,
            "created_at": message.created_at,
            "status": message.status,
        }
        for message in new
    ]
    return insert_rows(messages, rows)


async def tokens_between(
    connection: AsyncConnection, session: Session, after: int = 0, through: int | None = None
) -> int:
    return await connection.scalar(_TOKENS, log_range(session, after, through)) or 0


class MessageLog:
    """Reads a session's messages and turns. Ranges are `after < seq <= through`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(
        self, session: Session, *, after: int = 0, through: int | None = None, limit: int, newest_first: bool = False
    ) -> list[StoredMessage]:
        rows = await _read(self._database.execute_prepared, _MESSAGES[newest_first], session, after, through, limit)
        return [to_message(row) for row in rows]

    async def read_turns(
        self, session: Session, *, after: int = 0, through: int | None = None, limit: int, newest_first: bool = False
    ) -> list[AnyRow]:
        def named_rows(statement: Select[Any], params: dict[str, Any]) -> Awaitable[Sequence[AnyRow]]:
            return self._database.execute(statement, **params)

        return await _read(named_rows, _TURNS[newest_first], session, after, through, limit)

    async def page(self, session: Session, paging: Paging, cursor: int | None) -> list[StoredMessage]:
        if paging.order == "asc":
            return await self.read(session, after=cursor or 0, limit=paging.limit + 1)
        through = None if cursor is None else cursor - 1
        return await self.read(session, through=through, limit=paging.limit + 1, newest_first=True)

    async def batches(
        self, session: Session, *, after: int = 0, through: int | None = None, size: int = 500
    ) -> AsyncIterator[list[StoredMessage]]:
        """The whole range, oldest first, in bounded memory."""
        while batch := await self.read(session, after=after, through=through, limit=size):
            yield batch
            after = batch[-1].seq

    async def at(self, session: Session, seqs: Collection[int]) -> list[StoredMessage]:
        """Those of `seqs` that have not been erased, oldest first."""
        if not (within := [seq for seq in seqs if 0 < seq <= session.last_seq]):
            return []
        after = min(within) - 1
        wanted = log_range(session, after, max(within))
        rows = await self._database.execute(_AT.form(session, after), seqs=within, limit=len(within), **wanted)
        return [to_message(row) for row in rows]

    async def holds(self, session: Session, message: StoredMessage) -> bool:
        """Whether the message is in the session's log, as its own or inherited."""
        spans = await spans_of(self._database, session, message.seq - 1, message.seq)
        return any(span.owner == message.owner for span in spans)

    async def last_user_message(self, session: Session, *, through: int) -> StoredMessage | None:
        """The database looks for it, so that the steps of a long tool loop need not be read."""
        while rows := await _read(self._database.execute_prepared, _MAY_BE_USERS, session, 0, through, 1):
            if (message := to_message(rows[0])).role == "user":
                return message
            through = message.seq - 1
        return None

    async def get(self, session: Session, message_id: str) -> StoredMessage:
        place = locate(message_id)
        found = await self.at(session, [place[1]]) if place else []
        if not found or found[0].id != message_id:
            raise no_message()
        return found[0]

    async def set_metadata(self, message: StoredMessage, metadata: dict[str, Any] | None) -> StoredMessage:
        """The one change that a stored message allows. It shapes no prompt, so cached copies may keep the old value."""
        body = {key: value for key, value in message.body.items() if key != "metadata"}
        body |= {} if metadata is None else {"metadata": metadata}
        this = (messages.c.session_id == message.owner, messages.c.seq == message.seq)
        if not await self._database.execute(update(messages).where(*this).values(body=body).returning(messages.c.seq)):
            raise no_message()
        return replace(message, body=body)


async def _read(
    execute: Callable[[Select[Any], dict[str, Any]], Awaitable[Sequence[R]]],
    query: _Query,
    session: Session,
    after: int,
    through: int | None,
    limit: int,
) -> list[R]:
    """Inherited rows are sorted before the limit applies, so they are read in ranges that are about that long."""
    rows: list[R] = []
    through, width = log_range(session, after, through)["through"], limit
    while after < through and len(rows) < limit:
        low, high = after, through
        if after < session.fork_seq:
            low, high = (max(low, high - width), high) if query.newest_first else (low, min(high, low + width))
        rows += await execute(query.form(session, low), log_range(session, low, high) | {"limit": limit - len(rows)})
        after, through = (after, low) if query.newest_first else (high, through)
        width *= _WIDENING
    return rows
