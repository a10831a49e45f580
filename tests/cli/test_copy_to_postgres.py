from contextlib import aclosing

import pytest
from sqlalchemy import select

from service.storage.database import Database
from service.storage.schema import metadata
from tests.cli.commands import Longtalk
from tests.support.service import Client, running


async def every_row(settings):
    async with aclosing(Database(settings)) as database:
        return {
            table.name: sorted(map(tuple, await database.execute(select(table))), key=repr)
            for table in metadata.sorted_tables
        }


@pytest.mark.on("postgres")
async def test_an_embedded_install_moves_with_everything(store, model, settings_for, start):
    longtalk, embedded = Longtalk.beside(store, model), settings_for(database_url=None, redis_url=None)
    assert "no embedded database" in (await longtalk("copy-to-postgres")).complaint
    async with running(embedded) as api, await api.for_tenant("shop") as shop:
        session = await shop.session(context={"max_history_tokens": 300}, cache={"mode": "exact"})
        await shop.turn(session, "Hello \0 你好")
        await shop.append(session, *[f"Order {number} goes to Shanghai." for number in range(600)])
        await api.settled(session)
        fork = (await shop.ok("POST", f"/v1/sessions/{session}/fork"))["id"]
        prompt = await shop.context(fork, "Where does order 17 go?")
        assert "Stop `longtalk serve`" in (await longtalk("copy-to-postgres")).complaint

    assert "messages 602" in [" ".join(line.split()) for line in (await longtalk("copy-to-postgres")).lines]
    copied = await every_row(settings_for())
    assert copied == await every_row(embedded)
    assert all(copied[name] for name in ("api_keys", "summaries", "usage", "turns", "recall_segments", "cache_entries"))
    assert "already holds" in (await longtalk("copy-to-postgres")).complaint

    async with Client((await start()).url, shop.key) as shop:
        assert await shop.context(fork, "Where does order 17 go?") == prompt
        assert (await shop.turn(fork, "Hello again"))["message"]["seq"] == 604
