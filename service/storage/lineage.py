"""Where a fork's messages are stored.

A fork's row names only its base: the session that wrote the last message it inherits. That session's row names its own
base, and so on. So a fork is the same size at any depth, and the database walks back only as far as a read reaches.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import CTE, ColumnElement, Integer, Select, Table, bindparam, case, cast, select

from service.conversation.sessions import MAX_SEQ, Session, Span
from service.storage.database import Database
from service.storage.schema import sessions

_AFTER = bindparam("after", type_=Integer)
_THROUGH = cast(bindparam("through", type_=Integer), Integer)


def _walk(start: ColumnElement[bool]) -> CTE:
    """The sessions at the start, and their bases back to the seq `after`, each with the last seq that it supplies."""
    link = (sessions.c.id, sessions.c.base_id, sessions.c.fork_seq)
    heirs = select(*link, _THROUGH.label("through")).where(start).cte("lineage", recursive=True)
    supplied = case((heirs.c.fork_seq < heirs.c.through, heirs.c.fork_seq), else_=heirs.c.through)
    return heirs.union(select(*link, supplied).where(sessions.c.id == heirs.c.base_id, heirs.c.fork_seq > _AFTER))


_LINEAGE = _walk(sessions.c.id == bindparam("owner"))
_BASES = select(_walk(sessions.c.id.in_(bindparam("owners", expanding=True))))

SPANS = (
    select(_LINEAGE.c.id, _LINEAGE.c.fork_seq, _LINEAGE.c.through)
    .where(_LINEAGE.c.fork_seq < _LINEAGE.c.through)
    .order_by(_LINEAGE.c.fork_seq)
)
"""The spans that overlap a range of a session's log, oldest first. Run it with `log_range`."""


def in_log(table: Table) -> Select[Any]:
    """The rows of a table keyed by session and seq that lie in a range of a session's log. Run it with `log_range`."""
    supplied = (table.c.session_id == _LINEAGE.c.id) & (table.c.seq <= _LINEAGE.c.through)
    return select(table).join_from(_LINEAGE, table, supplied).where(table.c.seq > _AFTER)


def log_range(session: Session, after: int = 0, through: int | None = None) -> dict[str, Any]:
    """The parameters for `after < seq <= through`."""
    last = session.last_seq if through is None else min(through, session.last_seq)
    return {"owner": session.id, "after": after, "through": last}


async def spans_of(database: Database, session: Session, after: int = 0, through: int | None = None) -> list[Span]:
    """Where the messages with `after < seq <= through` are stored, oldest first."""
    wanted = log_range(session, after, through)
    if after >= wanted["through"]:
        return []
    if after >= session.fork_seq:
        return [Span(**wanted)]
    return [Span(owner, max(first, after), last) for owner, first, last in await database.execute(SPANS, **wanted)]


async def owners_of(database: Database, listed: Collection[Session]) -> dict[str, list[tuple[str, int]]]:
    """For each session, those that wrote its log, oldest first, with the last seq from each. It takes one query."""
    bases = list({session.base_id for session in listed if session.base_id})
    rows = await database.execute(_BASES, owners=bases, after=0, through=MAX_SEQ) if bases else ()
    links = {owner: (base, fork_seq) for owner, base, fork_seq, _ in rows}
    found = {}
    for session in listed:
        owners, link = [(session.id, session.last_seq)], (session.base_id, session.fork_seq)
        while (base := link[0]) and base in links:
            owners.append((base, link[1]))
            link = links[base]
        found[session.id] = owners[::-1]
    return found
