import asyncio
import json
import time

import pytest
from sqlalchemy import func, select, update

from service.storage.schema import messages, sessions
from service.storage.staging import sweep_imports
from tests.cli.commands import Longtalk
from tests.support.service import eventually
from tests.transcripts.files import SAMPLES

WORDS = "Order 48213 goes to Shanghai on Friday, by the early train. " * 4


def records(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def conversation(length, **head):
    said = ({"message": {"role": ("user", "assistant")[place % 2], "content": WORDS}} for place in range(length))
    return records({"session": head}, *said)


async def rows(api, table):
    return (await api.services.database.execute(select(func.count()).select_from(table)))[0][0]


async def is_empty(api):
    return await rows(api, sessions) == await rows(api, messages) == 0


@pytest.mark.on("embedded")
async def test_a_folder_is_imported_as_it_was_downloaded(api, tmp_path):
    (folder := tmp_path / "export").mkdir()
    (folder / "user.json").write_text('{"email": "ann@example.com"}')
    (folder / "conversations-000.json").write_bytes((SAMPLES / "conversations.json").read_bytes())
    (folder / "conversations-001.json").write_text('[{"title": "Broken", "create_time": 1756000500}]')
    ran = await Longtalk.through(api)("import", folder, SAMPLES / "librechat.json")
    assert "Imported 8 messages into 2 sessions" in ran.err
    assert "conversations-001.json: line 1: 'Broken': it has no messages" in ran.err


async def test_an_import_is_counted_pinned_and_summarised_as_if_appended(api, tmp_path):
    said = ["From now on, reply in French.", *[WORDS] * 699]
    head = {"context": {"max_history_tokens": 2000}}
    appended = await api.session(**head)
    stored = await api.append(appended, *said)
    file = tmp_path / "chat.json"
    file.write_text(json.dumps(head | {"messages": [{"role": m["role"], "content": m["content"]} for m in stored]}))

    ran = await Longtalk.through(api)("import", file)
    [imported] = ran.lines
    assert "Imported 700 messages into 1 session" in ran.err
    assert (await api.settled(imported))["through_seq"] == (await api.settled(appended))["through_seq"] > 0
    one, other = [await api.services.sessions.get(None, each) for each in (imported, appended)]
    assert (one.history_tokens, one.last_seq, one.pins) == (other.history_tokens, 700, other.pins)
    assert one.pins
    assert (await api.turn(imported, "Hello"))["message"]["seq"] == 702


@pytest.mark.on("embedded")
async def test_a_large_import_buys_no_summaries_unasked(start):
    api = await start(worker=False)
    large = conversation(2000) * 2

    async def owed(done):
        jobs = (await api.ok("GET", "/admin/jobs", params={"limit": 100}))["data"]
        return sorted(job["kind"] for job in jobs if job["session_id"] == done["sessions"][0])

    done = await api.ok("POST", "/v1/import", content=large)
    assert (done["summaries_queued"], done["summaries_put_off"], await owed(done)) == (0, 2, ["index"])
    await api.turn(done["sessions"][0], "Hello")
    assert await owed(done) == ["index", "summary"]
    done = await api.ok("POST", "/v1/import", content=large, params={"summarise": True})
    assert (done["summaries_queued"], await owed(done)) == (2, ["index", "summary"])


async def test_a_fault_after_many_batches_leaves_no_row(start):
    api = await start(worker=False, max_body_bytes=2000)
    user = {"role": "user", "content": "hi"}
    faults = [
        (records({"message": {"role": "user"}}), "line 1003: a user message needs `content`"),
        (b"{oops\n", "line 1003: not valid JSON"),
        (records({"session": {"summary": {"text": "x", "through_seq": 9}}, "line": 7}), "line 7: the summary"),
        (records({"session": {"last_seq": 1}}, {"message": user | {"seq": 2}}), "line 1004: `seq`"),
        (records(*[{"message": user | {"pinned": True}}] * 201), "200 pinned"),
        (records({"message": user | {"x": json.loads("[" * 80 + "]" * 80)}}), "nests deeper"),
        (records({"message": user | {"content": "x" * 3000}}), "LONGTALK_MAX_BODY_BYTES"),
    ]
    for fault, complaint in faults:
        response = await api.post("/v1/import", content=conversation(500) * 2 + fault)
        assert response.status_code in (400, 413)
        assert complaint in response.json()["error"]["message"]
        assert await is_empty(api)


async def test_a_half_done_import_is_unseen_holds_up_no_turn_and_goes_with_its_client(start):
    api = await start(worker=False)

    async def stalling():
        yield conversation(600) * 2
        await asyncio.Event().wait()

    async def is_staged():
        return await rows(api, sessions) == 2

    upload = asyncio.create_task(api.post("/v1/import", content=stalling()))
    await eventually(is_staged)
    await sweep_imports(api.services.database)
    assert await is_staged()
    assert (await api.ok("GET", "/admin/sessions"))["data"] == []
    session = await api.session()
    await api.turn(session, "Hello")
    await api.ok("DELETE", f"/v1/sessions/{session}")
    upload.cancel()
    await eventually(lambda: is_empty(api))


async def test_an_import_that_was_swept_cannot_finish(start):
    api = await start(worker=False)
    database = api.services.database

    async def paused():
        yield conversation(600) * 2
        await eventually(lambda: database.execute(select(sessions.c.id).offset(1)))
        await database.execute(update(sessions).values(lease_until=0))
        await sweep_imports(database)
        yield conversation(2)

    assert (await api.post("/v1/import", content=paused())).status_code == 409
    assert await is_empty(api)


@pytest.mark.on("embedded")
async def test_a_killed_command_leaves_nothing(start, store, model, tmp_path):
    api = await start(worker=False)
    file = tmp_path / "many.jsonl"
    file.write_bytes(records(*[{"messages": [{"role": "user", "content": WORDS}] * 100}] * 80))
    process = await Longtalk.beside(store, model).spawn("import", file)
    await eventually(lambda: rows(api, messages))
    process.kill()
    assert (await process.communicate())[0] == b""
    assert (await api.ok("GET", "/admin/sessions"))["data"] == []

    await api.services.database.execute(update(sessions).values(lease_until=time.time() - 1))
    await sweep_imports(api.services.database)
    assert await is_empty(api)
