"""Brings the schema up to date. Replicas that start together take turns, and the first does the work."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, func, select, table

from service.conversation.errors import Misconfigured, Unavailable
from service.storage.database import Database, Refused
from service.storage.writability import probe_writes

if TYPE_CHECKING:
    from alembic.config import Config

_LOCK = int.from_bytes(b"longtalk")


def _scripts() -> Path:
    """The migrations' folder. A wheel has it beside this file; a checkout has it at its top."""
    packaged = Path(__file__).with_name("migrations")
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "migrations"


def alembic_config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    return config


async def migrate(database: Database) -> None:
    """Run any missing migrations. This is a process's first use of the database, so a failure names the address."""
    try:
        # Of processes that put a new SQLite file into WAL mode together, all but one fail without waiting.
        for _ in range(0 if database.is_postgres else 5):
            with suppress(Unavailable):
                await database.execute(select(1))
                break
            await asyncio.sleep(0.2)
        if not await _is_current(database):
            await _migrate(database)
        await probe_writes(database)
    except (Unavailable, Refused) as error:
        reason = error.cause if isinstance(error, Refused) else error.__cause__ or error.message.partition(". ")[0]
        address = database.url.set(drivername=database.url.get_backend_name(), query={})
        raise Misconfigured(
            f"Cannot use the database at {address}: {reason}. Check the database, and LONGTALK_DATABASE_URL."
        ) from None


async def _is_current(database: Database) -> bool:
    """Whether the newest migration has run. Asking Alembic would hold 11 MB for the life of the process."""
    newest = max(script.name for script in _scripts().glob("versions/*.py"))
    try:
        rows = await database.execute(select(column("version_num")).select_from(table("alembic_version")))
    except Refused:
        return False
    return len(rows) == 1 and newest.startswith(f"{rows[0].version_num}_")


async def _migrate(database: Database) -> None:
    async with database.transaction() as connection:
        if database.is_postgres:
            # Loading Alembic and the scripts can take a busy machine longer than a transaction may usually idle.
            await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
            # Held by the transaction, not the connection, so it also works behind PgBouncer.
            await connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        else:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
        await connection.run_sync(_upgrade)


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.util import CommandError

    config = alembic_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise Misconfigured(f"The database was written by a newer Longtalk; upgrade this one. ({error})") from None
