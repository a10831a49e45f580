"""A session's ordered log of messages and turns, read across the ancestors that a fork shares it with."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import Select, Table, Text, bindparam, func, select, type_coerce, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.errors import NotFound
from service.conversation.messages import StoredMessage, locate
from service.conversation.sessions import Session, Span
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import messages, turns
from service.storage.writes import Write, insert_rows

_AT = select(messages).where(
    messages.c.session_id == bindparam("owner"), messages.c.seq.in_(bindparam("seqs", expanding=True))
)


@cache
def _in_span(table: Table, newest_first: bool) -> Select[Any]:
    seq = table.c.seq
    return (
        select(table)
        .where(table.c.session_id == bindparam("owner"), seq > bindparam("after"), seq <= bindparam("through"))
        .order_by(seq.desc() if newest_first else seq)
        .limit(bindparam("limit"))
    )


_MAY_BE_USERS = _in_span(messages, newest_first=True).where(type_coerce(messages.c.body, Text).like('%"role":"user"%'))
"""Quotes within a JSON string are escaped, so only a key matches, though it may be a nested one."""


def to_message(row: AnyRow) -> StoredMessage:
    """A message from a whole row of `messages`, whose columns after the tenant are in the fields' order."""
    return StoredMessage(*row[1:])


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


class MessageLog:
    """Reads a session's messages and turns. Ranges are `after < seq <= through`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(
        self, session: Session, *, after: int = 0, through: int | None = None, limit: int, newest_first: bool = False
    ) -> list[StoredMessage]:
        rows = await self._rows(_in_span(messages, newest_first), session.spans(after, through), limit, newest_first)
        return [to_message(row) for row in rows]

    async def read_turns(
        self, session: Session, *, after: int = 0, through: int | None = None, limit: int, newest_first: bool = False
    ) -> list[AnyRow]:
        return await self._rows(_in_span(turns, newest_first), session.spans(after, through), limit, newest_first)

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
        found: list[StoredMessage] = []
        for span in session.spans():
            if within := [seq for seq in seqs if span.after < seq <= span.through]:
                found += map(to_message, await self._database.execute(_AT, owner=span.owner, seqs=within))
        return sorted(found, key=lambda message: message.seq)

    async def last_user_message(self, session: Session, *, through: int) -> StoredMessage | None:
        """The database looks for it, so that the steps of a long tool loop need not be read."""
        while rows := await self._rows(_MAY_BE_USERS, session.spans(0, through), 1, newest_first=True):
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

    async def tokens_in(self, connection: AsyncConnection, spans: Sequence[Span]) -> int:
        total = 0
        for span in spans:
            within = (messages.c.session_id == span.owner) & messages.c.seq.between(span.after + 1, span.through)
            total += await connection.scalar(select(func.sum(messages.c.tokens)).where(within)) or 0
        return total

    async def _rows(self, statement: Select[Any], spans: list[Span], limit: int, newest_first: bool) -> list[AnyRow]:
        rows: list[AnyRow] = []
        for span in reversed(spans) if newest_first else spans:
            if len(rows) == limit:
                break
            rows += await self._database.execute(
                statement, owner=span.owner, after=span.after, through=span.through, limit=limit - len(rows)
            )
        return rows
