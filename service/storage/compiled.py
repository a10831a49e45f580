"""A SQLAlchemy statement compiled once, to be run on asyncpg directly.

Turns run the same few statements, and SQLAlchemy's execution takes several times the driver's CPU for them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Dialect, Select, TypeDecorator, UpdateBase
from sqlalchemy.sql.compiler import SQLCompiler

Statement = UpdateBase | Select[Any]
Convert = Callable[[Any], Any]


class CompiledStatement:
    """Its SQL, and the conversions that the columns' types make on the way in and out."""

    def __init__(self, statement: Statement, dialect: Dialect) -> None:
        compiled = statement.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        self.sql = compiled.string
        self._names = compiled.positiontup or []
        binds = [compiled.binds[name] for name in self._names]
        self._constants = {name: bind.value for name, bind in zip(self._names, binds, strict=True) if not bind.required}
        self._encoders: list[tuple[int, Convert]] = [
            (place, encode)
            for place, bind in enumerate(binds)
            if (encode := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._decoders: list[tuple[int, Convert]] = [
            (place, decode)
            for place, column in enumerate(statement.exported_columns)
            if isinstance(column.type, TypeDecorator) and (decode := column.type.result_processor(dialect, None))
        ]

    def arguments(self, params: Mapping[str, Any]) -> list[Any]:
        return _converted(list(map({**self._constants, **params}.__getitem__, self._names)), self._encoders)

    def row(self, record: Iterable[Any]) -> list[Any]:
        return _converted(list(record), self._decoders)


def _converted(values: list[Any], conversions: Sequence[tuple[int, Convert]]) -> list[Any]:
    for place, convert in conversions:
        values[place] = convert(values[place])
    return values
