"""Cursor paging, whose cost does not grow with the page's place in the list."""

from typing import Any, Literal, TypeVar

from sqlalchemy import ColumnElement, Select

from service.conversation.frozen import frozen

Query = TypeVar("Query", bound=Select[*tuple[Any, ...]])


@frozen
class Paging:
    """Which page of a list a client asks for."""

    limit: int = 20
    after: str | None = None
    order: Literal["asc", "desc"] = "asc"

    def apply(self, query: Query, key: ColumnElement[Any], cursor: Any) -> Query:
        """The query for this page, with one row more than `limit`, which tells whether more follow."""
        if cursor is not None:
            query = query.where(key > cursor if self.order == "asc" else key < cursor)
        return query.order_by(key if self.order == "asc" else key.desc()).limit(self.limit + 1)
