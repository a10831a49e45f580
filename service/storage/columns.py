"""Column types that behave the same on Postgres and SQLite."""

from datetime import UTC, datetime
from typing import Any

import orjson
from pydantic_core import from_json
from sqlalchemy import DateTime, Dialect, Text, TypeDecorator

_LARGE_JSON_CHARS = 1_000_000

Id = Text().with_variant(Text(collation="C"), "postgresql")
"""Compared byte by byte, which is quicker and keeps ids in the order of their creation."""


class JsonText(TypeDecorator[Any]):
    """JSON kept as text: unlike `text` and `jsonb`, it holds U+0000 and keeps the order of keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else orjson.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        if value is None:
            return None
        # orjson reserves twelve times its input, which several readers of one large image cannot all get under a cap.
        return orjson.loads(value) if len(value) < _LARGE_JSON_CHARS else from_json(value)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite stores no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)
