"""Stores many sessions in short transactions, and shows them all in one.

Until then each is a deleted session, which no reader sees, and its lease names the import. So an import that dies
leaves nothing visible, and a sweep finds its rows.
"""

import time
from collections.abc import Sequence

from sqlalchemy import UpdateBase, delete, func, select, tuple_, update

from service.conversation.errors import Conflict
from service.conversation.sessions import Session, new_id
from service.storage.database import Database
from service.storage.schema import messages, sessions
from service.storage.sessions import session_row
from service.storage.writes import Binder, Write, insert_rows

ABANDONED_SECONDS = 300
"""An import that stores nothing for this long is taken for dead. A slow upload still stores far more often."""

_PREFIX = "import"
_DISCARDED = f"{_PREFIX}_discarded"
_ROWS_A_DELETE = 1000
_TOTALS = ("last_seq", "history_tokens", "pins", "summary_version", "summary_through", "summary_covered_tokens")


def _update_totals(bind: Binder) -> UpdateBase:
    values = {name: bind(name) for name in (*_TOTALS, "lease_until")}
    return update(sessions).where(sessions.c.id == bind("id")).values(values)


class Stage:
    """The hidden sessions of one import."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._token = new_id(_PREFIX)
        self._count = 0
        self._last_id: str | None = None

    async def store(self, touched: Sequence[Session], *writes: Write) -> None:
        """Store these sessions hidden, with `writes`. The first may continue the last one of the call before."""
        until = time.time() + ABANDONED_SECONDS
        hidden = {"deleted": True, "lease_token": self._token, "lease_until": until}
        new = [session_row(each) | hidden for each in touched if each.id != self._last_id]
        grown = [
            {name: getattr(each, name) for name in ("id", *_TOTALS)} | {"lease_until": until}
            for each in touched
            if each.id == self._last_id
        ]
        await self._database.write(Write(_update_totals, grown), *insert_rows(sessions, new), *writes)
        self._count += len(new)
        self._last_id = touched[-1].id

    async def publish(self, *also: Write) -> None:
        showing = update(sessions).where(sessions.c.lease_token == self._token)
        async with self._database.transaction() as connection:
            shown = await connection.execute(showing.values(deleted=False, lease_token=None, lease_until=0))
            if shown.rowcount != self._count:
                raise Conflict(f"The import stood still for {ABANDONED_SECONDS} seconds, and was dropped.")
            await self._database.write_in(connection, *also)

    async def discard(self) -> None:
        if self._count:
            await _discard(self._database, [self._token])


async def sweep_imports(database: Database) -> None:
    """Delete what imports left when their process died."""
    token = sessions.c.lease_token
    staged = select(token).where(sessions.c.deleted, token.startswith(_PREFIX)).group_by(token)
    if abandoned := await database.execute(staged.having(func.max(sessions.c.lease_until) < time.time())):
        await _discard(database, [row.lease_token for row in abandoned])


async def _discard(database: Database, tokens: Sequence[str]) -> None:
    # Renamed first and at once, so that an import which wakes up cannot show sessions that are partly deleted.
    renaming = update(sessions).where(sessions.c.lease_token.in_(tokens))
    await database.execute(renaming.values(lease_token=_DISCARDED, lease_until=0))
    discarded = select(sessions.c.id).where(sessions.c.lease_token == _DISCARDED).limit(_ROWS_A_DELETE)
    key = (messages.c.session_id, messages.c.seq)
    while ids := [row.id for row in await database.execute(discarded)]:
        some = select(*key).where(messages.c.session_id.in_(ids)).limit(_ROWS_A_DELETE)
        while await database.execute(delete(messages).where(tuple_(*key).in_(some)).returning(messages.c.seq)):
            pass
        await database.execute(delete(sessions).where(sessions.c.id.in_(ids)))
