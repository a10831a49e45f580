"""The record of work owed. It commits with the change that causes it, so an emptied Redis loses none."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import UpdateBase, bindparam, delete, func, select, update

from service.conversation.sessions import Session, is_id
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import jobs
from service.storage.writes import Binder, Write

Kind = Literal["summary", "rebuild", "recount", "index", "cache"]

LONGEST_BACKOFF = 300

_THIS = (jobs.c.session_id == bindparam("session"), jobs.c.kind == bindparam("job"))
_MINE = (*_THIS, jobs.c.run_token == bindparam("token"))
_CLAIM = (
    update(jobs)
    .where(*_THIS, jobs.c.due_at <= bindparam("now"))
    .values(run_token=bindparam("token"), due_at=bindparam("until"))
    .returning(jobs.c.payload, jobs.c.generation, jobs.c.failures)
)
_EXTEND = update(jobs).where(*_MINE).values(due_at=bindparam("until"))
_COMPLETE = delete(jobs).where(*_MINE, jobs.c.generation == bindparam("seen")).returning(jobs.c.kind)
_PUT_BACK = (
    update(jobs)
    .where(*_MINE)
    .values(run_token=None, due_at=bindparam("until"), failures=bindparam("failed"), error=bindparam("why"))
)
_ANY = select(jobs.c.kind).where(jobs.c.session_id == bindparam("session")).limit(1)
_DUE = (
    select(jobs.c.session_id, jobs.c.kind)
    .where(jobs.c.due_at <= bindparam("now"))
    .order_by(jobs.c.due_at)
    .limit(bindparam("limit"))
)


def _upsert_job(bind: Binder) -> UpdateBase:
    row = bind.insert(jobs, "tenant", "session_id", "kind", "payload", "owed_at", "due_at", "generation", "failures")
    again = {"generation": jobs.c.generation + 1, "payload": row.excluded.payload}
    return row.on_conflict_do_update(index_elements=["session_id", "kind"], set_=again)


def enqueue(session: Session, kind: Kind, payload: dict[str, Any] | None = None) -> Write:
    """A job that is owed already keeps its place, and its backoff."""
    moment = time.time()
    row = {"tenant": session.tenant, "session_id": session.id, "kind": kind, "payload": payload}
    return Write(_upsert_job, row | {"owed_at": moment, "due_at": moment, "generation": 0, "failures": 0})


@dataclass(frozen=True, slots=True)
class Run:
    """One worker's attempt at a job."""

    session_id: str
    kind: Kind
    token: str
    payload: dict[str, Any] | None
    generation: int
    failures: int

    @property
    def key(self) -> dict[str, str]:
        return {"session": self.session_id, "job": self.kind, "token": self.token}


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def claim(self, session_id: str, kind: Kind, seconds: float) -> Run | None:
        """None if the job is settled, running elsewhere or backing off."""
        token, moment = secrets.token_hex(8), time.time()
        rows = await self._database.execute(
            _CLAIM, session=session_id, job=kind, token=token, now=moment, until=moment + seconds
        )
        return Run(session_id, kind, token, *rows[0]) if rows else None

    async def extend(self, run: Run, seconds: float) -> None:
        await self._database.execute(_EXTEND, **run.key, until=time.time() + seconds)

    async def complete(self, run: Run) -> bool:
        """False if the job was owed again meanwhile, and so is due now."""
        if await self._database.execute(_COMPLETE, **run.key, seen=run.generation):
            return True
        await self.put_back(run)
        return False

    async def put_back(self, run: Run) -> None:
        await self._database.execute(_PUT_BACK, **run.key, until=time.time(), failed=0, why=None)

    async def fail(self, run: Run, error: str) -> None:
        pause = min(2 ** min(run.failures, 16), LONGEST_BACKOFF)
        await self._database.execute(
            _PUT_BACK, **run.key, until=time.time() + pause, failed=run.failures + 1, why=error
        )

    async def due(self, *, for_seconds: float, limit: int) -> Sequence[AnyRow]:
        return await self._database.execute(_DUE, now=time.time() - for_seconds, limit=limit)

    async def pending(self, session_id: str) -> bool:
        return is_id(session_id) and bool(await self._database.execute(_ANY, session=session_id))

    async def page(self, paging: Paging, *, failed: bool = False, session_id: str | None = None) -> Sequence[AnyRow]:
        job_id = jobs.c.session_id + ":" + jobs.c.kind
        query = select(jobs, job_id.label("id")).where(jobs.c.failures >= int(failed))
        if session_id is not None:
            query = query.where(jobs.c.session_id == session_id)
        return await self._database.execute(paging.apply(query, job_id, paging.after))

    async def backlog(self) -> Sequence[AnyRow]:
        """For each kind: how many are owed, how many have failed, and since when the oldest is owed."""
        failed = func.count().filter(jobs.c.failures > 0)
        totals = func.count().label("owed"), failed.label("failed"), func.min(jobs.c.owed_at).label("oldest")
        return await self._database.execute(select(jobs.c.kind, *totals).group_by(jobs.c.kind))
