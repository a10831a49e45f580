"""The jobs table. A job commits with the change that causes it, and all its state outlives Redis."""

import secrets
import time
from collections.abc import Collection, Sequence
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, UpdateBase, bindparam, case, delete, func, select, tuple_, update

from service.conversation.errors import LongtalkError
from service.conversation.frozen import frozen
from service.conversation.sessions import Session, is_id
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import jobs
from service.storage.writes import Binder, Write, hold_epoch
from service.usage.payer import NO_KEY, current_payer

Kind = Literal["summary", "rebuild", "recount", "index", "cache", "profile"]

NEVER = 1e11
"""The `due_at` of a job that has given up, in seconds since 1970."""
REVIVAL_SECONDS = 3600
"""A job that gave up this long ago gets one more attempt when it is enqueued again, so a session in use can heal."""

PENDING = jobs.c.gave_up_at.is_(None)
"""The condition for a job that will still be tried."""
_FRESH = {"failures": 0, "wasted_attempts": 0, "error": None, "error_code": None, "gave_up_at": None}


def _due(table: Any) -> ColumnElement[bool]:
    """A running job's `due_at` is the end of its lease, so the job of a worker that died falls due by itself."""
    condition: ColumnElement[bool] = table.c.due_at <= bindparam("now")
    return condition


def _tenants_with_due_jobs() -> Select[str]:
    """Skips through the index from tenant to tenant, so its cost does not grow with anyone's backlog."""
    tenants = select(func.min(jobs.c.tenant).label("tenant")).cte("tenants", recursive=True)
    following = select(func.min(jobs.c.tenant)).where(jobs.c.tenant > tenants.c.tenant).scalar_subquery()
    tenants = tenants.union_all(select(following).where(tenants.c.tenant.is_not(None)))
    first = select(func.min(jobs.c.due_at)).where(jobs.c.tenant == tenants.c.tenant).scalar_subquery()
    earliest = select(tenants.c.tenant, first.label("due_at")).subquery()
    return select(earliest.c.tenant).where(_due(earliest))


def _claim_oldest() -> UpdateBase:
    queued = jobs.alias()
    oldest = select(queued.c.session_id, queued.c.kind).where(queued.c.tenant == bindparam("owner"), _due(queued))
    oldest = oldest.order_by(queued.c.due_at).limit(1).with_for_update(skip_locked=True)
    # What a run that died had paid for is unknown. Counting it ends a job that kills every worker which takes it.
    wasted = jobs.c.wasted_attempts + case((jobs.c.run_token.is_(None), 0), else_=1)
    return (
        update(jobs)
        .where(tuple_(jobs.c.session_id, jobs.c.kind) == oldest.scalar_subquery())
        .values(run_token=bindparam("token"), due_at=bindparam("until"), wasted_attempts=wasted)
        .returning(*(jobs.c[name] for name in Run.__annotations__))
    )


def _upsert_job(bind: Binder) -> UpdateBase:
    row = bind.insert(
        jobs, "tenant", "session_id", "kind", "payload", "key_id", "owed_at", "due_at", "generation", "failures"
    )
    new = row.excluded
    key_id = func.coalesce(func.nullif(new.key_id, NO_KEY), jobs.c.key_id)
    revived = jobs.c.gave_up_at < new.due_at - REVIVAL_SECONDS
    has_new_payer = PENDING & jobs.c.run_token.is_(None) & (key_id != jobs.c.key_id) & (jobs.c.wasted_attempts == 0)
    again = {
        "generation": jobs.c.generation + 1,
        "payload": new.payload,
        "key_id": key_id,
        "due_at": case((revived | (has_new_payer & (jobs.c.due_at > new.due_at)), new.due_at), else_=jobs.c.due_at),
        "wasted_attempts": jobs.c.wasted_attempts - case((revived, 1), else_=0),
        "gave_up_at": case((revived, None), else_=jobs.c.gave_up_at),
    }
    return row.on_conflict_do_update(index_elements=["session_id", "kind"], set_=again)


def enqueue(session: Session, kind: Kind, payload: dict[str, Any] | None = None) -> Write:
    """A job at the current payer's expense. One that is queued already keeps its place and its backoff."""
    moment = time.time()
    row = {"tenant": session.tenant, "session_id": session.id, "kind": kind, "key_id": current_payer().key_id}
    return Write(
        _upsert_job, row | {"payload": payload, "owed_at": moment, "due_at": moment, "generation": 0, "failures": 0}
    )


def _restart(*which: ColumnElement[bool]) -> UpdateBase:
    due_at = case((jobs.c.run_token.is_(None), time.time()), else_=jobs.c.due_at)
    return update(jobs).where(jobs.c.failures > 0, *which).values(due_at=due_at, **_FRESH).returning(jobs.c.kind)


def restart_after_erase(session_ids: Collection[str]) -> UpdateBase:
    """Starts these sessions' failed jobs afresh. An error may quote what was erased, and may have been caused by it."""
    return _restart(jobs.c.session_id.in_(session_ids))


@frozen
class Run:
    """One worker's attempt at a job: the job's row as it was claimed."""

    tenant: str
    session_id: str
    kind: Kind
    payload: dict[str, Any] | None
    key_id: str
    run_token: str
    generation: int
    failures: int
    wasted_attempts: int


@frozen
class Outcome:
    """How a run that did not succeed leaves its job."""

    retry_seconds: float | None
    """None gives up."""
    failures: int = 0
    wasted_attempts: int = 0
    error: LongtalkError | None = None


def _update_own(bind: Binder, *columns: str) -> UpdateBase:
    return update(jobs).where(_is_own(bind)).values({column: bind(f"new_{column}") for column in columns})


def _is_own(bind: Binder) -> ColumnElement[bool]:
    return (jobs.c.session_id == bind("session")) & (jobs.c.kind == bind("job")) & (jobs.c.run_token == bind("token"))


def _release(bind: Binder) -> UpdateBase:
    return _update_own(bind, "run_token", "due_at", *_FRESH)


def _identify(run: Run) -> dict[str, str]:
    return {"session": run.session_id, "job": run.kind, "token": run.run_token}


_PLAIN = Binder("", postgres=False)
_TENANTS_DUE = _tenants_with_due_jobs()
_CLAIM = _claim_oldest()
_EXTEND = _update_own(_PLAIN, "due_at")
_COMPLETE = delete(jobs).where(_is_own(_PLAIN), jobs.c.generation == bindparam("seen")).returning(jobs.c.kind)
_ANY_PENDING = select(jobs.c.kind).where(jobs.c.session_id == bindparam("session"), PENDING).limit(1)
_JOB_ID = jobs.c.session_id + ":" + jobs.c.kind


class Jobs:
    """Claims, completes, lists and restarts jobs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def tenants_due(self) -> list[str]:
        return [row.tenant for row in await self._database.execute(_TENANTS_DUE, now=time.time())]

    async def claim(self, tenant: str, seconds: float) -> Run | None:
        """Lease the tenant's job that has been due the longest."""
        token, moment = secrets.token_hex(8), time.time()
        rows = await self._database.execute(_CLAIM, owner=tenant, token=token, now=moment, until=moment + seconds)
        return Run(*rows[0]) if rows else None

    async def extend(self, run: Run, seconds: float) -> None:
        await self._database.execute(_EXTEND, **_identify(run), new_due_at=time.time() + seconds)

    async def complete(self, run: Run) -> bool:
        """False if the job was enqueued again meanwhile, and so is due now."""
        if await self._database.execute(_COMPLETE, **_identify(run), seen=run.generation):
            return True
        await self.release(run, Outcome(retry_seconds=0))
        return False

    async def release(self, run: Run, outcome: Outcome, read: Session | None = None) -> None:
        """Raises `Stale` after an erase in the session that the run `read`, since the error could quote its text."""
        moment, pause = time.time(), outcome.retry_seconds
        columns = {
            "new_run_token": None,
            "new_due_at": NEVER if pause is None else moment + pause,
            "new_gave_up_at": moment if pause is None else None,
            "new_failures": outcome.failures,
            "new_wasted_attempts": outcome.wasted_attempts,
            "new_error": outcome.error and outcome.error.message,
            "new_error_code": outcome.error and outcome.error.code,
        }
        await self._database.write(*([hold_epoch(read)] if read else ()), Write(_release, _identify(run) | columns))

    async def restart(
        self, *, tenant: str | None = None, session_id: str | None = None, kind: str | None = None
    ) -> int:
        """Make the jobs that failed or gave up due now, with all their attempts. Gives how many there were."""
        wanted = {"tenant": tenant, "session_id": session_id, "kind": kind}
        return len(await self._database.execute(_restart(*(jobs.c[name] == it for name, it in wanted.items() if it))))

    async def pending(self, session_id: str) -> bool:
        return is_id(session_id) and bool(await self._database.execute(_ANY_PENDING, session=session_id))

    async def page(self, paging: Paging, *, failed: bool = False, session_id: str | None = None) -> Sequence[AnyRow]:
        query = select(jobs, _JOB_ID.label("id")).where(jobs.c.failures >= int(failed))
        if session_id is not None:
            query = query.where(jobs.c.session_id == session_id)
        return await self._database.execute(paging.apply(query, _JOB_ID, paging.after))

    async def backlog(self) -> Sequence[AnyRow]:
        """For each kind: how many jobs there are, have failed and have given up, and when the oldest pending came."""
        totals = (
            func.count().label("owed"),
            func.count().filter(jobs.c.failures > 0).label("failed"),
            func.count().filter(~PENDING).label("gave_up"),
            func.min(jobs.c.owed_at).filter(PENDING).label("oldest"),
        )
        return await self._database.execute(select(jobs.c.kind, *totals).group_by(jobs.c.kind))
