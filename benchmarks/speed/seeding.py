"""A large store, quickly: one long session through the API, and copies of a few real short ones in SQL."""

from contextlib import aclosing
from dataclasses import dataclass

from sqlalchemy import Column, MetaData, Table, Text, insert, select, text

from benchmarks.speed.lab import TENANT, Lab
from benchmarks.speed.load import converse
from benchmarks.speed.systems import Longtalk
from service.conversation.sessions import new_id, now
from service.conversation.settings import Settings
from service.profiles.entries import Entry
from service.profiles.store import insert_entries
from service.recall.tables import segments
from service.storage import schema
from service.storage.database import Database

SHORT_MESSAGES = 70
"""Enough for a summary and a stored index."""
LONG_SHARE = 0.1
HEAVY_USER = "heavy-user"
_HEAVY_EVERY = 100
_SESSIONS_A_USER = 5
_MESSAGES_AN_ENTRY = 500
"""Of the heavy user's profile."""
_MOST_ORIGINALS = 8
_COPIES_A_COMMIT = 500
_COPIED = (
    schema.sessions,
    schema.messages,
    schema.turns,
    schema.summaries,
    schema.summary_chapters,
    schema.usage,
    segments,
)

_copies = Table(
    "copies", MetaData(), Column("id", Text), Column("original", Text), Column("user", Text), prefixes=["TEMPORARY"]
)


@dataclass(frozen=True)
class Seeded:
    long: str
    """A session with a tenth of all messages."""
    long_messages: int
    short: str


async def seed(lab: Lab, longtalk: Longtalk, messages: int) -> Seeded:
    """One in a hundred of the short sessions is `HEAVY_USER`'s."""
    long_messages = max(int(LONG_SHARE * messages) // 2 * 2, SHORT_MESSAGES)
    count = max((messages - long_messages) // SHORT_MESSAGES, 2)
    originals = [
        await longtalk.open_session(lab.writer, 0, user=f"first-{n}", metadata={"channel": "web", "ticket": str(n)})
        for n in range(min(_MOST_ORIGINALS, count // 2))
    ]
    await converse(longtalk.turn, longtalk.script(lab.writer, originals, SHORT_MESSAGES // 2))
    long = await longtalk.open_session(lab.writer, long_messages)
    await longtalk.settle()
    await converse(longtalk.turn, longtalk.script(lab.writer, [long], 1))
    await longtalk.settle()
    async with aclosing(database_of(longtalk)) as database:
        await copy_sessions(database, originals, count - len(originals))
        await _copy_turn(database, long)
        entries = [
            Entry(new_id("entry"), lab.writer.text(12), "other", now(), by_hand=True)
            for _ in range(0, messages, _MESSAGES_AN_ENTRY)
        ]
        await database.write(*insert_entries(TENANT, HEAVY_USER, entries))
        if database.is_postgres:
            # What autovacuum would have done in the time that such a store takes to grow.
            await database.execute(text("VACUUM ANALYZE"))
    return Seeded(long, long_messages, originals[0])


def database_of(longtalk: Longtalk) -> Database:
    return Database(Settings.model_construct(database_url=longtalk.database_url))


async def _copy_turn(database: Database, session: str) -> None:
    """Give every earlier reply of the session a copy of its one turn's record."""
    turns, messages = schema.turns, schema.messages
    replaced = {"seq": messages.c.seq, "first_seq": messages.c.seq - 1}
    earlier = (messages.c.session_id == session, messages.c.seq < turns.c.seq, messages.c.seq % 2 == 0)
    copied = select(*(replaced.get(column.name, column) for column in turns.c))
    await database.execute(
        insert(turns).from_select(list(turns.c), copied.where(turns.c.session_id == session, *earlier))
    )


async def copy_sessions(database: Database, originals: list[str], count: int) -> dict[str, str]:
    """The id of each copy, with that of its original."""
    rows = [
        {
            "id": new_id("sess"),
            "original": originals[n % len(originals)],
            "user": f"user-{n // _SESSIONS_A_USER}" if n % _HEAVY_EVERY else HEAVY_USER,
        }
        for n in range(count)
    ]
    replaced = {"root_id": _copies.c.id, "user": _copies.c.user}
    for start in range(0, count, _COPIES_A_COMMIT):
        async with database.transaction() as connection:
            await connection.run_sync(_copies.create)
            await connection.execute(insert(_copies), rows[start : start + _COPIES_A_COMMIT])
            for table in _COPIED:
                owner = table.c.id if table is schema.sessions else table.c.session_id
                copied = select(*(_copies.c.id if each is owner else replaced.get(each.name, each) for each in table.c))
                copied = copied.where(owner == _copies.c.original).order_by(_copies.c.id)
                await connection.execute(insert(table).from_select(list(table.c), copied))
            await connection.run_sync(_copies.drop)
    return {row["id"]: row["original"] for row in rows}
