"""`longtalk copy-to-postgres`: copies an embedded install into an empty Postgres database."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import service.app  # noqa: F401 (every feature declares its tables as it is imported)
from service.cli.store_name import store_name
from service.cli.terminal import print_columns, progress, tell
from service.conversation.errors import Misconfigured
from service.conversation.settings import Settings, load_settings
from service.storage.copying import copy_store
from service.storage.database import Database


def run_copy() -> None:
    settings = load_settings()
    counts = asyncio.run(_copy(settings))
    print_columns([(table, f"{rows:,}") for table, rows in counts.items()])
    tell(f"Copied to {store_name(settings)}. Keep LONGTALK_DATABASE_URL set, and start `longtalk serve`.")


async def _copy(settings: Settings) -> dict[str, int]:
    embedded = settings.model_copy(update={"database_url": None})
    async with aclosing(Database(embedded)) as source, aclosing(Database(settings)) as target:
        if not target.is_postgres:
            raise Misconfigured(
                "Set LONGTALK_DATABASE_URL to the database to fill: postgresql://user:password@host/name."
            )
        if not await asyncio.to_thread(Path(store_name(embedded)).exists):
            raise Misconfigured(f"There is no embedded database in {settings.data_dir}. Set LONGTALK_DATA_DIR.")
        with progress("Copying") as report:
            return await copy_store(source, target, report)
