"""`longtalk migrate`: brings the database's schema up to date."""

import asyncio
from contextlib import aclosing

from service.conversation.settings import Settings, load_settings
from service.storage.database import Database
from service.storage.migrate import migrate


def run_migrate() -> None:
    upgrade_schema(load_settings())
    print("The schema is up to date.")


def upgrade_schema(settings: Settings) -> None:
    async def upgrade() -> None:
        async with aclosing(Database(settings)) as database:
            await migrate(database)

    asyncio.run(upgrade())
