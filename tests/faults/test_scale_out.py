"""Behind nginx, through PgBouncer, and from a backup."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.faults.scenes import contents, open_stream, session_owing_a_summary
from tests.support.model import Answer
from tests.support.servers import Nginx, PgBouncer, free_port
from tests.support.service import Client

on = pytest.mark.on


@on("postgres")
async def test_nginx_passes_streams_at_once_and_goes_round_a_dead_replica(start, model):
    first, second = await start(), await start()
    with Nginx(first.base_url.port, second.base_url.port) as nginx:
        async with Client(nginx.url) as api:
            session, gate = await api.session(), asyncio.Event()
            model.say(Answer("Word by word.", gate=gate, hold_after=1), Answer("Left early.", hold_after=1))
            async with open_stream(api, session, "One") as rest:
                gate.set()
                assert "event: done" in [line async for line in rest]
            async with open_stream(api, session, "Two"):
                pass
            await api.append(session, "More than nginx takes by default. " * 40_000)
            assert (await contents(api, session))[:4] == ["One", "Word by word.", "Two", "Left"]
    with Nginx(free_port(), second.base_url.port) as nginx:
        async with Client(nginx.url) as api:
            session = await api.session()
            assert [(await api.turn(session, "Hello"))["message"]["seq"] for _ in range(3)] == [2, 4, 6]


@on("postgres")
async def test_pgbouncer_in_transaction_mode_needs_no_setting(start, postgres, store):
    name = store["database_url"].rpartition("/")[2]
    postgres.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public", name)
    with PgBouncer(postgres, pool_size=3) as bouncer:
        replicas = [await start(database_url=bouncer.url(name)) for _ in range(2)]
        api = replicas[0]
        sessions = await asyncio.gather(*(session_owing_a_summary(api) for _ in range(4)))
        await asyncio.gather(*(each.turn(session, "Parcel 3?") for each in replicas * 3 for session in sessions))
        for session in sessions:
            assert len(await api.messages(session)) == 52
            assert (await api.settled(session))["version"]
        fork = await api.ok("POST", f"/v1/sessions/{sessions[0]}/fork", {"through_seq": 10})
        await api.ok("DELETE", f"/v1/sessions/{sessions[0]}")
        assert len(await api.messages(fork["id"])) == 10


async def test_a_backup_taken_while_serving_restores_everything(start, store, request, tmp_path):
    api = await start()
    async with await api.for_tenant("shop") as shop:
        session = await session_owing_a_summary(shop)
        answer = (await shop.try_turn(session, "包裹 7 在哪里？\0", {"idempotency-key": "k"})).json()
        summary, messages = await api.settled(session), await shop.messages(session)
        prompt = await shop.context(session, "What about parcel 3?")

        if "database_url" in store:
            postgres = request.getfixturevalue("postgres")
            postgres.run("pg_dump", "--format=custom", "--file=longtalk.dump", store["database_url"])
            postgres.execute("CREATE DATABASE restored")
            postgres.run("pg_restore", "--no-owner", f"--dbname={postgres.url('restored')}", "longtalk.dump")
            place = {"database_url": postgres.url("restored")}
        else:
            place = {"data_dir": tmp_path}
            with closing(sqlite3.connect(store["data_dir"] / "longtalk.db")) as live:
                live.execute("VACUUM INTO ?", [str(tmp_path / "longtalk.db")])

        # Redis is kept, and now holds a summary that the backup does not.
        await api.ok("PUT", f"/admin/sessions/{session}/summary", {"text": "Written after the backup."})

    restored = await start(**place)
    async with Client(restored.url, shop.key) as shop:
        assert (await restored.summary(session), await shop.messages(session)) == (summary, messages)
        assert await shop.context(session, "What about parcel 3?") == prompt
        assert (await shop.try_turn(session, "包裹 7 在哪里？\0", {"idempotency-key": "k"})).json() == answer
        assert (await shop.turn(session, "And now?"))["message"]["seq"] == len(messages) + 2
