import asyncio
from typing import Any, Literal

from alembic import context
from sqlalchemy import Connection, MetaData

from service.conversation.settings import load_settings
from service.storage.columns import Id, JsonText, Moment
from service.storage.database import Database

_PLAIN_TYPES = {JsonText: "sa.Text()", Moment: "sa.DateTime(timezone=True)"}


def render_type(kind: str, item: Any, _: Any) -> str | Literal[False]:
    """Migrations name plain types, so that they stay the same when the application's types change."""
    if kind != "type":
        return False
    return "ID" if item is Id else _PLAIN_TYPES.get(type(item), False)


def run(connection: Connection, metadata: MetaData | None = None) -> None:
    context.configure(connection, target_metadata=metadata, render_as_batch=True, render_item=render_type)
    with context.begin_transaction():
        context.run_migrations()


async def run_from_command_line() -> None:
    import service.app  # noqa: F401 (every feature declares its tables as it is imported)
    from service.storage.schema import metadata

    database = Database(load_settings())
    async with database.transaction() as connection:
        await connection.run_sync(run, metadata)
    await database.aclose()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"], context.config.attributes.get("metadata"))
else:
    asyncio.run(run_from_command_line())
