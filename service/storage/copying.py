"""Copies an embedded store into Postgres, table by table, so that every id, key and fork stays as it is."""

from collections.abc import Callable

from sqlalchemy import func, insert, literal, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.errors import Conflict
from service.storage.database import Database
from service.storage.migrate import migrate
from service.storage.schema import metadata

_ROWS_A_BATCH = 500


async def copy_store(source: Database, target: Database, progress: Callable[[int, int], None]) -> dict[str, int]:
    """Copy all or nothing, and count each table's rows. Every feature's tables must have been imported."""
    await migrate(source)
    await migrate(target)
    async with source.engine.connect() as reading:
        await _lock_exclusively(reading)
        tables = metadata.sorted_tables
        counts = {table.name: await reading.scalar(select(func.count()).select_from(table)) or 0 for table in tables}
        copied = 0
        async with target.transaction() as writing:
            for table in tables:
                if await writing.scalar(select(literal(1)).select_from(table).limit(1)):
                    raise Conflict(f"The Postgres database already holds {table.name}. Copy into an empty one.")
            for table in tables:
                async with reading.stream(select(table)) as rows:
                    async for batch in rows.mappings().partitions(_ROWS_A_BATCH):
                        await writing.execute(insert(table), [dict(row) for row in batch])
                        copied += len(batch)
                        progress(copied, sum(counts.values()))
    return counts


async def _lock_exclusively(connection: AsyncConnection) -> None:
    """Lock the file until the connection closes, since a turn acknowledged after the copy would be lost."""
    try:
        for statement in ("PRAGMA busy_timeout=200", "PRAGMA locking_mode=EXCLUSIVE", "BEGIN EXCLUSIVE", "COMMIT"):
            await connection.exec_driver_sql(statement)
    except OperationalError:
        raise Conflict("The embedded store is in use. Stop `longtalk serve`, then copy again.") from None
