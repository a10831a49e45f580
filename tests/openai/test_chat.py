import asyncio

import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.openai.talk import client_of, rows, said, sessions, user
from tests.support.model import MODEL, Answer, Failure, tool_call

pytestmark = pytest.mark.on("postgres")

TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object", "properties": {}}}}]


class Order(BaseModel):
    number: int


async def test_a_bare_request_gets_the_servers_model_and_a_report(api, model):
    response = await api.post("/v1/chat/completions", json={"messages": [user("Hi")], "top_k": 3, "max_tokens": 50})
    body = response.json()
    assert (body["model"], body["choices"][0]["message"]["content"]) == (MODEL, "Okay.")
    assert model.requests[0]["top_k"] == 3
    assert response.headers["x-session-id"] == body["longtalk"]["session_id"]
    assert int(response.headers["x-longtalk-prompt-tokens"]) == body["usage"]["prompt_tokens"]
    assert [each["content"] for each in await api.messages(response.headers["x-session-id"])] == ["Hi", "Okay."]


async def test_streams_carry_text_calls_usage_and_the_report(client, model):
    model.say("你好, 100% sure.", Answer(tool_calls=[tool_call("track", {"order": 48213}), tool_call("track", id="b")]))
    stream = await client.chat.completions.create(
        model=MODEL, messages=[user("Hi")], stream=True, stream_options={"include_usage": True}, logprobs=True
    )
    *chunks, last, usage = [chunk async for chunk in stream]
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "你好, 100% sure."
    assert chunks[1].choices[0].logprobs.content[0].token == "你"
    assert last.choices[0].finish_reason == "stop"
    assert last.longtalk["session_id"] == stream.response.headers["x-session-id"]
    assert usage.usage.prompt_tokens == int(stream.response.headers["x-longtalk-prompt-tokens"])

    async with client.chat.completions.stream(model=MODEL, messages=[user("Track it")], tools=TOOLS) as events:
        message = (await events.get_final_completion()).choices[0].message
    assert message.role == "assistant"
    assert [call.function.arguments for call in message.tool_calls] == ['{"order":48213}', "{}"]


async def test_the_sync_client_parses_and_lists_models(api, model):
    model.say('{"number": 48213}')

    def ask():
        with openai.OpenAI(base_url=f"{api.url}/v1", api_key=api.key, _strict_response_validation=True) as client:
            assert [each.id for each in client.models.list()] == [client.models.retrieve(MODEL).id]
            with pytest.raises(openai.NotFoundError):
                client.models.retrieve("some/other")
            return client.chat.completions.parse(model=MODEL, messages=[user("Which?")], response_format=Order)

    assert (await asyncio.to_thread(ask)).choices[0].message.parsed == Order(number=48213)
    assert model.requests[0]["response_format"]["json_schema"]["name"] == "Order"


async def test_a_named_session_takes_only_the_new_messages(api, client, model):
    session = await api.session(system="Be brief.")
    named = {"model": MODEL, "extra_headers": {"X-Session-Id": session}}
    await client.chat.completions.create(messages=[user("One")], **named)
    await client.chat.completions.create(messages=[{"role": "system", "content": "Be long."}, user("Two")], **named)
    await client.chat.completions.create(messages=[user("Three")], user="ann", **named)
    assert said(model.requests[1]) == ["Be long.", "One", "Okay.", "Two"]
    assert said(model.requests[2]) == ["Be brief.", "One", "Okay.", "Two", "Okay.", "Three"]
    with pytest.raises(openai.ConflictError) as refused:
        await client.chat.completions.create(
            messages=[user("4")], extra_body={"longtalk": {"expected_seq": 2}}, **named
        )
    assert refused.value.response.headers["x-should-retry"] == "false"
    assert (await api.ok("DELETE", "/v1/users/ann"))["sessions"] == 1
    with pytest.raises(openai.NotFoundError):
        await client.chat.completions.create(messages=[user("Four")], **named)


async def test_failures_have_openais_shape_and_leave_nothing(api, client, model):
    model.say(Failure(401, "Incorrect API key"), Answer("one two three", cut_after=2))
    with pytest.raises(openai.InternalServerError) as failed:
        await client.chat.completions.create(model=MODEL, messages=[user("Hi")])
    assert failed.value.status_code in (502, 503)
    with pytest.raises(openai.APIError):
        async for _ in await client.chat.completions.create(model=MODEL, messages=[user("Hi")], stream=True):
            pass
    for body, param in [
        ({"messages": [user("Hi"), {"role": "user"}]}, "messages.1"),
        ({"messages": [{"role": "system", "content": "x"}, 7]}, "messages.1"),
        ({"messages": [{"role": ["user"]}]}, "messages.0.role"),
        ({"messages": []}, "messages"),
        ({"messages": [user("Hi")], "n": 2}, "n"),
        ({"messages": [user("Hi")], "longtalk": {"contxt": {}}}, "longtalk.contxt"),
        ({"messages": [user("word " * 9000)]}, None),
    ]:
        response = await api.post("/v1/chat/completions", json=body)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    async with client_of(api) as stranger:
        with pytest.raises(openai.AuthenticationError):
            await stranger.with_options(api_key="wrong").models.list()
    assert await rows(api, "sessions") == 0


async def test_an_idempotency_key_makes_one_turn(api, model):
    body, key = {"messages": [user("Hi")]}, {"Idempotency-Key": "k"}
    first, second = await asyncio.gather(*(api.post("/v1/chat/completions", json=body, headers=key) for _ in range(2)))
    assert first.json()["id"] == second.json()["id"]
    assert "Okay." in (await api.post("/v1/chat/completions", json=body | {"stream": True}, headers=key)).text
    assert (len(model.requests), await rows(api, "messages")) == (1, 2)


@pytest.mark.parametrize("responses", [False, True])
async def test_langchain_keeps_one_session_through_a_tool_loop(api, model, responses):
    def track(order: int):
        """Where an order is."""

    chat = ChatOpenAI(model=MODEL, base_url=f"{api.url}/v1", api_key=api.key, use_responses_api=responses)
    chat = chat.bind_tools([track])
    model.say(Answer(tool_calls=[tool_call("track", '{"order":48213}')]), "In Wuhan.", "Welcome.")
    history = [HumanMessage("Where is 48213?")]
    history += [await chat.ainvoke(history), ToolMessage("Wuhan", tool_call_id="call_1")]
    first, *others = [chunk async for chunk in chat.astream(history)]
    history += [sum(others, first), HumanMessage("Thanks")]
    assert (await chat.ainvoke(history)).text == "Welcome."
    assert [each["last_seq"] for each in await sessions(api)] == [6]
