"""Starting, stopping and killing the real commands."""

import asyncio
from contextlib import aclosing

import httpx2
import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import text

from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.migrate import alembic_config, migrate
from tests.faults.scenes import LONG_TALK, contents, open_stream, session_owing_a_summary
from tests.support.model import Answer
from tests.support.service import Client, eventually

on = pytest.mark.on


@on("embedded")
async def test_kill_9_on_the_embedded_default_and_then_sigterm(launch, model):
    """The embedded queue dies with its process, so this is also an emptied Redis."""
    replica = await launch("serve", lease_seconds=1).ready()
    async with Client(replica.url) as api:
        model.say_summary(Answer("Never finished.", gate=asyncio.Event()))
        session = await session_owing_a_summary(api)
        await eventually(lambda: model.summary_requests)
        model.say("Kept.", Answer("Never finished.", hold_after=1))
        kept = await api.try_turn(session, "First", {"idempotency-key": "1"})
        async with open_stream(api, session, "Second", headers={"idempotency-key": "2"}):
            replica.kill()

        await replica.start().ready()
        assert await contents(api, session) == [*LONG_TALK, "First", "Kept."]
        assert (await api.try_turn(session, "First", {"idempotency-key": "1"})).json() == kept.json()
        assert (await api.stream_turn(session, "Second", {"idempotency-key": "2"}))[-1][0] == "done"
        assert (await api.settled(session))["text"].startswith("Summary")

        gate = asyncio.Event()
        model.say(Answer("All of this arrives.", gate=gate, hold_after=1))
        async with open_stream(api, session, "Third") as rest:
            replica.terminate()
            await eventually(lambda: refuses_connections(replica.url))
            gate.set()
            assert "event: done" in [line async for line in rest]
        assert await replica.ended() == 0
        assert "Traceback" not in replica.output


async def refuses_connections(url):
    async with Client(url) as api:
        try:
            await api.get("/healthz")
        except httpx2.TransportError as error:
            return isinstance(error, httpx2.ConnectError)


@on("postgres")
async def test_a_stopped_worker_hands_its_job_over_at_once(launch, start, model):
    api = await start(worker=False)
    model.say_summary(Answer("Never finished.", gate=asyncio.Event()))
    session = await session_owing_a_summary(api)
    worker = launch("worker", lease_seconds=600)
    await eventually(lambda: model.summary_requests, 90)
    worker.terminate()
    assert await worker.ended(30) == 0
    await start()
    assert (await api.settled(session))["version"] == 1


async def test_replicas_that_start_together_migrate_once(store, request):
    """A second upgrade would fail on the tables of the first. The fault run does the same with four real processes."""
    if "database_url" in store:
        name = store["database_url"].rpartition("/")[2]
        request.getfixturevalue("postgres").execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public", name)

    async def start_up():
        async with aclosing(Database(Settings(**store))) as database:
            await migrate(database)
            return await database.execute(text("SELECT version_num FROM alembic_version"))

    head = ScriptDirectory.from_config(alembic_config()).get_current_head()
    assert await asyncio.gather(*(start_up() for _ in range(5))) == [[(head,)]] * 5


@on("embedded")
async def test_several_processes_share_sqlite(launch, redis, tmp_path):
    replica = await launch("serve", "--workers", "2", redis_url=redis.url, redis_prefix=tmp_path.name).ready()
    async with Client(replica.url) as api:
        sessions = [await session_owing_a_summary(api) for _ in range(3)]
        await asyncio.gather(*(api.turn(sessions[number % 3], f"Turn {number}") for number in range(30)))
        for session in sessions:
            assert [message["seq"] for message in await api.messages(session)] == list(range(1, 61))
            assert (await api.settled(session))["version"]
    replica.terminate()
    assert await replica.ended() == 0
    assert "Traceback" not in replica.output


@on("embedded")
async def test_a_fault_found_while_the_application_starts_is_one_clear_line(launch):
    replica = launch("serve", redis_url="localhost:6379")
    assert await replica.ended() != 0
    assert "LONGTALK_REDIS_URL must be" in replica.output
    assert "Traceback" not in replica.output
