import asyncio

import pytest
from sqlalchemy import update

from service.storage.schema import sessions
from tests.support.model import Answer, Failure, tool_call
from tests.support.service import eventually

TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object", "properties": {}}}}]


def contents(messages):
    return [message["content"] for message in messages]


async def test_each_turn_sees_the_one_before(api, model):
    session = await api.session(system="Be brief.")
    model.say("Hello, Ada.", "Ada.")
    await api.turn(session, "I am Ada.")
    answer = await api.turn(session, "Who am I?", temperature=0.1)
    assert contents(model.requests[1]["messages"]) == ["Be brief.", "I am Ada.", "Hello, Ada.", "Who am I?"]
    assert model.requests[1]["temperature"] == 0.1
    assert (answer["message"]["content"], answer["message"]["seq"], answer["finish_reason"]) == ("Ada.", 4, "stop")
    assert answer["context"]["prompt_tokens"] == answer["usage"]["prompt_tokens"]


async def test_a_stream_ends_with_the_stored_answer(api, model):
    session = await api.session()
    model.say("你好 there, friend.")
    *deltas, (name, done) = await api.stream_turn(session, "hi")
    assert {name for name, _ in deltas} == {"delta"}
    assert (name, "".join(delta["content"] for _, delta in deltas)) == ("done", "你好 there, friend.")
    assert (await api.messages(session))[1].items() >= done["message"].items()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_loop_passes_through(api, model, stream):
    session, call = await api.session(), tool_call("track", {"order": 48213})
    model.say(Answer(tool_calls=[call]), "It ships today.")
    assert (await api.try_turn(session, "Where is it?", tools=TOOLS, stream=stream)).is_success
    result = {"role": "tool", "tool_call_id": call["id"], "content": "shipping"}
    await api.turn(session, messages=[result], tools=TOOLS)
    assert model.requests[1]["messages"][1]["tool_calls"] == [call]
    assert (model.requests[1]["messages"][2], model.requests[1]["tools"]) == (result, TOOLS)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_turn_leaves_nothing(api, model, stream):
    session = await api.session()
    for reply, status in [(Failure(500), 502), (Failure(429), 429), (Failure(401), 502), (b"<html>", 502)]:
        model.say(reply)
        assert (await api.try_turn(session, "hi", stream=stream)).status_code == status
    assert await api.messages(session) == []
    assert (await api.turn(session, "hi"))["message"]["seq"] == 2


async def test_a_cut_upstream_ends_the_stream_with_an_error(api, model):
    session = await api.session()
    model.say(Answer("one two three four", cut_after=2, delay=0.02))
    name, body = (await api.stream_turn(session, "hi"))[-1]
    assert (name, body["error"]["type"], await api.messages(session)) == ("error", "upstream_error", [])


async def test_a_dropped_stream_ends_the_call_and_keeps_its_text(api, model):
    session = await api.session()
    model.say(Answer("one two three four", hold_after=2))
    async with api.stream("POST", f"/v1/sessions/{session}/turns", json={"content": "hi", "stream": True}) as response:
        async for line in response.aiter_lines():
            if "two" in line:
                break
    stored = await eventually(lambda: api.messages(session))
    assert [(each["content"], each["status"]) for each in stored] == [("hi", "complete"), ("one two", "incomplete")]
    await eventually(lambda: model.disconnects == 1)


async def test_a_client_that_leaves_a_plain_turn_leaves_nothing(api, model):
    session = await api.session()
    model.say(Answer("never", gate=asyncio.Event()))
    asking = asyncio.create_task(api.turn(session, "first"))
    await eventually(lambda: model.requests)
    asking.cancel()
    await api.turn(session, "second")
    assert contents(await api.messages(session)) == ["second", "Okay."]


@pytest.mark.on("postgres")
async def test_turns_from_two_replicas_run_one_after_another(start, model):
    replicas = [await start(), await start()]
    session = await replicas[0].session()
    model.respond = lambda body: f"re {body['messages'][-1]['content']}"
    await asyncio.gather(*(replicas[place % 2].turn(session, f"q{place}") for place in range(12)))
    stored = contents(await replicas[0].messages(session))
    assert [f"re {question}" for question in stored[::2]] == stored[1::2]
    assert [contents(body["messages"]) for body in model.requests] == [stored[:end] for end in range(1, 24, 2)]


async def test_a_long_turn_keeps_its_lease_and_a_waiter_gives_up(start, model):
    one, other = await start(lease_seconds=0.4), await start(turn_wait_seconds=1)
    session, gate = await one.session(), asyncio.Event()
    model.say(Answer("slow", gate=gate))
    slow = asyncio.create_task(one.turn(session, "first"))
    await eventually(lambda: model.requests)
    refused = await other.try_turn(session, "second")
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "conversation_locked")
    gate.set()
    assert (await slow)["message"]["seq"] == 2


async def test_a_writer_whose_lease_was_taken_over_cannot_commit(start, model):
    paused, other = await start(), await start()
    session, gate = await paused.session(), asyncio.Event()
    model.say(Answer("late", gate=gate), "in time")
    late = asyncio.create_task(paused.try_turn(session, "first"))
    await eventually(lambda: model.requests)
    await other.services.database.execute(update(sessions).values(lease_until=0))
    await other.turn(session, "second")
    gate.set()
    assert (await late).status_code == 409
    assert contents(await paused.messages(session)) == ["second", "in time"]


@pytest.mark.parametrize("change", [{"system": "New rules."}, {"metadata": {"seen": 1}}])
async def test_a_change_of_settings_and_the_turn_under_way_are_both_stored(api, model, change):
    session, gate = await api.session(), asyncio.Event()
    model.say(Answer("x", gate=gate))
    turn = asyncio.create_task(api.try_turn(session, "hi"))
    await eventually(lambda: model.requests)
    await api.ok("PATCH", f"/v1/sessions/{session}", change)
    gate.set()
    assert (await turn).status_code == 200
    assert (await api.ok("GET", f"/v1/sessions/{session}")).items() >= (change | {"last_seq": 2}).items()


async def test_an_idempotency_key_replays_the_first_answer(api, model):
    session, key = await api.session(), {"idempotency-key": "abc"}
    model.say(Failure(500), "Once.")
    assert (await api.try_turn(session, "hi", key)).status_code == 502
    first, duplicate = await asyncio.gather(api.try_turn(session, "hi", key), api.try_turn(session, "hi", key))
    assert first.json() == duplicate.json()
    assert await api.stream_turn(session, "hi", key) == [("delta", {"content": "Once."}), ("done", first.json())]
    assert (await api.try_turn(session, "changed", key)).json()["error"]["code"] == "idempotency_key_reused"
    assert (len(model.requests), len(await api.messages(session))) == (2, 2)


async def test_an_idempotency_key_expires(start):
    api = await start(idempotency_hours=1e-9)
    session = await api.session()
    answers = [await api.try_turn(session, "hi", {"idempotency-key": "abc"}) for _ in range(2)]
    assert [answer.json()["message"]["seq"] for answer in answers] == [2, 4]


async def test_expected_seq_stops_a_retry_from_doubling(api):
    session = await api.session()
    assert [(await api.try_turn(session, "hi", expected_seq=0)).status_code for _ in range(2)] == [200, 409]


async def test_background_serves_one_turn_and_is_not_stored(api, model):
    session = await api.session()
    await api.turn(session, "Status?", background="Order 7 has shipped.")
    await api.turn(session, "Thanks")
    assert "Order 7 has shipped." in model.requests[0]["messages"][-2]["content"]
    assert "shipped" not in str(model.requests[1]) + str(await api.messages(session))


async def test_a_message_that_cannot_fit_is_refused_with_the_numbers(api):
    session = await api.session(context={"max_prompt_tokens": 100})
    refused = await api.try_turn(session, "word " * 500)
    assert (refused.status_code, "100" in refused.json()["error"]["message"]) == (400, True)
    assert (await api.turn(session, "short"))["message"]["seq"] == 2


async def test_a_preview_is_the_prompt_that_the_turn_sends(api, model):
    session = await api.session(system="Be brief.", context={"strategy": "window", "max_prompt_tokens": 300})
    await api.append(session, *(f"message number {place}" for place in range(400)))
    preview = await api.context(session, "next")
    answer = await api.turn(session, "next")
    assert (preview["messages"], preview["context"]) == (model.requests[0]["messages"], answer["context"])
    assert 270 < preview["prompt_tokens"] == answer["usage"]["prompt_tokens"] <= 300
    assert (await api.context(session, "next", format="anthropic"))["system"] == "Be brief."


async def test_a_warm_and_a_cold_replica_build_the_same_prompt(start):
    warm, behind, cold = [await start(worker=False) for _ in range(3)]
    session = await warm.session(context={"strategy": "window", "max_history_tokens": 2500})
    await warm.append(session, *(f"line {place} " * 10 for place in range(200)))
    await behind.context(session, "x")
    for place in range(5):
        await warm.turn(session, f"turn {place}")
    assert await warm.context(session, "x") == await behind.context(session, "x") == await cold.context(session, "x")


async def test_pins_and_standing_wishes_outlast_the_window(api):
    session = await api.session(context={"strategy": "window", "max_prompt_tokens": 400, "pin_keywords": ["allergy"]})
    early = await api.append(session, "请用表格回答", "好", "I have a nut allergy", "Noted", "My code is 77", "OK")
    await api.append(session, *(f"filler {place}" for place in range(800)))
    path = f"/v1/sessions/{session}/messages/{early[4]['id']}"
    assert (await api.ok("PATCH", path, {"pinned": True}))["pinned"]
    prompt = str((await api.context(session, "next"))["messages"])
    assert all(words in prompt for words in ("请用表格回答", "nut allergy", "My code is 77"))
    await api.ok("PATCH", path, {"pinned": False})
    assert "My code is 77" not in str(await api.context(session, "next"))


@pytest.mark.on("embedded")
@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_is_learnt_from_and_retried(start, model, stream):
    api = await start(context_window=8192)
    model.window = 600
    session = await api.session(context={"strategy": "window"})
    await api.append(session, *(f"message number {place}" for place in range(400)))
    for _ in range(2):
        assert (await api.try_turn(session, "next", stream=stream)).status_code == 200
    assert (len(model.refusals), len(await api.messages(session))) == (1, 404)
