"""Writes as values, so that each feature can add its own to one atomic commit."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Integer, Table, UpdateBase, bindparam, cast, insert, update
from sqlalchemy.dialects import postgresql, sqlite

from service.conversation.errors import Conflict
from service.conversation.frozen import frozen
from service.conversation.sessions import Session
from service.storage.schema import sessions

_MOST_JOINED_ROWS = 4
"""Each count of rows compiles to a statement of its own, so only the counts that ordinary turns have are joined."""


class Stale(Conflict):
    """A guard or constraint refused a commit, and nothing was written."""

    code = "session_changed"


@frozen
class Binder:
    """Makes a template's bind parameters, with a prefix that keeps them apart from those of other writes."""

    prefix: str
    postgres: bool

    def __call__(self, name: str) -> BindParameter[Any]:
        return bindparam(self.prefix + name)

    def insert(self, table: Table, *columns: str) -> postgresql.Insert | sqlite.Insert:
        """An insert that takes `on_conflict_do_…`."""
        statement = postgresql.insert(table) if self.postgres else sqlite.insert(table)
        return statement.values({column: self(column) for column in columns})


Template = Callable[[Binder], UpdateBase]
"""A function that builds a statement. Define it at module level: statements are compiled once for each."""


@frozen
class Write:
    """A statement and its parameters: one row's, or a list of many."""

    template: Template
    params: dict[str, Any] | list[dict[str, Any]]


def insert_rows(table: Table, rows: Sequence[dict[str, Any]]) -> list[Write]:
    """Inserts for rows with the same keys. A few join the commit's one statement; more go as a batch."""
    if len(rows) > _MOST_JOINED_ROWS:
        return [Write(_insert_template(table, tuple(rows[0])), list(rows))]
    return [insert_row(table, **row) for row in rows]


def insert_row(table: Table, /, **values: Any) -> Write:
    return Write(_insert_template(table, tuple(values)), values)


@cache
def _insert_template(table: Table, columns: tuple[str, ...]) -> Template:
    return lambda bind: insert(table).inline().values({column: bind(column) for column in columns})


def guarded(value: ColumnElement[int], condition: ColumnElement[bool]) -> ColumnElement[int]:
    """`value` for a NOT NULL column; unless `condition` holds, the whole commit fails as `Stale`.

    Dividing by zero is an error on Postgres and NULL on SQLite. A plain NULL would put the row in Postgres's log.
    """
    return value // cast(condition, Integer)


def _epoch_guard(bind: Binder) -> UpdateBase:
    epoch = guarded(sessions.c.epoch, sessions.c.epoch == bind("epoch"))
    return update(sessions).where(sessions.c.id == bind("id")).values(epoch=epoch)


def hold_epoch(session: Session) -> Write:
    """A guard to put first in a commit of derived rows: it fails if anything was erased since `session` was read."""
    return Write(_epoch_guard, {"id": session.id, "epoch": session.epoch})
