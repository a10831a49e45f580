"""Reading, making and changing sessions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import ColumnElement, bindparam, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.errors import InvalidRequest, NotFound
from service.conversation.sessions import Pin, Session, Surface, is_id, new_id, now
from service.storage.activity import reset_activity
from service.storage.database import Database
from service.storage.lineage import SPANS, log_range
from service.storage.log import tokens_between
from service.storage.paging import Paging
from service.storage.schema import sessions
from service.storage.session_lists import SessionSort, list_rows
from service.storage.summaries import copy_version, newest_within, summary_columns
from service.storage.titles import titles_of
from service.storage.writes import Write, insert_row

_FIELDS = tuple(field.name for field in fields(Session))
SESSION_COLUMNS = tuple(sessions.c[name] for name in _FIELDS)
LIVE = ~sessions.c.deleted

_BY_ID = select(*SESSION_COLUMNS, sessions.c.deleted).where(sessions.c.id == bindparam("id"))


def to_session(row: Sequence[Any]) -> Session:
    values = dict(zip(_FIELDS, row, strict=False))
    values["pins"] = tuple(Pin(**pin) for pin in values["pins"])
    return Session(**values)


def no_session(session_id: str) -> NotFound:
    shown = f" {session_id}" if is_id(session_id) else " with that id"
    return NotFound(f"There is no session{shown}.", code="session_not_found")


def blank_session(tenant: str, model: str, **values: Any) -> Session:
    session_id = new_id("sess")
    return Session(id=session_id, root_id=session_id, tenant=tenant, model=model, **values)


def session_row(session: Session) -> dict[str, Any]:
    return {name: getattr(session, name) for name in _FIELDS}


def insert_session(session: Session) -> Write:
    return insert_row(sessions, **session_row(session))


async def lock_family(connection: AsyncConnection, *root_ids: str) -> None:
    """Forking and erasing both take the root's row first, so that a new fork cannot slip past an erase."""
    in_order = select(sessions.c.id).where(sessions.c.id.in_(root_ids)).order_by(sessions.c.id)
    roots = update(sessions).where(sessions.c.id.in_(in_order.with_for_update(key_share=True)))
    await connection.execute(roots.values(epoch=sessions.c.epoch))


class Sessions:
    """The store of sessions. Where a method takes a tenant, None is the admin's view of all tenants."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, session: Session, *also: Write) -> Session:
        await self._database.write(insert_session(session), *also)
        return session

    async def get(self, tenant: str | None, session_id: str, *, even_deleted: bool = False) -> Session:
        rows = await self._database.execute(_BY_ID, id=session_id) if is_id(session_id) else ()
        if not rows or tenant not in (None, rows[0].tenant) or (rows[0].deleted and not even_deleted):
            raise no_session(session_id)
        return to_session(rows[0])

    async def page(
        self,
        tenant: str | None,
        paging: Paging,
        *,
        sort: SessionSort = "created_at",
        search: str | None = None,
        without: ColumnElement[bool] | None = None,
        metadata: Mapping[str, str] | None = None,
        **equal: str | bool | None,
    ) -> list[Session]:
        """`search` looks in the ids, title, user and metadata. `metadata` filters by key, and `equal` by column."""
        rows = await list_rows(
            self._database, SESSION_COLUMNS, paging, sort, equal | {"tenant": tenant}, search, metadata or {}, without
        )
        return [to_session(row) for row in rows]

    async def titles(self, listed: Sequence[Session]) -> list[str | None]:
        return await titles_of(self._database, listed)

    async def touch(self, session: Session) -> None:
        """Count it as used, which puts off its expiry."""
        await self._database.execute(update(sessions).where(sessions.c.id == session.id).values(updated_at=now()))

    async def change(self, session: Session, edit: Callable[[Session], dict[str, Any]], *also: Write) -> Session:
        """Set the columns that `edit` gives for the session as it stands, without waiting for a running turn."""
        this = update(sessions).where(sessions.c.id == session.id, LIVE)
        async with self._database.transaction() as connection:
            row = (await connection.execute(this.values(updated_at=now()).returning(*SESSION_COLUMNS))).first()
            if row is None:
                raise no_session(session.id)
            session = to_session(row)
            changes = {name: value for name, value in edit(session).items() if value != getattr(session, name)}
            # These shape no prompt, so a turn that is under way need not read the row again.
            if changes.keys() - {"metadata", "title", "external_id", "paused"}:
                changes["version"] = session.version + 1
            if changes:
                await connection.execute(this.values(changes))
                joined = reset_activity([replace(session, **changes)]) if "user" in changes else []
                await self._database.write_in(connection, *also, *joined)
        return replace(session, **changes)

    async def fork(
        self,
        parent: Session,
        through_seq: int,
        *,
        surface: Surface = "sessions",
        also: Callable[[Session], Sequence[Write]] = lambda _: (),
        **values: Any,
    ) -> Session:
        """A session that shares `parent`'s messages up to `through_seq`, with the newest summary that they allow."""
        if not 0 <= through_seq <= parent.last_seq:
            raise InvalidRequest(f"`through_seq` must lie between 0 and {parent.last_seq}.", param="through_seq")
        async with self._database.transaction() as connection:
            await lock_family(connection, parent.root_id)
            row = (await connection.execute(_BY_ID, {"id": parent.id})).first()
            if row is None or row.deleted:
                raise no_session(parent.id)
            parent = to_session(row)
            summary = await newest_within(connection, parent.id, through_seq)
            left_behind = await tokens_between(connection, parent, after=through_seq)
            last_inherited = log_range(parent, through_seq - 1, through_seq)
            fork = replace(
                parent,
                id=new_id("sess"),
                surface=surface,
                parent_id=parent.id,
                external_id=None,
                fork_seq=through_seq,
                last_seq=through_seq,
                base_id=await connection.scalar(SPANS, last_inherited) if through_seq else None,
                pins=tuple(pin for pin in parent.pins if pin.seq <= through_seq),
                history_tokens=max(0, parent.history_tokens - left_behind) if through_seq else 0,
                version=0,
                created_at=now(),
                updated_at=now(),
                **summary_columns(summary),
                **values,
            )
            await self._database.write_in(connection, insert_session(fork), *also(fork))
            if summary:
                await copy_version(connection, summary, fork.id)
        return fork
