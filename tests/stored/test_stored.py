"""Each released format must keep opening, whole. Never regenerate a folder here."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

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
