"""Postgres that is away, slow, silent or cut off in mid-commit, and writers that get in each other's way."""

import asyncio
import random
from contextlib import aclosing, suppress

import pytest
from sqlalchemy import func, select

from service.conversation.errors import Misconfigured, Unavailable
from service.conversation.settings import Settings
from service.storage import postgres as connections
from service.storage.database import Database
from service.storage.migrate import migrate
from service.storage.sessions import lock_family
from tests.faults.scenes import contents, session_owing_a_summary
from tests.support.model import Answer
from tests.support.servers import free_port
from tests.support.service import eventually

pytestmark = pytest.mark.on("postgres")


class Cable:
    """Carries connections to Postgres. Once armed, it is cut at the next statement that holds `word`."""

    def __init__(self, port):
        self._port = port
        self.word = None
        self.delivers = False
        """Whether that statement still reaches the server."""
        self.stays_cut = self.is_cut = False

    async def carry(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        cutting = False

        async def answers():
            while (data := await from_server.read(65536)) and not cutting:
                to_client.write(data)
            to_client.close()

        answering = asyncio.create_task(answers())
        with suppress(ConnectionError):
            while (data := await from_client.read(65536)) and not self.is_cut:
                if self.word and self.word in data:
                    cutting, self.word, self.is_cut = True, None, self.stays_cut
                    if not self.delivers:
                        break
                to_server.write(data)
        to_server.close()
        await answering


@pytest.fixture
async def cable(postgres, store):
    cable = Cable(postgres.port)
    server = await asyncio.start_server(cable.carry, "127.0.0.1", 0)
    cable.url = store["database_url"].replace(f":{postgres.port}/", f":{server.sockets[0].getsockname()[1]}/")
    yield cable
    server.close()


async def test_a_commit_that_is_cut_off_is_stored_once_and_truthfully_answered(cable, start, model):
    api = await start(database_url=cable.url, worker=False)
    session = await api.session()
    for cable.delivers, word in ((False, "unsent"), (True, "unanswered")):
        cable.word = word.encode()
        assert (await api.turn(session, word))["message"]["content"] == "Okay."
        assert cable.word is None

    cable.word, cable.stays_cut = b"unknown", True
    doubt = await api.try_turn(session, "unknown", {"idempotency-key": "k"})
    assert (doubt.status_code, doubt.json()["error"]["code"]) == (503, "outcome_unknown")
    cable.is_cut = False
    assert (await api.try_turn(session, "unknown", {"idempotency-key": "k"})).is_success
    assert (await contents(api, session))[::2] == ["unsent", "unanswered", "unknown"]
    assert len(model.requests) == 3


async def test_connections_that_the_server_closed_fail_no_request(start, postgres, store):
    api = await start(worker=False)
    sessions = await asyncio.gather(*(api.session() for _ in range(8)))
    name = store["database_url"].rpartition("/")[2]
    ending = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    assert await asyncio.to_thread(postgres.execute, ending)
    await asyncio.gather(*(api.turn(session, "Hello") for session in sessions))


async def test_a_slow_statement_is_not_taken_for_a_silent_server(store, monkeypatch):
    monkeypatch.setattr(connections, "QUIET_SECONDS", 0.02)
    async with aclosing(Database(Settings(**store))) as database:
        assert len(await database.execute(select(func.pg_sleep(0.5)))) == 1


async def test_a_database_that_cannot_be_used_is_named_with_its_reason(store, postgres, tmp_path):
    postgres.execute("CREATE ROLE crowded LOGIN CONNECTION LIMIT 0; CREATE ROLE guest LOGIN")
    (tmp_path / "notes.db").write_text("These are not the pages of a database. " * 10)
    url = store["database_url"]
    reasons = {
        postgres.url("absent"): 'database "absent" does not exist',
        url.replace("postgres@", "stranger:secret@"): 'role "stranger" does not exist',
        url.replace("postgres@", "crowded:secret@"): "too many connections",
        url.replace("postgres@", "guest@"): "InsufficientPrivilege",
        url.replace(str(postgres.port), str(free_port())): "Connect",
        f"{url}?sslmode=maybe": "sslmode",
        f"sqlite:///{tmp_path}/absent/longtalk.db": "SQLITE_CANTOPEN",
        f"sqlite:///{tmp_path}/notes.db": "SQLITE_NOTADB",
    }
    for address, reason in reasons.items():
        async with aclosing(Database(Settings(database_url=address))) as database:
            with pytest.raises(Misconfigured, match=f"{reason}.*LONGTALK_DATABASE_URL") as refusal:
                await migrate(database)
        assert "secret" not in refusal.value.message


async def test_a_transaction_left_open_does_not_keep_its_session(start):
    api, paused = await start(worker=False), await start(worker=False)
    session = await api.session()
    with pytest.raises(Unavailable):
        async with paused.services.database.transaction() as connection:
            await lock_family(connection, session)
            await api.turn(session, "Hello")
    assert await contents(paused, session) == ["Hello", "Okay."]


async def test_a_busy_replica_lets_another_have_its_turn(start, model):
    busy, other = await start(worker=False), await start(worker=False)
    session = await busy.session()
    model.respond = lambda body: asyncio.sleep(0.05, "Okay.")
    line = asyncio.gather(*(busy.turn(session, "In line") for _ in range(30)))
    await eventually(lambda: len(model.requests) > 1)
    waited = await other.turn(session, "From elsewhere")
    await line
    assert waited["message"]["seq"] < 40
    assert len(await other.messages(session)) == 62


async def test_a_waiter_that_gave_up_does_not_keep_the_session(start, model):
    holder, impatient = await start(worker=False), await start(worker=False, turn_wait_seconds=0.6)
    session, gate = await holder.session(), asyncio.Event()
    model.say(Answer("Slow.", gate=gate))
    slow = asyncio.create_task(holder.turn(session, "First"))
    await eventually(lambda: model.requests)
    assert (await impatient.try_turn(session, "Too late")).json()["error"]["code"] == "conversation_locked"
    gate.set()
    await slow
    assert (await holder.turn(session, "Second"))["message"]["seq"] == 4


async def test_turns_erases_forks_and_jobs_do_not_deadlock(start, postgres):
    replicas, chance = [await start(), await start()], random.Random(1)
    family = [await session_owing_a_summary(replicas[0])]
    logged_before = len((postgres.folder / "log").read_text())

    async def meddle(api):
        for _ in range(10):
            session, deed = chance.choice(family), chance.choice(("turn", "turn", "erase", "fork", "change"))
            path = f"/v1/sessions/{session}"
            if deed == "turn":
                response = await api.try_turn(session, "Where has parcel 7 come to? " * 5)
            elif deed == "erase":
                response = await api.delete(f"{path}/messages/{chance.choice(await api.messages(session))['id']}")
            elif deed == "fork":
                response = await api.post(f"{path}/fork", json={"through_seq": 30})
                family.append(response.json()["id"])
            else:
                response = await api.patch(path, json={"system": f"Be brief, {chance.random()}."})
            assert response.is_success or response.status_code == {"turn": 409, "erase": 404}.get(deed), response.text

    await asyncio.gather(*map(meddle, replicas * 3))
    for session in family:
        await replicas[0].settled(session)
    assert "deadlock" not in (postgres.folder / "log").read_text()[logged_before:]
