"""Column types that behave the same on Postgres and SQLite."""

from datetime import UTC, datetime
from typing import Any

import orjson
from sqlalchemy import DateTime, Dialect, Text, TypeDecorator

Id = Text().with_variant(Text(collation="C"), "postgresql")
"""Compared byte by byte, which is quicker and keeps ids in the order of their creation."""


class JsonText(TypeDecorator[Any]):
    """JSON kept as text: unlike `text` and `jsonb`, it holds U+0000 and keeps the order of keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else orjson.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else orjson.loads(value)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite stores no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)
