"""Writes as values, so that each feature can add its own to one atomic commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Integer, Table, UpdateBase, bindparam, cast, insert, update
from sqlalchemy.dialects import postgresql, sqlite

from service.conversation.errors import Conflict
from service.conversation.sessions import Session
from service.storage.schema import sessions


class Stale(Conflict):
    """A guard or constraint refused a commit, and nothing was written."""

    code = "session_changed"


@dataclass(frozen=True, slots=True)
class Binder:
    """Names a template's parameters, apart from those of the other writes in a commit."""

    prefix: str
    postgres: bool

    def __call__(self, name: str) -> BindParameter[Any]:
        return bindparam(self.prefix + name)

    def insert(self, table: Table, *columns: str) -> postgresql.Insert | sqlite.Insert:
        """An insert that takes `on_conflict_do_…`."""
        statement = postgresql.insert(table) if self.postgres else sqlite.insert(table)
        return statement.values({column: self(column) for column in columns})


Template = Callable[[Binder], UpdateBase]
"""Define one at module level: statements are compiled once for each template."""


@dataclass(frozen=True, slots=True)
class Write:
    template: Template
    params: dict[str, Any] | list[dict[str, Any]]


def insert_rows(table: Table, rows: Sequence[dict[str, Any]]) -> list[Write]:
    """Rows with the same keys. A few join the commit's one statement; more go as a batch."""
    if len(rows) > 4:
        return [Write(_inserting(table, tuple(rows[0])), list(rows))]
    return [insert_row(table, **row) for row in rows]


def insert_row(table: Table, /, **values: Any) -> Write:
    return Write(_inserting(table, tuple(values)), values)


@cache
def _inserting(table: Table, columns: tuple[str, ...]) -> Template:
    return lambda bind: insert(table).inline().values({column: bind(column) for column in columns})


def guarded(value: ColumnElement[int], condition: ColumnElement[bool]) -> ColumnElement[int]:
    """`value` for a NOT NULL column; unless `condition` holds, the whole commit fails as `Stale`.

    Dividing by zero is an error on Postgres and NULL on SQLite. A plain NULL would put the row in Postgres's log.
    """
    return value // cast(condition, Integer)


def _holding_epoch(bind: Binder) -> UpdateBase:
    epoch = guarded(sessions.c.epoch, sessions.c.epoch == bind("epoch"))
    return update(sessions).where(sessions.c.id == bind("id")).values(epoch=epoch)


def hold_epoch(session: Session) -> Write:
    """Put first in a commit of derived rows: it fails if anything was erased since `session` was read."""
    return Write(_holding_epoch, {"id": session.id, "epoch": session.epoch})
