"""What agents send to the Responses route, and the order in which they need its events."""

import asyncio
import json

import pytest
from openai.types.responses import Response

from tests.openai.talk import assistant, rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer, tool_call

pytestmark = pytest.mark.on("embedded")

TRACK = {"type": "function", "name": "track", "parameters": {"type": "object", "properties": {}}}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "[+-].*"}}
SIGNED = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
DETAILS = [{"type": "reasoning.encrypted", "data": "b3BhcXVl"}]


def raw_stream(*deltas, finish_reason="tool_calls"):
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish_reason}]
    return (
        b"".join(b"data: %b\n\n" % json.dumps({"choices": [each]}).encode() for each in choices) + b"data: [DONE]\n\n"
    )


def fragment(index, name=None, arguments="", **more):
    named = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"index": index, "function": function, **named, **more}]}


async def respond(api, stream=False, **body):
    """The response. A stream must keep one item open at a time, and its deltas must add up to its items."""
    if not stream:
        return await api.ok("POST", "/v1/responses", body)
    text = (await api.post("/v1/responses", json=body | {"stream": True})).text
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    assert [event["sequence_number"] for event in events] == list(range(len(events))), text
    output, opened, written = [], None, ""
    for event in events[2:-1]:
        assert event["output_index"] == len(output)
        if event["type"] == "response.output_item.added":
            assert not opened
            opened, written = event["item"]["id"], ""
        elif event["type"] == "response.output_item.done":
            item = event["item"]
            parts = item.get("content") or item.get("summary") or ()
            whole = item.get("arguments") or item.get("input") or "".join(part["text"] for part in parts)
            assert (item["id"], written) == (opened, whole if isinstance(whole, str) else "")
            output, opened = [*output, item], None
        else:
            assert event["item_id"] == opened
            written += event.get("delta", "")
    assert (opened, events[-1]["response"]["output"]) == (None, output)
    return events[-1]["response"]


def kinds(response):
    return [item["type"] for item in response["output"]]


def results(response):
    calls = (item for item in response["output"] if "call_id" in item)
    return [{"type": call["type"] + "_output", "call_id": call["call_id"], "output": "Done"} for call in calls]


@pytest.fixture
def sent(api, monkeypatch):
    """The messages of each prompt, before a provider's adapter drops the fields that are not its own."""
    prompts, compose = [], api.services.composer.compose

    async def recording(*given):
        draft = await compose(*given)
        prompts.append(draft.prompt.messages)
        return draft

    monkeypatch.setattr(api.services.composer, "compose", recording)
    return prompts


@pytest.mark.parametrize("way", ["whole and unstored", "streamed and unstored", "by reference", "in a conversation"])
async def test_reasoning_and_signatures_come_back_with_the_calls(api, model, sent, way):
    thinking = {"reasoning_content": "Let me see.", "reasoning_details": DETAILS}
    calls = [tool_call("track", "{}", "call_0") | SIGNED, tool_call("track", '{"a":1}', "call_1")]
    awkward = raw_stream(
        {"reasoning_content": "Let me"},
        {"reasoning_content": " see."},
        {"content": "On it."},
        fragment(0, "track", "{", **SIGNED),
        fragment(1, "track", '{"a"'),
        fragment(0, arguments="}"),
        fragment(1, arguments=":1}"),
        {"content": " Both."},
        {"reasoning_details": DETAILS},
    )
    whole = way == "whole and unstored"
    model.say(Answer("On it. Both.", calls, extra=thinking) if whole else awkward)
    asked = {"tools": [TRACK], "store": "unstored" not in way}
    first = await respond(api, not whole, input="Where?", **asked)
    assert kinds(first)[:3] == ["reasoning", "message", "function_call"]
    assert first["output"][0]["summary"] == [{"type": "summary_text", "text": "Let me see."}]

    history = [user("Where?"), *first["output"]]
    if way == "by reference":
        history[1:] = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    if way == "in a conversation":
        asked["conversation"], history = (await api.ok("POST", "/v1/conversations", {"items": history}))["id"], []
    await respond(api, input=[*history, *results(first)], **asked)
    reply = {key: value for key, value in sent[-1][1].items() if key != "longtalk"}
    assert reply == assistant("On it. Both.") | thinking | {"tool_calls": calls}
    assert len(await sessions(api)) == {"by reference": 1, "in a conversation": 2}.get(way, 0)


async def test_reasoning_is_streamed_before_the_answer_is_written(api, client, model):
    gate = asyncio.Event()
    model.say(Answer("Yes.", extra={"reasoning_content": "Hm."}, gate=gate, hold_after=0))
    async with client.responses.stream(model=MODEL, input="Well?", reasoning={"summary": "detailed"}) as stream:
        async for event in stream:
            if event.type == "response.reasoning_summary_text.delta":
                gate.set()
        response = await stream.get_final_response()
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert (await api.ok("GET", f"/v1/responses/{response.id}"))["output"][0] == response.output[0].to_dict()


@pytest.mark.parametrize("stream", [False, True])
async def test_namespaces_and_custom_tools_are_plain_functions_upstream(api, model, stream):
    long_name = "n" * 60
    tools = [
        PATCH,
        *({"type": "namespace", "name": name, "description": "", "tools": [TRACK]} for name in ("shop", long_name)),
    ]

    def call_all(body):
        names = [tool["function"]["name"] for tool in body["tools"]]
        assert (names[:2], len(names[2])) == (["patch", "shop__track"], 64)
        assert "[+-].*" in body["tools"][0]["function"]["description"]
        return Answer(None, [tool_call(name, {"input": '+"a"'}, f"call_{at}") for at, name in enumerate(names)])

    model.say(call_all)
    first = await respond(api, stream, input="Go", tools=tools)
    assert [(item["type"], item["name"], item.get("namespace")) for item in first["output"]] == [
        ("custom_tool_call", "patch", None),
        ("function_call", "track", "shop"),
        ("function_call", "track", long_name),
    ]
    assert first["output"][0]["input"] == '+"a"'
    assert (await api.ok("GET", f"/v1/responses/{first['id']}"))["output"] == first["output"]
    Response.model_validate(first)

    second = await respond(api, input=[user("Go"), *first["output"], *results(first)], tools=tools)
    assert second["longtalk"]["session_id"] == first["longtalk"]["session_id"]
    listed = await api.ok("GET", f"/v1/responses/{second['id']}/input_items", params={"order": "asc"})
    assert listed["data"][4]["type"] == "custom_tool_call_output"
    assert not model.refusals


async def test_tools_that_come_among_the_items_join_the_requests_own(api, model):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    opening = [
        {"type": "additional_tools", "role": "developer", "tools": [search]},
        {"role": "developer", "content": "Rules."},
    ]
    model.say(Answer(None, [tool_call("tool_search", {"query": "parcels"})]))
    first = await respond(api, True, input=[*opening, user("Go")], store=False)
    assert (kinds(first), first["output"][0]["arguments"]) == (["tool_search_call"], {"query": "parcels"})
    found = {"type": "tool_search_output", "call_id": "call_1", "execution": "client", "tools": [TRACK]}
    await respond(api, input=[*opening, user("Go"), *first["output"], found], store=False)
    assert [tool["function"]["name"] for tool in model.requests[-1]["tools"]] == ["tool_search", "track"]
    assert said(model.requests[-1]) == ["Rules.", "Go", None, "Tools now available: track."]


async def test_harmless_fields_are_taken_and_those_without_effect_are_named(api, model):
    response = await respond(
        api,
        input=[{"type": "reasoning", "summary": [], "encrypted_content": "gAAAAfromelsewhere"}, user("Hi")],
        tools=[TRACK | {"defer_loading": False}, PATCH, {"type": "web_search", "external_web_access": False}],
        tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "track"}]},
        reasoning={"summary": "detailed", "context": "all_turns"},
        client_metadata={"thread": "1"},
        prompt_cache_options={"mode": "implicit"},
        stream_options={"include_obfuscation": True},
        include=["web_search_call.action.sources"],
        max_tool_calls=3,
        top_logprobs=0,
        seed=7,
    )
    assert response["longtalk"]["ignored"] == ["tools.web_search", "client_metadata"]
    asked = model.requests[-1]
    assert ([tool["function"]["name"] for tool in asked["tools"]], asked["seed"], said(asked)) == (["track"], 7, ["Hi"])
    assert not asked.keys() & {"client_metadata", "max_tool_calls", "logprobs", "top_logprobs"}


@pytest.mark.parametrize("answered", [False, True])
async def test_a_result_may_come_after_the_user_has_written(api, model, answered):
    session = await api.session()
    model.say(Answer(None, [tool_call("track", id="a"), tool_call("track", id="b")]))
    await api.turn(session, "Track both")
    late = {"role": "tool", "tool_call_id": "b", "content": "B is late"}
    await api.append(session, late | {"tool_call_id": "a", "content": "A is here"})
    await (api.turn(session, "Hurry") if answered else api.append(session, "Hurry"))
    await api.turn(session, messages=[late])
    await api.turn(session, "Thanks")
    between = ["Hurry", "Okay."] if answered else ["Hurry"]
    assert said(model.requests[-1]) == ["Track both", None, "A is here", *between, None, "B is late", "Okay.", "Thanks"]
    seq = (await api.messages(session))[-1]["seq"]
    shown = await api.ok("GET", f"/admin/sessions/{session}/turns/{seq}/prompt")
    assert shown["messages"] == model.requests[-1]["messages"]
    assert (await api.try_turn(session, messages=[late])).json()["error"]["code"] == "no_matching_tool_call"
    assert not model.refusals


async def test_a_named_session_is_not_doubled_by_a_whole_history(api, model):
    headers, history = {"x-session-id": await api.session()}, []
    model.respond = lambda _: f"Reply {len(model.requests)}."
    for turn, window in enumerate((0, 0, 0, 0, 0, 3, 2, 1, 0)):
        history.append(user(f"Turn {turn}"))
        answer = await api.ok("POST", "/v1/chat/completions", {"messages": history[-window:]}, headers=headers)
        history.append(answer["choices"][0]["message"])
    assert said(model.requests[-1]) == [each["content"] for each in history[:-1]]

    for edited in (history[:-1], [*history[:2], user("Edited")]):
        refused = await api.post("/v1/chat/completions", json={"messages": edited}, headers=headers)
        assert refused.json()["error"]["code"] == "history_mismatch"
    assert await rows(api, "messages") == len(history)


async def test_chat_completions_can_opt_out_of_storage(api, model):
    session = await api.session()
    await api.turn(session, "One")
    for body, headers in [({"store": False}, {}), ({"longtalk": {"store": False}}, {"x-session-id": session})]:
        answer = await api.post("/v1/chat/completions", json={"messages": [user("secret")]} | body, headers=headers)
        assert (answer.json()["longtalk"]["session_id"], "x-session-id" in answer.headers) == (None, False)
    assert said(model.requests[-1]) == ["One", "Okay.", "secret"]
    assert "secret" not in await everything_stored(api)

    await api.ok(
        "POST", "/v1/chat/completions", {"messages": [user("Hi")], "store": False, "longtalk": {"store": True}}
    )
    assert (model.requests[-1]["store"], await rows(api, "sessions")) == (False, 2)


async def test_no_character_in_a_reply_splits_an_event(api, model):
    text, session = "a\u2028b\u2029c\x85d", await api.session()
    model.respond = lambda _: raw_stream({"content": text}, finish_reason="stop")
    for path, body in [
        (f"/v1/sessions/{session}/turns", {"content": "Hi"}),
        ("/v1/chat/completions", {"messages": [user("Hi")]}),
        ("/v1/responses", {"input": "Hi"}),
    ]:
        response = await api.post(path, json=body | {"stream": True})
        data = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
        assert repr(text) in repr([json.loads(each) for each in data])
