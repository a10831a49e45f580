"""Detached turns: they outlive their connection, and any replica resumes or cancels them."""

import asyncio
import time

import pytest
from sqlalchemy import update

from service.storage.schema import sessions
from tests.faults.scenes import contents, open_stream
from tests.streams.steps import SO_FAR, WORDS, begun, detach, held_reply, rest, resume, text, whole
from tests.support.model import Answer, Failure
from tests.support.servers import Redis
from tests.support.service import eventually

embedded, postgres = pytest.mark.on("embedded"), pytest.mark.on("postgres")


async def cancel(api, session):
    return (await api.ok("POST", f"/v1/sessions/{session}/cancel"))["cancelled"]


async def test_a_turn_outlives_its_connection_and_resumes_from_any_event(replicas, model):
    api, other = replicas
    session, gate = await api.session(), held_reply(model)
    had = await begun(api, session)
    async with resume(other, session, had[0]) as later, resume(other, session) as anew:
        assert (await anext(later), await anext(anew)) == (had[1], had[0])
        gate.set()
        events = had + await rest(later)
        assert had[:1] + await rest(anew) == events
    assert (text(events), events[-1].name, events[-1].data["message"]["content"]) == (WORDS, "done", WORDS)
    assert (await contents(api, session), model.disconnects) == (["Count.", WORDS], 0)

    assert await whole(resume(other, session)) == events
    assert await whole(resume(other, session, events[3])) == events[4:]
    assert await whole(detach(other, session, headers={"last-event-id": events[3].id})) == events[4:]
    path = f"/v1/sessions/{session}/stream"
    assert (await other.get(path, headers={"last-event-id": events[-1].id})).status_code == 204
    assert (await other.get(path, headers={"last-event-id": "7"})).status_code == 400
    await api.turn(session, "A plain turn has no stream to resume.")
    assert (await other.get(path)).json()["error"]["code"] == "stream_not_found"


async def test_a_retry_with_the_same_key_joins_the_turn(replicas, model):
    api, other = replicas
    session, gate, key = await api.session(), held_reply(model), {"idempotency-key": "k"}
    had = await begun(api, session, headers=key)
    async with detach(other, session, headers=key) as joined:
        assert [await anext(joined), await anext(joined)] == had
        gate.set()
        assert text(had + await rest(joined)) == WORDS
    assert text(await whole(detach(other, session, headers=key))) == WORDS
    assert (await other.try_turn(session, "Count.", key)).json()["message"]["content"] == WORDS
    assert (len(model.requests), len(await api.messages(session))) == (1, 2)


async def test_any_replica_cancels_any_turn(replicas, model):
    api, other = replicas
    session = await api.session()
    assert not await cancel(other, session)

    held_reply(model)
    had = await begun(api, session)
    assert await cancel(other, session)
    reply = (await api.messages(session))[-1]
    assert (reply["content"], reply["status"]) == (SO_FAR, "incomplete")
    [done] = await whole(resume(other, session, had[1]))
    assert (done.data["finish_reason"], done.data["message"]["id"]) == ("cancelled", reply["id"])

    held_reply(model)
    async with open_stream(api, session, "Not detached.") as lines:
        assert await cancel(other, session)
        assert "event: done" in await rest(lines)

    model.say(Answer(WORDS, gate=asyncio.Event()))
    plain = asyncio.create_task(api.try_turn(session, "Not streamed."))
    await eventually(lambda: len(model.requests) == 3)
    assert await cancel(other, session)
    assert (await plain).json()["error"]["code"] == "turn_cancelled"
    assert len(await api.messages(session)) == 4
    await eventually(lambda: model.disconnects == 3)


async def test_a_failure_reaches_a_client_that_comes_back(replicas, model):
    api, other = replicas
    session = await api.session()
    await whole(detach(api, session, "An earlier turn, whose reply must not be taken for the failed one's."))
    model.say(Failure(400), Answer(WORDS, cut_after=2))
    assert (await api.try_turn(session, "Count.", stream=True, detach=True)).status_code == 400
    events = await whole(detach(api, session))
    assert (text(events), events[-1].data["error"]["code"]) == (SO_FAR, "upstream_error")
    await eventually(lambda: not api.running._streams)
    assert await whole(resume(other, session)) == events


@embedded
async def test_events_expire_and_the_stored_reply_stands_for_them(start, model):
    api = await start(worker=False, stream_keep_seconds=0)
    session = await api.session()
    model.say(WORDS)
    events = await whole(detach(api, session))
    await eventually(lambda: not api.running._streams and not api.running._finished)
    delta, done = await whole(resume(api, session, events[1]))
    assert (SO_FAR + delta.data["content"], done) == (WORDS, events[-1])


@embedded
async def test_a_reader_behind_a_full_buffer_gets_the_stored_reply(api, model, monkeypatch):
    monkeypatch.setattr("service.streams.buffer.MAX_BYTES", 100)
    session, gate, long = await api.session(), asyncio.Event(), "word " * 49 + "end"
    model.say(Answer(long, gate=gate, hold_after=40, delay=0.001))
    async with detach(api, session) as events:
        for _ in range(40):
            await anext(events)
    async with resume(api, session) as events:
        gate.set()
        assert text(await rest(events)) == long


async def test_erased_text_is_never_resumed(replicas, model):
    api, other = replicas
    session = await api.session()
    model.say("Your code is zanzibar.")
    events = await whole(detach(api, session))
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{events[-1].data['message']['id']}")
    for headers in ({}, {"last-event-id": events[0].id}):
        response = await other.get(f"/v1/sessions/{session}/stream", headers=headers)
        assert (response.status_code in (404, 409), "zanzibar" in response.text) == (True, False)


async def test_an_event_id_opens_nothing_in_another_session(replicas, model):
    api, other = replicas
    session, gate = await api.session(), held_reply(model)
    had = await begun(api, session)
    async with await other.for_tenant("rival") as rival:
        for target, status in ((session, 404), (await rival.session(), 409)):
            response = await rival.get(f"/v1/sessions/{target}/stream", headers={"last-event-id": had[0].id})
            assert response.status_code == status
        assert (await rival.post(f"/v1/sessions/{session}/cancel")).status_code == 404
    gate.set()
    assert text(await whole(resume(other, session))) == WORDS


@postgres
async def test_without_redis_another_replica_gives_the_stored_reply(start, model):
    with Redis() as redis:
        api, other = [await start(worker=False, redis_url=redis.url) for _ in range(2)]
        session, gate = await api.session(), held_reply(model)
        had = await begun(api, session)
        redis.stop()
        assert (await other.post(f"/v1/sessions/{session}/cancel")).json()["error"]["code"] == "replica_unreachable"
        async with resume(other, session, had[1]) as later, resume(other, session) as anew:
            gate.set()
            assert (text(had + await rest(later)), text(await rest(anew))) == (WORDS, WORDS)


@postgres
async def test_a_turn_whose_replica_died_ends_in_an_error(api):
    session = await api.session()
    await whole(detach(api, session))
    dead = {"lease_token": "0" * 16, "lease_until": time.time() + 0.2}
    await api.services.database.execute(update(sessions).values(dead))
    async with api.stream("GET", f"/v1/sessions/{session}/stream", headers={"last-event-id": f"{0:024}.4.2.7"}) as late:
        assert b"turn_lost" in await late.aread()
    assert (await api.get(f"/v1/sessions/{session}/stream")).json()["error"]["code"] == "turn_lost"


@postgres
async def test_a_turn_that_was_called_lost_is_never_stored(start, model):
    api, cut_off = await start(worker=False, lease_seconds=60), await start(worker=False, redis_prefix="elsewhere")
    session, gate = await api.session(), held_reply(model)
    async with detach(api, session) as events:
        first = await anext(events)
        await api.services.database.execute(update(sessions).values(lease_until=1))
        async with resume(api, session, first) as own:
            assert (await anext(own)).name == "delta"
        lost = await cut_off.get(f"/v1/sessions/{session}/stream", headers={"last-event-id": first.id})
        assert lost.json()["error"]["code"] == "turn_lost"
        gate.set()
        assert (await rest(events))[-1].name == "error"
    assert await api.messages(session) == []


@embedded
@pytest.mark.parametrize("detached", [False, True])
async def test_a_silent_model_gets_keep_alive_comments(api, model, monkeypatch, detached):
    monkeypatch.setattr("service.api.event_stream.KEEP_ALIVE_SECONDS", 0.02)
    model.say(Answer(WORDS, gate=(gate := asyncio.Event()), hold_after=0))
    body = {"content": "Think first.", "stream": True, "detach": detached}
    async with api.stream("POST", f"/v1/sessions/{await api.session()}/turns", json=body) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == ": keep-alive"
        gate.set()
        assert "event: done" in await rest(lines)
