"""Brings the schema up to date. Replicas that start together take turns, and the first does the work."""

import asyncio
from contextlib import suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, func, select

from service.conversation.errors import Misconfigured, Unavailable
from service.storage.database import Database, Refused

_LOCK = int.from_bytes(b"longtalk")


def alembic_config() -> Config:
    # A wheel carries the migrations beside this file; a checkout has them at its top.
    packaged = Path(__file__).with_name("migrations")
    scripts = packaged if packaged.is_dir() else Path(__file__).parents[2] / "migrations"
    config = Config()
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


async def migrate(database: Database) -> None:
    """This is every process's first use of the database, so a failure says where it looked."""
    try:
        # Of processes that put a new SQLite file into WAL mode together, all but one fail without waiting.
        for _ in range(0 if database.is_postgres else 5):
            with suppress(Unavailable):
                await database.read(select(1))
                break
            await asyncio.sleep(0.2)
        await _migrate(database)
    except (Unavailable, Refused) as error:
        reason = error.cause if isinstance(error, Refused) else error.__cause__ or error.message.partition(". ")[0]
        address = database.url.set(drivername=database.url.get_backend_name(), query={})
        raise Misconfigured(
            f"Cannot use the database at {address}: {reason}. Check the database, and LONGTALK_DATABASE_URL."
        ) from None


async def _migrate(database: Database) -> None:
    async with database.transaction() as connection:
        if database.is_postgres:
            # Held by the transaction, not the connection, so it also works behind PgBouncer.
            await connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
        else:
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
        await connection.run_sync(_upgrade)


def _upgrade(connection: Connection) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise Misconfigured(f"The database was written by a newer Longtalk; upgrade this one. ({error})") from None
