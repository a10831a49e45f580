"""Which of a user's sessions changed last, so that a process keeps its index of them current without reading them all.

A commit notes its session here. Whatever else changes a user's history, such as an erase or an import, resets the
user's rows, and a reader that finds its rows gone reads all the sessions again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Column, Double, Index, PrimaryKeyConstraint, UpdateBase, bindparam, delete, select

from service.conversation.sessions import Session
from service.storage.columns import Id
from service.storage.database import Database
from service.storage.schema import session_table
from service.storage.writes import Binder, Write

_NEWEST_READ = 16
"""Sessions. If more have changed since a reader last looked, it reads them all."""

activity = session_table(
    "user_activity",
    Column("user", Id, nullable=False),
    Column("noted_at", Double, nullable=False),
    Column("changed_at", Double, nullable=False),
    PrimaryKeyConstraint("session_id"),
    Index(None, "tenant", "user", "changed_at"),
)


class Activity(NamedTuple):
    session_id: str
    noted_at: float
    """When the row was made. The same value in two readings shows that there was no reset between them."""
    changed_at: float


_NEWEST = (
    select(*(activity.c[name] for name in Activity._fields))
    .where(activity.c.tenant == bindparam("tenant"), activity.c.user == bindparam("user"))
    .order_by(activity.c.changed_at.desc())
    .limit(_NEWEST_READ)
)


def _note(bind: Binder) -> UpdateBase:
    row = bind.insert(activity, *activity.c.keys())
    return row.on_conflict_do_update(index_elements=["session_id"], set_={"changed_at": row.excluded.changed_at})


def _reset(bind: Binder) -> UpdateBase:
    return delete(activity).where(activity.c.tenant == bind("tenant"), activity.c.user == bind("user"))


def note_change(session: Session) -> list[Write]:
    if session.user is None:
        return []
    owner = {"tenant": session.tenant, "session_id": session.id, "user": session.user}
    moment = session.updated_at.timestamp()
    return [Write(_note, owner | {"noted_at": moment, "changed_at": moment})]


def reset_activity(changed: Sequence[Session]) -> list[Write]:
    users = sorted({(each.tenant, each.user) for each in changed if each.user is not None})
    return [Write(_reset, [{"tenant": tenant, "user": user} for tenant, user in users])] if users else []


async def newest_activity(database: Database, tenant: str, user: str) -> tuple[Activity, ...]:
    return tuple([Activity(*row) for row in await database.execute(_NEWEST, tenant=tenant, user=user)])


def changed_since(earlier: Sequence[Activity], later: Sequence[Activity]) -> list[Activity] | None:
    """The sessions that changed between two readings, or None if any may have."""
    is_continuous = not {each[:2] for each in earlier}.isdisjoint([each[:2] for each in later])
    if not is_continuous or (len(later) == _NEWEST_READ and later[-1] not in earlier):
        return None
    return [each for each in later if each not in earlier]
