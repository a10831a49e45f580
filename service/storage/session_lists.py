"""The query behind every list of sessions: its filters, its order and its cursor."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import orjson
from sqlalchemy import Column, ColumnElement, Text, cast, literal, or_, select, tuple_

from service.conversation.errors import InvalidRequest
from service.conversation.sessions import is_id
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import sessions
from service.storage.text_search import contains
from service.storage.titles import opening_holds

SessionSort = Literal["created_at", "updated_at"]

# An id sorts by its time of creation. `updated_at` has no index, which would stop Postgres from updating a session's
# row in place on every turn; a sidebar sorts only one user's rows.
_ORDER = {"created_at": (sessions.c.id,), "updated_at": (sessions.c.updated_at, sessions.c.id)}
_SEARCHED = ("id", "external_id", "title", "user", "metadata")


async def list_rows(
    database: Database,
    columns: Sequence[Column[Any]],
    paging: Paging,
    sort: SessionSort,
    equal: Mapping[str, object],
    search: str | None,
    metadata: Mapping[str, str],
    without: ColumnElement[bool] | None,
) -> list[AnyRow]:
    """A page of living sessions, with one more row if more follow."""
    conditions = [sessions.c[name] == value for name, value in equal.items() if value is not None]
    if without is not None:
        conditions.append(~without)
    if search:
        conditions.append(or_(*(contains(sessions.c[name], search) for name in _SEARCHED), opening_holds(search)))
    conditions += [_may_hold(key, value) for key, value in metadata.items()]
    keys, rising = _ORDER[sort], paging.order == "asc"
    query = select(*columns).where(~sessions.c.deleted, *conditions).limit(paging.limit + 1)
    query = query.order_by(*(key if rising else key.desc() for key in keys))

    found: list[AnyRow] = []
    cursor = await _cursor(database, paging.after, sort, equal)
    while True:
        rest = query
        if cursor:
            place = tuple_(*(literal(cursor[key.name], key.type) for key in keys))
            rest = query.where(tuple_(*keys) > place if rising else tuple_(*keys) < place)
        rows = await database.execute(rest)
        found += (row for row in rows if all(_holds(row.metadata, *pair) for pair in metadata.items()))
        if len(found) > paging.limit or len(rows) <= paging.limit:
            return found[: paging.limit + 1]
        cursor = rows[-1]._asdict()


async def _cursor(
    database: Database, after: str | None, sort: SessionSort, equal: Mapping[str, object]
) -> dict[str, Any] | None:
    if after is None:
        return None
    if is_id(after):
        if sort == "created_at":
            return {"id": after}
        owner = [sessions.c[name] == equal[name] for name in ("tenant", "user") if equal.get(name)]
        if rows := await database.execute(select(*_ORDER[sort]).where(sessions.c.id == after, *owner)):
            return rows[0]._asdict()
    raise InvalidRequest("`after` must be the id of a session in this list.", param="after")


def _may_hold(key: str, value: str) -> ColumnElement[bool]:
    """A first sieve on the stored text. Postgres's JSON operators fail on a row that holds U+0000."""
    name, stored = orjson.dumps(key).decode(), cast(sessions.c.metadata, Text)
    written = {orjson.dumps(value).decode(), orjson.dumps(value).decode()[1:-1]}
    return or_(*(stored.contains(f"{name}:{each}", autoescape=True) for each in sorted(written)))


def _holds(metadata: dict[str, Any], key: str, value: str) -> bool:
    """A query string has no types, so `42` matches both the number and the text."""
    stored = metadata.get(key)
    return key in metadata and not isinstance(stored, dict | list) and value in (stored, orjson.dumps(stored).decode())
