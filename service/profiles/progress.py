"""How far each session has been read for its user's profile, and when it is to be read next."""

import time
from collections.abc import Collection
from dataclasses import asdict, fields

from sqlalchemy import UpdateBase, select, update

from service.conversation.frozen import frozen
from service.conversation.sessions import Session
from service.jobs.store import enqueue
from service.profiles.tables import progress
from service.storage.database import Database
from service.storage.schema import sessions
from service.storage.sessions import LIVE, SESSION_COLUMNS, to_session
from service.storage.writes import Binder, Write, guarded, insert_row
from service.usage.payer import NO_KEY, charge_to, current_payer

_SESSIONS_A_SWEEP = 500
_MOST_LEFT_OVER = 5
"""Other sessions whose last few turns one call takes along."""


@frozen
class Progress:
    session_id: str
    read_through: int
    turns_read: int = 0
    calls: int = 0
    """The model calls that were made for this session."""


_COLUMNS = tuple(progress.c[field.name] for field in fields(Progress))


def _note_activity(bind: Binder) -> UpdateBase:
    row = bind.insert(progress, *progress.c.keys())
    newer = {name: row.excluded[name] for name in ("last_seq", "quiet_at", "key_id")}
    return row.on_conflict_do_update(index_elements=["session_id"], set_=newer)


def _advance(bind: Binder) -> UpdateBase:
    read_through = guarded(progress.c.read_through * 0 + bind("read_through"), progress.c.read_through == bind("was"))
    this = update(progress).where(progress.c.session_id == bind("session_id"))
    return this.values(read_through=read_through, turns_read=bind("turns_read"), calls=bind("calls"))


def _first_row(session: Session, read_through: int) -> dict[str, object]:
    owner = {"tenant": session.tenant, "user": session.user, "last_seq": session.last_seq}
    return asdict(Progress(session.id, read_through)) | owner | {"quiet_at": None, "key_id": NO_KEY}


def note_activity(session: Session, quiet_seconds: float) -> Write:
    """For a turn's commit. A fork starts after what it shares, which is its parent's to read."""
    waiting = {"quiet_at": time.time() + quiet_seconds, "key_id": current_payer().key_id}
    return Write(_note_activity, _first_row(session, session.fork_seq) | waiting)


def insert_progress(session: Session, read_through: int) -> Write:
    return insert_row(progress, **_first_row(session, read_through))


def advance(before: Progress, after: Progress) -> Write:
    """Fails its commit as `Stale` if another job has read the same messages."""
    return Write(_advance, asdict(after) | {"was": before.read_through})


class ProgressStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, session: Session) -> Progress | None:
        rows = await self._database.execute(select(*_COLUMNS).where(progress.c.session_id == session.id))
        return Progress(*rows[0]) if rows else None

    async def read_through(self, session_ids: Collection[str]) -> dict[str, int]:
        """For those of the sessions that have been looked at."""
        rows = await self._database.execute(select(*_COLUMNS).where(progress.c.session_id.in_(session_ids)))
        return {row.session_id: row.read_through for row in rows}

    async def left_over(self, session: Session) -> list[tuple[Session, Progress]]:
        """The user's other sessions that went quiet with too few new turns for a call of their own."""
        others = (progress.c.tenant == session.tenant, progress.c.user == session.user, sessions.c.id != session.id)
        unread = (progress.c.quiet_at.is_(None), progress.c.calls > 0, progress.c.read_through < progress.c.last_seq)
        query = select(*SESSION_COLUMNS, *_COLUMNS).join_from(progress, sessions).where(*others, *unread, LIVE)
        rows = await self._database.execute(query.order_by(sessions.c.id.desc()).limit(_MOST_LEFT_OVER))
        return [(to_session(row), Progress(*row[len(SESSION_COLUMNS) :])) for row in rows]

    async def enqueue_quiet(self) -> None:
        """Have each session that has gone quiet read and indexed, at the expense of the key of its last turn."""
        is_quiet = progress.c.quiet_at <= time.time()
        query = select(*SESSION_COLUMNS, progress.c.key_id).join_from(progress, sessions).where(is_quiet)
        while rows := await self._database.execute(query.limit(_SESSIONS_A_SWEEP)):
            for row in rows:
                charge_to(row.key_id)
                taken = update(progress).where(progress.c.session_id == row.id, is_quiet).values(quiet_at=None)
                async with self._database.transaction() as connection:
                    if (await connection.execute(taken)).rowcount:
                        await self._database.write_in(
                            connection, *(enqueue(to_session(row), kind) for kind in ("profile", "index"))
                        )
