"""Each released format must keep opening, whole. Never regenerate a folder here."""

import gzip
import json
import sqlite3
from contextlib import aclosing, closing
from pathlib import Path

import asyncpg
import pytest
from sqlalchemy import MetaData

from service.conversation.sessions import new_id
from service.storage.database import Database
from tests.stored.make import DEFAULTS, EMBEDDER, REPLAYED, row_counts
from tests.support.service import Client


def assert_holds(read, expected, where):
    """A later release may add fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(read[name], value, f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(read) == len(expected), where
        for place, value in enumerate(expected):
            assert_holds(read[place], value, f"{where}.{place}")
    else:
        assert read == (pytest.approx(expected) if isinstance(expected, float) else expected), where


async def restore(store, folder):
    name = "postgres" if "database_url" in store else "embedded"
    kept = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    if name == "postgres":
        connection = await asyncpg.connect(store["database_url"])
        await connection.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {kept['dump']}")
        await connection.close()
    else:
        store["data_dir"].mkdir()
        with closing(sqlite3.connect(store["data_dir"] / "longtalk.db")) as database:
            database.executescript(kept["dump"])
    return kept


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("0*")), ids=lambda folder: folder.name)
async def test_a_released_store_opens_whole_and_goes_on(store, start, model, folder):
    kept = await restore(store, folder)
    api = await start(worker=False, embedder=EMBEDDER, defaults=DEFAULTS)
    assert_holds(await row_counts(api), kept["rows"], "rows")
    for path, expected in kept["reads"].items():
        assert_holds(await api.ok("GET", path), expected, path)

    async with Client(api.url, kept["key"]) as tenant:
        assert (await tenant.ok("POST", "/v1/sessions"))["tenant"] == "shop"
    await api.ok("POST", f"/v1/sessions/{kept['session']}/turns", REPLAYED[0], headers=REPLAYED[1])
    cached = await api.turn(
        await api.session(cache={"mode": "exact", "scope": "tenant"}), "How do I reset my password?"
    )
    assert (cached["cache"]["hit"], model.requests) == (True, [])
    await api.turn(kept["session"], "What was my order number?")
    assert all(words in str(model.requests) for words in ("48213", "nut allergy", "请用表格回答", "Corrected by hand."))


async def test_a_fork_of_a_fork_that_listed_its_ancestors_keeps_its_log(store, start, settings_for):
    main, deep = (await restore(store, Path(__file__).with_name("0013")))["session"], new_id("sess")
    async with aclosing(Database(settings_for())) as database, database.transaction() as connection:
        await connection.run_sync((old := MetaData()).reflect)
        sessions, messages, run = old.tables["sessions"], old.tables["messages"], connection.execute
        fork = (await run(sessions.select().where(sessions.c.parent_id == main))).one()._asdict()
        message = (await run(messages.select().limit(1))).one()._asdict()
        await run(messages.insert(), message | {"session_id": fork["id"], "seq": 5})
        await run(sessions.update().where(sessions.c.id == fork["id"]), {"last_seq": 5})
        inherited = [*json.loads(fork["inherited"]), {"owner": fork["id"], "after": 4, "through": 5}]
        own = {"id": deep, "parent_id": fork["id"], "fork_seq": 5, "last_seq": 5, "inherited": json.dumps(inherited)}
        await run(sessions.insert(), fork | own)
    api = await start(worker=False)
    log = await api.messages(deep)
    assert [message["seq"] for message in log] == [1, 2, 3, 4, 5]
    assert log == await api.messages(fork["id"])
