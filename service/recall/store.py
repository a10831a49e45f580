"""Recall's queries. They take spans, so that one serves a session, a fork and all of a user's sessions."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from functools import cache
from itertools import cycle
from typing import Any

from sqlalchemy import Row, Select, UpdateBase, bindparam, delete, exists, or_, select

from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Span
from service.jobs.store import enqueue
from service.recall.passages import FORMAT
from service.recall.tables import segments
from service.storage.activity import Activity, newest_activity
from service.storage.database import Database
from service.storage.lineage import spans_of
from service.storage.log import to_message
from service.storage.schema import messages, sessions
from service.storage.sessions import LIVE, SESSION_COLUMNS, to_session
from service.storage.writes import Binder, Write, hold_epoch, insert_row
from service.usage.payer import mark_progress

TERMS = f"terms/{FORMAT}"

_SPANS_A_QUERY = 128
_MESSAGES_A_QUERY = 500
"""Bounds on one query, so that no read holds up other requests."""


def vectors_of(model: str) -> str:
    return f"vectors/{FORMAT}/{model}"


@frozen
class Segment:
    """The stored terms or vectors of a range of the messages that one session wrote."""

    session_id: str
    after_seq: int
    through_seq: int
    passages_before: int
    passages: int
    data: bytes


_SEGMENTS = select(*(segments.c[field.name] for field in fields(Segment))).where(segments.c.kind == bindparam("kind"))
_LAST = _SEGMENTS.where(segments.c.session_id == bindparam("owner")).order_by(segments.c.through_seq.desc()).limit(1)
_USERS = (sessions.c.tenant == bindparam("tenant"), sessions.c.user == bindparam("user"), LIVE)
_OF_USER = select(*SESSION_COLUMNS).where(*_USERS).order_by(sessions.c.id)
_WITH_IDS = select(*SESSION_COLUMNS).where(sessions.c.id.in_(bindparam("ids", expanding=True)), LIVE)


@cache
def _in_spans(count: int) -> Select[Any]:
    """The messages in so many spans. Building this costs more than running it."""
    owner, seq = messages.c.session_id, messages.c.seq
    within = (
        (owner == bindparam(f"owner{n}")) & (seq > bindparam(f"after{n}")) & (seq <= bindparam(f"through{n}"))
        for n in range(count)
    )
    return select(messages).where(or_(*within)).order_by(seq)


def _dropping_segment(bind: Binder) -> UpdateBase:
    key = (segments.c[name] == bind(name) for name in ("session_id", "kind", "through_seq"))
    return delete(segments).where(*key)


def _dropping_other_kinds(bind: Binder) -> UpdateBase:
    kind = segments.c.kind
    return delete(segments).where(segments.c.session_id == bind("owner"), kind != bind("terms"), kind != bind("kind"))


class Store:
    """Reads and writes segments, and reads the messages and sessions that are indexed."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def segments(self, kind: str, spans: Sequence[Span]) -> list[Segment]:
        """Those that overlap `spans`, each session's in order."""
        found: list[Segment] = []
        column = segments.c
        for at in range(0, len(spans), _SPANS_A_QUERY):
            some = spans[at : at + _SPANS_A_QUERY]
            # Among many, those that are wanted from their start are read whole: a condition for each is slow to build.
            whole = {span.owner for span in some if not span.after and len(spans) > _SPANS_A_QUERY}
            overlaps = (
                (column.session_id == span.owner)
                & (column.through_seq > span.after)
                & (column.after_seq < span.through)
                for span in some
                if span.owner not in whole
            )
            query = _SEGMENTS.where(or_(column.session_id.in_(whole), *overlaps) if whole else or_(*overlaps))
            query = query.order_by(column.session_id, column.through_seq)
            found += (Segment(**row._mapping) for row in await self._database.execute(query, kind=kind))
        return found

    async def last_segment(self, kind: str, session: Session) -> Segment | None:
        rows = await self._database.execute(_LAST, kind=kind, owner=session.id)
        return Segment(**rows[0]._mapping) if rows else None

    async def save(self, session: Session, kind: str, segment: Segment, replaces: Segment | None = None) -> None:
        writes = [hold_epoch(session)]
        if replaces:
            key = {"session_id": session.id, "kind": kind, "through_seq": replaces.through_seq}
            writes.append(Write(_dropping_segment, key))
        elif segment.after_seq == session.fork_seq:
            writes.append(Write(_dropping_other_kinds, {"owner": session.id, "terms": TERMS, "kind": kind}))
        row = insert_row(segments, tenant=session.tenant, epoch=session.epoch, kind=kind, **asdict(segment))
        await self._database.write(*writes, row)
        mark_progress()

    async def inherited_spans(self, session: Session) -> list[Span]:
        return await spans_of(self._database, session, through=session.fork_seq)

    async def messages_in(self, spans: Sequence[Span]) -> AsyncIterator[list[tuple[Span, list[StoredMessage]]]]:
        """The spans in bounded pieces, a query's worth at a time."""
        for pieces in _in_pieces(spans):
            count = 1 << (len(pieces) - 1).bit_length()  # Repeats fill it up, so that a few statements serve all.
            params: dict[str, Any] = {}
            for n, piece in zip(range(count), cycle(pieces)):
                params |= {f"owner{n}": piece.owner, f"after{n}": piece.after, f"through{n}": piece.through}
            found: dict[str, list[StoredMessage]] = {piece.owner: [] for piece in pieces}
            for message in map(to_message, await self._database.execute_prepared(_in_spans(count), params)):
                found[message.owner].append(message)
            yield [(piece, found[piece.owner]) for piece in pieces]

    async def messages_at(self, seqs: Mapping[str, Collection[int]]) -> list[StoredMessage]:
        """`seqs` by owner. Erased messages are left out."""
        places = ((messages.c.session_id == owner) & messages.c.seq.in_(own) for owner, own in seqs.items())
        return [to_message(row) for row in await self._database.execute(select(messages).where(or_(*places)))]

    async def sessions_of(self, tenant: str, user: str) -> list[Session]:
        rows = await self._database.execute(_OF_USER, tenant=tenant, user=user)
        return [to_session(row) for row in rows]

    async def sessions_with_ids(self, ids: Collection[str]) -> list[Session]:
        return [to_session(row) for row in await self._database.execute(_WITH_IDS, ids=list(ids))] if ids else []

    async def activity_of(self, tenant: str, user: str) -> tuple[Activity, ...]:
        return await newest_activity(self._database, tenant, user)

    async def enqueue_where_behind(self, kind: str, lag: int, *, after_id: str, limit: int) -> str | None:
        """Enqueue a job for sessions with more than `lag` messages past their last segment. Gives a cursor."""
        enough = segments.c.through_seq >= sessions.c.last_seq - lag
        indexed = exists().where(segments.c.session_id == sessions.c.id, segments.c.kind == kind, enough)
        behind = (sessions.c.id > after_id, sessions.c.last_seq - sessions.c.fork_seq > lag, ~indexed)
        rows: Sequence[Row[Any]] = await self._database.execute(
            select(*SESSION_COLUMNS).where(*behind).order_by(sessions.c.id).limit(limit)
        )
        if rows:
            async with self._database.transaction() as connection:
                await self._database.write_in(connection, *(enqueue(to_session(row), "index") for row in rows))
        return rows[-1].id if len(rows) == limit else None


def _in_pieces(spans: Sequence[Span]) -> Iterator[list[Span]]:
    """A span is cut only where a query is full, so no query holds two pieces of one."""
    pieces: list[Span] = []
    room = _MESSAGES_A_QUERY
    for span in spans:
        after = span.after
        while after < span.through:
            pieces.append(Span(span.owner, after, min(span.through, after + room)))
            room -= pieces[-1].through - after
            after = pieces[-1].through
            if not room or len(pieces) == _SPANS_A_QUERY:
                yield pieces
                pieces, room = [], _MESSAGES_A_QUERY
    if pieces:
        yield pieces
