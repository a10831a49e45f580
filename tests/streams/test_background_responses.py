"""Responses with `background: true`, through OpenAI's own client."""

import asyncio

import openai
import pytest

from tests.openai.talk import client_of
from tests.streams.steps import SO_FAR, WORDS, held_reply, rest
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer, Failure
from tests.support.service import eventually

ASKED = {"model": MODEL, "input": "Count.", "background": True}


@pytest.fixture
async def clients(replicas):
    async with client_of(replicas[0]) as first, client_of(replicas[1]) as second:
        yield first.responses, second.responses


async def ended(responses, response_id):
    async def look():
        response = await responses.retrieve(response_id)
        return response.status != "in_progress" and response

    return await eventually(look)


async def test_it_is_polled_joined_continued_and_deleted(clients, model):
    here, there = clients
    gate, asked = held_reply(model), ASKED | {"metadata": {"a": "b"}, "extra_headers": {"idempotency-key": "k"}}
    started = await here.create(**asked)
    assert (started.status, started.background, started.metadata) == ("in_progress", True, {"a": "b"})
    assert await there.retrieve(started.id) == await there.create(**asked) == started
    gate.set()
    done = await ended(there, started.id)
    assert (done.status, done.output_text, done.background, len(model.requests)) == ("completed", WORDS, True, 1)
    assert (await there.cancel(started.id)).status == "completed"

    plain = await there.create(model=MODEL, input="Go on.", previous_response_id=done.id)
    assert WORDS in str(model.requests[-1])
    with pytest.raises(openai.BadRequestError, match="background"):
        await there.cancel(plain.id)
    with pytest.raises(openai.BadRequestError, match="must be stored"):
        await there.create(**ASKED, store=False)
    await there.delete(done.id)
    for stream in (False, True):
        with pytest.raises(openai.NotFoundError):
            await here.retrieve(done.id, stream=stream)


async def test_its_stream_resumes_after_any_event(clients, model):
    here, there = clients
    gate = held_reply(model)
    async with await here.create(**ASKED, stream=True) as stream:
        had = [await anext(stream) for _ in range(5)]
    resumed = await there.retrieve(had[0].response.id, stream=True, starting_after=had[-1].sequence_number)
    gate.set()
    events = had + await rest(resumed)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == WORDS
    async with there.stream(response_id=had[0].response.id) as again:
        assert (await again.get_final_response()).output_text == WORDS


@pytest.mark.on("embedded")
async def test_once_its_events_have_expired_the_stream_is_the_stored_response(start, model):
    api = await start(worker=False, stream_keep_seconds=0)
    async with client_of(api) as client:
        done = await ended(client.responses, (await client.responses.create(**ASKED)).id)
        await eventually(lambda: not api.running._streams and not api.running._finished)
        async with client.responses.stream(response_id=done.id) as stream:
            assert (await stream.get_final_response()).output_text == done.output_text


async def test_it_is_cancelled_with_or_without_text(clients, model):
    here, there = clients
    held_reply(model)
    stream = await here.create(**ASKED, stream=True)
    had = [await anext(stream) for _ in range(6)]
    cancelled = await there.cancel(had[0].response.id)
    assert (cancelled.status, cancelled.output_text) == ("cancelled", SO_FAR)
    assert (await rest(stream))[-1].response.status == "cancelled"

    model.say(Answer(WORDS, gate=asyncio.Event(), hold_after=0))
    silent = await here.create(**ASKED)
    await eventually(lambda: len(model.requests) == 2)
    assert [(await there.cancel(silent.id)).status for _ in range(2)] == ["cancelled"] * 2
    await there.delete(silent.id)


async def test_a_failure_is_kept_without_any_text(clients, replicas, model):
    here, there = clients
    model.say(Failure(400, "Not allowed: zanzibar"))
    failed = await ended(there, (await here.create(**ASKED | {"input": "zanzibar", "instructions": "zanzibar"})).id)
    assert (failed.status, "refused" in failed.error.message) == ("failed", True)
    assert (await rest(await there.retrieve(failed.id, stream=True)))[-1].type == "response.failed"
    assert "zanzibar" not in str(await everything_stored(replicas[0]))
    async with await replicas[0].for_tenant("rival") as rival:
        assert (await rival.get(f"/v1/responses/{failed.id}")).status_code == 404
