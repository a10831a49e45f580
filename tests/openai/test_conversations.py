import asyncio

import openai
import pytest
from agents import Agent, OpenAIConversationsSession, OpenAIResponsesModel, Runner, function_tool

from tests.openai.talk import client_of, rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer, tool_call
from tests.support.service import eventually

postgres = pytest.mark.on("postgres")


def call(name):
    return {"type": "function_call", "call_id": name, "name": "track", "arguments": "{}"}


def result(name):
    return {"type": "function_call_output", "call_id": name, "output": f"Result {name}"}


async def test_items_are_added_paged_and_erased(api, client):
    made = await client.conversations.create(items=[user("secret") | {"id": "msg_mine"}], metadata={"a": "b"})
    items = client.conversations.items
    added = await items.create(made.id, items=[user(f"Line {number}") for number in range(130)])
    assert (await client.conversations.update(made.id, metadata={"c": "d"})).metadata == {"c": "d"}
    assert len((await items.list(made.id, limit=120)).data) == 120
    oldest_first = [item.id async for item in items.list(made.id, order="asc", limit=50)]
    assert oldest_first == ["msg_mine", *(item.id for item in added.data)]
    assert [item.id async for item in items.list(made.id)] == oldest_first[::-1]
    assert (await items.list(made.id, after="msg_mine", order="asc")).data[0].id == oldest_first[1]

    assert (await items.retrieve("msg_mine", conversation_id=made.id)).content[0].text == "secret"
    assert (await items.delete("msg_mine", conversation_id=made.id)).id == made.id
    assert "secret" not in await everything_stored(api)
    assert (await client.conversations.delete(made.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await client.conversations.retrieve(made.id)


async def test_items_that_are_held_are_never_stored_twice(api, client, model):
    made = await client.conversations.create(items=[user("One") | {"id": "msg_mine"}])
    model.say(Answer("On it.", [tool_call("track", id="a"), tool_call("track", id="b")]))
    response = await client.responses.create(model=MODEL, conversation=made.id, input=[])
    again = await client.conversations.items.create(made.id, items=[user("One") | {"id": "msg_mine"}, *response.output])
    held = [item async for item in client.conversations.items.list(made.id, order="asc", limit=1)]
    assert [item.id for item in again.data] == [item.id for item in held]
    await client.responses.create(model=MODEL, conversation={"id": made.id}, input=[*held, result("a"), result("b")])
    assert said(model.requests[-1]) == ["One", "On it.", "Result a", "Result b"]

    await client.responses.delete(response.id)
    assert await rows(api, "messages") == 5


@postgres
async def test_opening_instructions_stay_and_calls_added_singly_are_joined(start, model):
    model.listed = [{"id": MODEL}, {"id": "gpt-4o"}]
    api = await start(model=None)
    async with client_of(api) as client:
        opening = [{"role": "developer", "content": "Be kind."}, *(user("Filler. " * 50) for _ in range(9))]
        small = {"longtalk": {"context": {"max_history_tokens": 300}}}
        made = await client.conversations.create(items=opening, extra_body=small)
        for item in (user("Track both"), call("a"), call("b"), result("a")):
            await client.conversations.items.create(made.id, items=[item])
        await client.responses.create(model=MODEL, conversation=made.id, input=[result("b")], user="ann")
    sent = model.requests[0]["messages"]
    assert (sent[0]["content"], [each["id"] for each in sent[-3]["tool_calls"]]) == ("Be kind.", ["a", "b"])
    assert [(each["model"], each["user"]) for each in await sessions(api)] == [(MODEL, "ann")]


@postgres
async def test_a_forked_conversation_keeps_the_results_of_parallel_calls(api, client, model):
    made = await client.conversations.create(items=[user("Track both"), call("a"), call("b"), result("a"), result("b")])
    await api.turn((await api.ok("POST", f"/v1/sessions/{made.id}/fork"))["id"], "Well?")
    assert said(model.requests[-1]) == ["Track both", None, "Result a", "Result b", "Well?"]


@postgres
async def test_a_busy_conversation_answers_with_the_code_that_the_agents_sdk_retries(start, model):
    gate = asyncio.Event()
    model.say(Answer("Okay.", gate=gate))
    async with client_of(await start(turn_wait_seconds=0.01)) as client:
        asked = {"model": MODEL, "input": "Hi", "conversation": (await client.conversations.create()).id}
        first = asyncio.create_task(client.responses.create(**asked))
        await eventually(lambda: model.requests)
        with pytest.raises(openai.BadRequestError, check=lambda error: error.code == "conversation_locked"):
            await client.responses.create(**asked)
        gate.set()
        await first


@postgres
@pytest.mark.parametrize("streamed", [False, True])
async def test_the_agents_sdk_runs_a_tool_loop_and_remembers(api, client, model, streamed):
    @function_tool
    def track(order: int) -> str:
        return f"{order} is in Wuhan"

    agent = Agent("Support", instructions="Be brief.", tools=[track], model=OpenAIResponsesModel(MODEL, client))

    async def ask(text, **memory):
        if not streamed:
            return (await Runner.run(agent, text, **memory)).final_output
        run = Runner.run_streamed(agent, text, **memory)
        assert [event async for event in run.stream_events()]
        return run.final_output

    session = OpenAIConversationsSession(openai_client=client)
    for memory in ({"session": session}, {"conversation_id": (await client.conversations.create()).id}):
        calls = [tool_call("track", {"order": 1}, "call_a"), tool_call("track", {"order": 2}, "call_b")]
        model.say(Answer(tool_calls=calls), "Both in Wuhan.", "Welcome.")
        assert [await ask("Where?", **memory), await ask("Thanks", **memory)] == ["Both in Wuhan.", "Welcome."]
        results = ["1 is in Wuhan", "2 is in Wuhan"]
        assert said(model.requests[-1]) == ["Be brief.", "Where?", None, *results, "Both in Wuhan.", "Thanks"]
    assert [each["last_seq"] for each in await sessions(api) if each["surface"] == "responses"] == [7]
    assert (await session.pop_item())["content"][0]["text"] == "Welcome."
    assert len(await session.get_items()) == 7
