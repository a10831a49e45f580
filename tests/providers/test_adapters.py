"""The Responses and Anthropic adapters, through the front doors, against strict stand-ins."""

import json

import anthropic
import openai
import pytest
from pydantic import TypeAdapter

from tests.providers.calls import assistant, user
from tests.support.hosted.stand_in import KEY, Refused, Says
from tests.support.model import Answer, Failure, tool_call

pytestmark = pytest.mark.on("embedded")
both_ways = pytest.mark.parametrize("stream", [False, True])

PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
PIXEL += "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks it up.", "parameters": CITY}}]
CALLS = [("weather", '{"city":"北京"}'), ("weather", '{"city":"Oslo"}')]


async def ask(api, session, stream, content=None, **body):
    if not stream:
        return await api.turn(session, content, **body)
    *deltas, (last, answer) = await api.stream_turn(session, content, **body)
    assert last == "done", answer
    for field in ("content", "reasoning_content"):
        assert "".join(delta.get(field, "") for _, delta in deltas) == (answer["message"].get(field) or "")
    return answer


def results(answer, content="Sunny"):
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": content} for call in answer["message"]["tool_calls"]
    ]


async def test_the_official_types_accept_what_the_stand_ins_answer(claude, gpt):
    says = Says("Looking.", CALLS, thinking="Two cities.")
    for stand_in, whole_type, event_type in (
        (claude, anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
        (gpt, openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    ):
        whole, events = stand_in.write(says, dict.fromkeys(stand_in.rates, 5), "")
        whole_type.model_validate(whole)
        assert all(map(TypeAdapter(event_type).validate_python, [each for each in events if each["type"] != "ping"]))


@pytest.mark.parametrize("odd", [{"temprature": 1}, {"stream": "yes"}, {"tools": [{"name": "f"}]}])
async def test_the_stand_ins_refuse_what_the_official_types_do(hosted, odd):
    prompt = (
        {"messages": [user("Hi")], "max_tokens": 9}
        if hosted.kind == "anthropic"
        else {"input": [user("Hi")], "store": False}
    )
    headers = (
        {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
        if hosted.kind == "anthropic"
        else {"authorization": f"Bearer {KEY}"}
    )
    hosted.read({"model": hosted.model, **prompt}, headers)
    with pytest.raises(Refused, match=next(iter(odd))):
        hosted.read({"model": hosted.model, **prompt, **odd}, headers)


@both_ways
async def test_a_tool_loop_with_images_replays_its_reasoning(serve, hosted, stream):
    api = await serve(model=hosted.model)
    session = await api.session(system="Be brief.")
    hosted.say(Says("Looking.", CALLS, thinking="Two cities, so two calls."), Says("Sunny.", thinking="Done."))
    question = user([{"type": "text", "text": "Weather here?"}, IMAGE], name="Mary Ann")
    first = await ask(api, session, stream, messages=[question], tools=TOOLS, temperature=0.3, seed=1)
    assert (first["finish_reason"], first["message"]["reasoning_content"]) == (
        "tool_calls",
        "Two cities, so two calls.",
    )
    assert [tuple(call["function"].values()) for call in first["message"]["tool_calls"]] == CALLS
    second = await ask(api, session, stream, messages=results(first, [IMAGE]), tools=TOOLS)
    assert (second["message"]["content"], second["finish_reason"]) == ("Sunny.", "stop")
    assert hosted.replayed_thinking == ["Two cities, so two calls."]
    assert json.dumps(hosted.requests[-1]).count(PIXEL[-40:]) == 3
    assert "Mary_Ann: Weather here?" in str(hosted.requests[-1])

    await ask(api, session, stream, "Thanks", background="It is Monday.")
    assert "Done." not in str(hosted.requests[-1])
    assert not hosted.refusals
    assert (await api.ok("GET", "/admin/usage"))["totals"]["spent"]["cost"] == pytest.approx(hosted.bill)


async def test_a_changed_background_does_not_end_claudes_tool_loop(serve, claude):
    api = await serve(model=claude.model)
    session = await api.session()
    claude.say(Says(calls=CALLS, thinking="Hm."))
    first = await api.turn(session, "Weather?", tools=TOOLS, background="It is 9:00.")
    await api.turn(session, messages=results(first), tools=TOOLS, background="It is 9:01.")
    assert (claude.refusals, claude.replayed_thinking) == ([], [])


@both_ways
async def test_a_loop_passes_from_provider_to_provider(serve, provider, claude, gpt, stream):
    api = await serve()
    session = await api.session()
    provider.say(
        Answer(tool_calls=[tool_call("weather", id="functions.weather:0")], extra={"reasoning_content": "Hm."})
    )
    claude.say(Says("Again.", CALLS, thinking="Claude thinks."))
    gpt.say(Says("Once more.", CALLS, thinking="GPT thinks."))
    answer = await ask(api, session, stream, "Weather?", tools=TOOLS)
    for name in (claude.model, gpt.model, "gpt-4o-mini"):
        answer = await ask(api, session, stream, messages=results(answer), tools=TOOLS, model=name)
        assert answer["model"] == name
    assert not any(field in str(provider.requests[-1]) for field in ("reasoning_details", "phase"))
    for each in (claude, gpt):
        await ask(api, session, stream, "Thanks", model=each.model)
    assert "GPT thinks" not in str(claude.requests)
    assert "Claude thinks" not in str(gpt.requests)
    assert provider.refusals + claude.refusals + gpt.refusals == []


@both_ways
async def test_openais_clients_reach_both_through_chat_and_responses(serve, hosted, stream):
    api = await serve(model=hosted.model)
    hosted.say(*[Says("Looking.", CALLS[:1], thinking="Hm."), "Sunny."] * 2)
    async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=api.key, max_retries=0) as client:

        async def chat(messages):
            if not stream:
                return await client.chat.completions.create(model="default", messages=messages, tools=TOOLS)
            strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
            async with client.chat.completions.stream(model="default", messages=messages, tools=strict) as events:
                return await events.get_final_completion()

        async def respond(**request):
            request |= {"model": "default", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
            if not stream:
                return await client.responses.create(**request)
            async with client.responses.stream(**request) as events:
                return await events.get_final_response()

        said = (await chat([user("Weather?")])).choices[0].message
        result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "Sunny"}
        assert (await chat([user("Weather?"), said, result])).choices[0].message.content == "Sunny."
        assert hosted.replayed_thinking == ["Hm."]

        first = await respond(input="Weather?")
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "Sunny"}
        assert (await respond(input=[result], previous_response_id=first.id)).output_text == "Sunny."
        assert hosted.replayed_thinking == ["Hm."]
    assert not hosted.refusals


async def test_structured_output_effort_and_tool_choice_are_translated(serve, claude, gpt):
    api = await serve()
    asked = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        "reasoning_effort": "high",
        "max_tokens": 500,
        "tools": [*TOOLS, {"type": "custom", "custom": {"name": "patch", "format": {"type": "text"}}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "parallel_tool_calls": False,
    }
    claude.say(Says(calls=[("patch", '{"input":"*** Begin"}')]))
    answers = [await api.turn(await api.session(model=each.model), "Where?", **asked) for each in (claude, gpt)]
    [to_claude], [to_gpt] = claude.requests, gpt.requests
    assert to_claude["output_config"]["effort"] == to_gpt["reasoning"]["effort"] == "high"
    assert to_claude["max_tokens"] == to_gpt["max_output_tokens"] == 500
    assert to_claude["output_config"]["format"]["schema"]["properties"]["days"]["description"] == '{"minimum":1}'
    assert to_claude["tool_choice"] == {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
    assert to_gpt["text"]["format"] == {"type": "json_schema", "name": "city", "schema": CITY}
    assert (to_gpt["tool_choice"], to_gpt["tools"][0]["strict"]) == ({"type": "function", "name": "weather"}, False)
    assert answers[0]["message"]["tool_calls"][0]["custom"] == {"name": "patch", "input": "*** Begin"}


@pytest.mark.parametrize("field", ["previous_response_id", "instructions", "stop"])
async def test_a_parameter_that_responses_cannot_honour_safely_is_refused_by_name(serve, gpt, field):
    api = await serve(model=gpt.model)
    response = await api.post("/v1/chat/completions", json={"messages": [user("Hi")], field: "resp_of_another_tenant"})
    assert (response.status_code, response.json()["error"]["param"], gpt.requests) == (400, field, [])


async def test_any_stored_history_is_accepted_at_the_first_try(serve, hosted):
    api = await serve(model=hosted.model)
    session = await api.session()
    marked = {"type": "text", "text": "Note.", "cache_control": {"type": "ephemeral"}}
    loop = [assistant("", tool_calls=[tool_call("my.tool x", "[1", id="a:b" * 30)])]
    loop.append({"role": "tool", "tool_call_id": "a:b" * 30, "content": ""})
    await api.append(
        session,
        assistant("Welcome"),
        *[user([marked]), assistant(" ")] * 5,
        user(""),
        *loop * 2,
        assistant([IMAGE, {"type": "refusal", "refusal": "No."}], reasoning_details="odd"),
        {"role": "developer", "content": [IMAGE]},
        user([{"type": "video", "text": None}, {"type": "text", "text": ""}]),
        assistant(None, function_call={"name": "old", "arguments": ""}),
        {"role": "function", "name": "old", "content": None},
        assistant(None, tool_calls=[{"id": "", "type": "other"}]),
    )
    await api.turn(session, "Go on")
    await api.turn(session, messages=[assistant("As I was saying ")])
    assert not hosted.refusals


async def test_an_error_event_before_the_first_token_is_tried_again_and_one_after_it_is_not(serve, hosted):
    api = await serve(model=hosted.model, upstream_retries=1)
    session = await api.session()
    hosted.say(Says("Lost.", fails_after=1), "Kept.")
    assert (await ask(api, session, True, "Hi"))["message"]["content"] == "Kept."
    hosted.say(*[Says("Lost in the middle.", fails_after=4)] * 2)
    assert (await api.try_turn(session, "Again", stream=True)).status_code == 502
    assert len(await api.messages(session)) == 2


async def test_a_refused_parameter_is_learnt_with_its_value(serve, gpt):
    api = await serve(model=gpt.model)
    session = await api.session()
    for effort in ("minimal", "minimal", "low"):
        await api.turn(session, "Hi", reasoning_effort=effort)
    assert [body.get("reasoning") for body in gpt.requests] == [{"effort": "minimal"}, None, None, {"effort": "low"}]


async def test_a_model_newer_than_the_release_gets_its_limits_from_anthropics_list(serve, claude):
    claude.listed.append({"id": "claude-sonnet-9", "max_input_tokens": 50_000, "max_tokens": 9000})
    api = await serve(model="claude-sonnet-9")
    answer = await api.turn(await api.session(), "Hi")
    assert (answer["context"]["budget"]["window"], claude.requests[0]["max_tokens"]) == (50_000, 9000)


async def test_an_overflow_is_rebuilt_smaller(serve, claude):
    api = await serve(model=claude.model)
    session = await api.session(context={"strategy": "window"})
    await api.append(session, *["word " * 100] * 40)
    claude.say(Failure(400, "prompt is too long: 5000 tokens > 3000 maximum"))
    await api.turn(session, "Go on")
    assert len(claude.requests[1]["messages"]) < len(claude.requests[0]["messages"])
