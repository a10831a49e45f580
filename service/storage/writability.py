"""Checks that the database takes writes. A read-only or full one still answers reads, and would fail each commit."""

import os
import time

from sqlalchemy import delete, insert, select

from service.storage.database import Database
from service.storage.schema import write_probes

RECOVERY_BYTES = 256 * 1024
"""Room that a full disk must show again. Small writes fit in pages that exist, and succeed where a turn would not."""
PROBE_SECONDS = 1
"""Between probes for readiness, which anyone may ask about, and which each wait for the disk."""


async def probe_writes(database: Database) -> None:
    """Commit a row that leaves no trace. Raises `Unavailable`."""
    async with database.transaction() as connection:
        filler = os.urandom(RECOVERY_BYTES if database.refuses_writes else 1)  # Random, since Postgres compresses.
        await connection.execute(insert(write_probes), {"filler": filler})
        await connection.execute(delete(write_probes))
    database.refuses_writes = False


async def check_ready(database: Database) -> None:
    """Raises `Unavailable` if the database is away, read-only or full."""
    if database.refuses_writes or time.monotonic() > database.probed_at + PROBE_SECONDS:
        database.probed_at = time.monotonic()
        await probe_writes(database)
    else:
        await database.execute(select(1))


async def require_room(database: Database) -> None:
    """Call before paying a provider for what could not be stored. It costs nothing until a write has been refused."""
    if database.refuses_writes:
        await probe_writes(database)
