import asyncio

import openai
import pytest
from pydantic import BaseModel

from tests.openai.talk import assistant, rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer, Failure, tool_call
from tests.support.service import eventually

postgres = pytest.mark.on("postgres")

TOOLS = [{"type": "function", "name": "track", "parameters": {"type": "object", "properties": {}}, "strict": False}]
IMAGE = {"type": "input_image", "image_url": "https://example.com/parcel.png", "detail": "low"}


class Order(BaseModel):
    number: int


async def test_responses_chain_branch_and_read_back(api, client, model):
    create = client.responses.create
    opening = [{"role": "developer", "content": "Be kind."}, user("One")]
    first = await create(model=MODEL, input=opening, instructions="Be brief.", metadata={"a": "b"}, temperature=0)
    second = await create(model=MODEL, input="Two", previous_response_id=first.id)
    await create(model=MODEL, input="Other", previous_response_id=first.id)
    await create(model=MODEL, input=[*second.output, user("Three")], previous_response_id=second.id)
    assert [said(request) for request in model.requests] == [
        ["Be brief.\n\nBe kind.", "One"],
        ["Be kind.", "One", "Okay.", "Two"],
        ["Be kind.", "One", "Okay.", "Other"],
        ["Be kind.", "One", "Okay.", "Two", "Okay.", "Three"],
    ]
    assert (model.requests[0]["temperature"], await rows(api, "messages")) == (0, 8)
    assert await client.responses.retrieve(first.id) == first
    for order, step in (("asc", 1), ("desc", -1)):
        items = [item async for item in client.responses.input_items.list(second.id, limit=1, order=order)]
        assert [item.content[0].text for item in items[::step]] == ["Be kind.", "One", "Okay.", "Two"]


async def test_a_deleted_response_is_erased_everywhere(api, client, model):
    create = client.responses.create
    first = await create(model=MODEL, input="One")
    second = await create(model=MODEL, input="secret-a", instructions="secret-b", previous_response_id=first.id)
    third = await create(model=MODEL, input="Three", previous_response_id=second.id)
    alone = await create(model=MODEL, input=[{"role": "system", "content": "secret-c"}, user("secret-d")])
    for doomed in (second, alone):
        await client.responses.delete(doomed.id)
        with pytest.raises(openai.NotFoundError):
            await client.responses.retrieve(doomed.id)
        with pytest.raises(openai.NotFoundError, check=lambda error: error.code == "previous_response_not_found"):
            await create(model=MODEL, input="Again", previous_response_id=doomed.id)
    await create(model=MODEL, input="Four", previous_response_id=third.id)
    assert said(model.requests[-1]) == ["One", "Okay.", "Three", "Okay.", "Four"]
    assert "secret" not in await everything_stored(api)
    assert len(await sessions(api)) == 1


@postgres
async def test_racing_responses_branch_without_waiting(api, client, model):
    first, gate = await client.responses.create(model=MODEL, input="One"), asyncio.Event()
    model.say(*(Answer("Okay.", gate=gate) for _ in range(3)))
    racing = asyncio.gather(
        *(client.responses.create(model=MODEL, input=name, previous_response_id=first.id) for name in "abc")
    )
    await eventually(lambda: len(model.requests) == 4)
    gate.set()
    for name, response in zip("abc", await racing, strict=True):
        await client.responses.create(model=MODEL, input="Next", previous_response_id=response.id)
        assert said(model.requests[-1]) == ["One", "Okay.", name, "Okay.", "Next"]

    model.say(Failure(400))
    with pytest.raises(openai.BadRequestError):
        await client.responses.create(model=MODEL, input="d", previous_response_id=first.id)
    assert len(await sessions(api)) == 3


@postgres
async def test_stream_events_come_in_the_order_that_the_sdk_needs(client, model):
    model.say(Answer("On it.", [tool_call("track", {"order": 48213})]), "In Wuhan.")
    async with client.responses.stream(model=MODEL, input="Where?", tools=TOOLS, top_logprobs=1) as stream:
        events = [event async for event in stream]
        response = await stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type.removeprefix("response.") for event in events[:5]] == [
        "created",
        "in_progress",
        "output_item.added",
        "content_part.added",
        "output_text.delta",
    ]
    assert events[0].response.id == response.id
    assert "".join(event.delta for event in events if event.type.endswith(".delta")) == 'On it.{"order":48213}'
    assert response.output[0].content[0].logprobs[0].token == "On"

    result = {"type": "function_call_output", "call_id": response.output[1].call_id, "output": "Wuhan"}
    await client.responses.create(model=MODEL, input=[result], previous_response_id=response.id, tools=TOOLS)
    assert model.requests[-1]["messages"][-1] == {"role": "tool", "tool_call_id": "call_1", "content": "Wuhan"}
    assert model.requests[-1]["tools"][0]["function"]["name"] == "track"


@postgres
async def test_how_a_stream_ends(api, client, model):
    first = await client.responses.create(model=MODEL, input="One")
    model.say(Answer("a b c", cut_after=2), "Fine.", "a b c d e f", Answer("a b c", finish_reason="low_confidence"))
    chained = {"model": MODEL, "input": "Two", "previous_response_id": first.id}
    events = (await api.post("/v1/responses", json=chained | {"stream": True})).text
    assert "event: response.failed" in events
    await client.responses.create(**chained)
    failed_id = "resp_" + events.split('"id":"resp_')[1].split('"')[0]
    assert (await api.get(f"/v1/responses/{failed_id}")).status_code == 404

    cut = await client.responses.create(model=MODEL, input="Go", max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    async with client.responses.stream(model=MODEL, input="Guess") as stream:
        stopped = await stream.get_final_response()
    assert (stopped.status, stopped.longtalk["finish_reason"]) == ("completed", "low_confidence")


@postgres
async def test_images_structured_output_counts_and_unstored_responses(api, client, model):
    model.say('{"number": 48213}')
    asked = {"model": MODEL, "input": [user([{"type": "input_text", "text": "Which order?"}, IMAGE])]}
    parsed = await client.responses.parse(**asked, text_format=Order, store=False)
    assert (parsed.output_parsed, await rows(api, "sessions")) == (Order(number=48213), 0)
    assert model.requests[0]["messages"][0]["content"][1]["image_url"] == {"url": IMAGE["image_url"], "detail": "low"}
    assert model.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["number"]

    first = await client.responses.create(**asked)
    assert (await client.responses.input_items.list(first.id)).data[0].content[1].image_url == IMAGE["image_url"]
    await client.responses.create(model=MODEL, input="Later", previous_response_id=first.id)
    aside = {"model": MODEL, "input": "Aside", "previous_response_id": first.id, "tools": TOOLS}
    counted = await client.responses.input_tokens.count(**aside)
    assert counted.input_tokens == (await client.responses.create(**aside, store=False)).usage.input_tokens
    assert said(model.requests[-1])[1:] == ["Okay.", "Aside"]
    assert (await rows(api, "sessions"), await rows(api, "messages")) == (1, 4)
    assert (await client.responses.input_tokens.count(model=MODEL, input="word " * 9000)).input_tokens > 9000


@postgres
async def test_stateless_input_is_recognised_and_compacted(api, client, model):
    history = [{"role": "system", "content": "Be kind."}]
    for turn in range(6):
        history.append(user(f"Message {turn}. " + "More words. " * 20))
        output = (await client.responses.create(model=MODEL, input=history)).output
        history += [{"type": "item_reference", "id": output[0].id}] if turn % 2 else output
    assert [each["last_seq"] for each in await sessions(api)] == [12]

    compacted = await client.responses.compact(model=MODEL, input=history)
    assert compacted.output[-1].type == "compaction"
    assert compacted.usage.input_tokens > compacted.usage.output_tokens > 0
    history = [*(item.to_dict() for item in compacted.output), user("Next")]
    await client.responses.create(model=MODEL, input=history)
    await client.responses.create(model=MODEL, input=[*history, assistant("Okay."), user("Last")])
    system, *rest = said(model.requests[-1])
    assert (system, "Summary 1" in str(rest), rest[-3:]) == ("Be kind.", True, ["Next", "Okay.", "Last"])
    assert rest.count("Okay.") == 2
    assert await rows(api, "messages") <= 18


@postgres
async def test_what_is_not_supported_is_refused_by_name(api):
    for body, name in [
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        ({"background": True, "store": False}, "store"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"truncation": "disabled"}, "truncation"),
        ({"max_tokens": 5}, "max_output_tokens"),
        ({"tools": [*TOOLS, {"type": "web_search"}]}, "web_search"),
        ({"input": [{"type": "reasoning", "encrypted_content": "longtalk1:AAAA"}, user("Hi")]}, "damaged"),
        ({"input": [{"type": "reasoning", "summary": []}]}, "input"),
        ({"input": [{"type": "web_search_call"}, user("Hi")]}, "web_search_call"),
        ({"input": [user([{"type": "input_image", "file_id": "file_1"}])]}, "file_id"),
        ({"input": [user([{"type": "input_audio"}])]}, "input_audio"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAA"}]}, "compaction"),
        ({"input": [{"type": "function_call_output", "call_id": "call_9", "output": ""}]}, "call_9"),
        ({"conversation": "conv_1", "previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": []}, "input"),
    ]:
        response = await api.post("/v1/responses", json={"input": "Hi"} | body)
        assert (response.status_code, name in response.json()["error"]["message"]) == (400, True), response.text
    assert await rows(api, "sessions") == 0


@postgres
async def test_ids_and_keys_stay_within_their_tenant(api, client, model):
    key = {"Idempotency-Key": "k"}
    first, again = [await client.responses.create(model=MODEL, input="Mine", extra_headers=key) for _ in range(2)]
    assert (first, len(model.requests)) == (again, 1)
    compaction = (await client.responses.compact(model=MODEL, previous_response_id=first.id)).output[0].to_dict()
    conversation = (await client.conversations.create()).id
    async with await api.for_tenant("other") as other:
        for body in [
            {"previous_response_id": first.id},
            {"conversation": conversation},
            {"input": [{"type": "item_reference", "id": first.output[0].id}]},
            {"input": [compaction, user("Hi")]},
        ]:
            for path in ("", "/input_tokens", "/compact"):
                assert (await other.post(f"/v1/responses{path}", json={"input": "Hi"} | body)).status_code == 404
        for method, path in [("GET", ""), ("GET", "/input_items"), ("DELETE", "")]:
            assert (await other.request(method, f"/v1/responses/{first.id}{path}")).status_code == 404
