"""A turn outlives a provider's failures, and a session outlives any stored message."""

import asyncio

import pytest

from service.providers import retries
from tests.providers.calls import assistant, delta, events, user
from tests.support.hosted.stand_in import EXPIRED, Says
from tests.support.model import MODEL, Answer, Failure, tool_call
from tests.support.service import eventually

pytestmark = pytest.mark.on("embedded")
both_ways = pytest.mark.parametrize("stream", [False, True])

TOOLS = [{"type": "function", "function": {"name": "weather"}}]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT_SECONDS", 0.002)


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def error(status, message, **fields):
    return Failure(status, {"error": {"message": message, **fields}})


async def spent(api):
    return (await api.ok("GET", "/admin/usage"))["totals"]["spent"]


@both_ways
async def test_passing_failures_are_tried_again_up_to_a_bound(start, provider, stream):
    api = await start(upstream_retries=2)
    session = await api.session()
    provider.say(Failure(503), Failure(429, headers={"retry-after-ms": "5"}), "Here.")
    assert "Here" in (await api.try_turn(session, "Hi", stream=stream)).text
    provider.say(*[Failure(529)] * 3, Failure(429, headers={"retry-after": "60"}))
    assert [(await api.try_turn(session, "Hi", stream=stream)).status_code for _ in range(2)] == [502, 429]
    assert (len(provider.requests), (await spent(api))["calls"]) == (7, 1)


async def test_a_stream_is_not_tried_again_once_a_token_has_gone_out(start, provider):
    api = await start(upstream_retries=2, models={MODEL: {"fallbacks": ["other"]}})
    provider.say(Answer("one two three", cut_after=1))
    names = [name for name, _ in await api.stream_turn(await api.session(), "Hi")]
    assert (names, len(provider.requests), (await spent(api))["calls"]) == (["delta", "error"], 1, 1)


@both_ways
async def test_a_fallback_gets_a_prompt_for_its_own_window_and_is_named(serve, claude, gpt, provider, stream):
    models = {claude.model: {"fallbacks": [gpt.model, MODEL]}, MODEL: {"context_window": 1500}}
    api = await serve(model=claude.model, models=models, upstream_retries=1)
    session = await api.session(context={"strategy": "window"})
    await api.append(session, *["word " * 100] * 40)
    claude.say(Failure(529), Failure(529))
    gpt.say(error(429, "You exceeded your current quota.", code="insufficient_quota"))
    answer = (await api.stream_turn(session, "Hi"))[-1][1] if stream else await api.turn(session, "Hi")
    failures = [{"model": claude.model, "code": "upstream_error"}, {"model": gpt.model, "code": "upstream_billing"}]
    assert (answer["model"], answer["fallback"]) == (MODEL, {"requested": claude.model, "failures": failures})
    assert 1000 < answer["usage"]["prompt_tokens"] < 1500
    assert (await api.turn(session, "Again"))["model"] == claude.model

    claude.say(Failure(400, "tools.0.name: String should match pattern"))
    assert (await api.try_turn(session, "Mine", tools=TOOLS)).status_code == 400
    assert len(gpt.requests) == 1


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (error(400, "Your credit balance is too low to access the Anthropic API."), "upstream_billing"),
        (error(429, "You exceeded your current quota.", type="insufficient_quota"), "upstream_billing"),
        (
            error(400, "Access denied, please make sure your account is in good standing.", code="Arrearage"),
            "upstream_billing",
        ),
        (Failure(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "upstream_key_refused"),
        (error(400, "User location is not supported for the API use."), "upstream_account"),
    ],
)
async def test_an_operators_fault_is_neither_the_callers_nor_retried(start, provider, failure, code):
    api = await start(upstream_retries=2, openai_api_key="x")
    provider.say(failure)
    response = await api.try_turn(await api.session(), "Hi")
    assert (response.status_code, response.json()["error"]["code"]) == (502, code)
    assert response.headers["x-should-retry"] == "false"
    assert "[key]" not in response.text
    assert "OPENAI_API_KEY" in response.text


async def test_a_model_that_has_gone_is_served_by_its_successor(serve, provider, gpt):
    api = await serve()
    session = await api.session(model="gpt-5-nano")
    provider.say(error(404, "The model `gpt-5-nano` does not exist.", code="model_not_found"))
    response = await api.try_turn(session, "Hi")
    assert response.status_code == 503
    assert """LONGTALK_SUCCESSORS='{"gpt-5-nano":"gpt-6-luna"}'""" in response.json()["error"]["message"]
    api = await serve(successors={"gpt-5-nano": gpt.model})
    assert (await api.turn(session, "Hi"))["model"] == gpt.requests[0]["model"] == gpt.model


@both_ways
@pytest.mark.parametrize("reason", ["network_error", "insufficient_system_resource", "abort"])
async def test_a_reply_that_ends_in_a_failure_is_an_error_and_is_recorded(api, provider, reason, stream):
    session = await api.session()
    provider.say(Answer("Half a", finish_reason=reason, usage={"prompt_tokens": 77}))
    assert "upstream_error" in (await api.try_turn(session, "Hi", stream=stream)).text
    assert (await api.messages(session), (await spent(api))["input_tokens"]) == ([], 77)


async def test_retried_abandoned_and_timed_out_calls_are_recorded(start, provider):
    api = await start(upstream_retries=1, upstream_timeout_seconds=0.3)
    session = await api.session()
    provider.say(Answer("Half", finish_reason="network_error"), "Whole.", *[Answer("Late", gate=asyncio.Event())] * 2)
    await api.turn(session, "Hi")
    assert (await api.try_turn(session, "Hi")).status_code == 504
    leaving = asyncio.create_task(api.try_turn(session, "Hi", stream=True))
    await eventually(lambda: len(provider.requests) == 4)
    leaving.cancel()

    async def all_recorded():
        return (totals := await spent(api))["calls"] == 4 and totals

    assert (await eventually(all_recorded))["estimated_calls"] == 2


@both_ways
async def test_an_empty_reply_and_a_cut_call_leave_the_session_usable(serve, hosted, provider, stream):
    api = await serve()
    session = await api.session()
    provider.say(Answer(""), Answer(tool_calls=[tool_call("weather", '{"city": "Par')], finish_reason="length"))
    hosted.say(Says(thinking="Only thought."), Says(calls=[("weather", '{"city": "Par')], is_cut=True))
    for name in (MODEL, MODEL, hosted.model, hosted.model, hosted.model, MODEL):
        assert (await api.try_turn(session, "Hi", model=name, tools=TOOLS, stream=stream)).is_success
    statuses = [message["status"] for message in await api.messages(session) if message["role"] == "assistant"]
    assert statuses == ["complete", "incomplete"] * 2 + ["complete"] * 2
    replies = [message for message in provider.requests[-1]["messages"] if message["role"] == "assistant"]
    assert all(message["content"] or message["tool_calls"][0]["function"]["arguments"] == "{}" for message in replies)
    assert not hosted.refusals


async def test_an_expired_image_becomes_a_note_and_a_good_one_stays(serve, hosted):
    api = await serve(model=hosted.model)
    session = await api.session()
    await api.append(
        session, user([image(EXPIRED)]), "A cat.", user([image("https://images.example/good.png")]), "A dog."
    )
    for _ in range(2):
        await api.turn(session, "And now?")
        assert "[image no longer available]" in str(hosted.requests[-1])
        assert "good.png" in str(hosted.requests[-1])
    assert len(hosted.refusals) == 1
    assert (await api.try_turn(session, messages=[user([image(EXPIRED)])])).status_code == 400


@pytest.mark.parametrize(
    ("stored", "marker", "failure"),
    [
        ([user([image("data:image/png;base64,AAAA")])], "AAAA", Failure(500, "image input is not supported")),
        ([user([{"type": "hologram", "hologram": "h-1"}])], "h-1", Failure(400, "Bad request.")),
        ([assistant("Hi", app_field="x-1")], "x-1", error(400, "Extra inputs are not permitted", param="messages[0]")),
        ([assistant(None, audio={"id": "a-1"})], "a-1", Failure(400, "Audio not found.")),
        ([assistant(None, tool_calls=[tool_call("f", id="c-1")])], "c-1", Failure(422, "Invalid id.")),
        ([user("A forbidden word."), assistant("Fine.")], "forbidden", Failure(400, "Content Exists Risk")),
    ],
)
async def test_any_stored_message_that_is_refused_is_got_round_once(api, provider, stored, marker, failure):
    provider.respond = lambda body: failure if marker in str(body) else "Okay."
    session = await api.session(model="gpt-4o")  # Its images are small enough for the window.
    await api.append(session, *stored, *[f"Fact {number}." for number in range(8)])
    await api.turn(session, "Go on")
    tries = len(provider.requests)
    await api.turn(session, "And on")
    assert len(provider.requests) == tries + 1
    assert all(f"Fact {number}." in str(provider.requests[-1]) for number in range(8))
    assert not (await api.try_turn(session, f"My own {marker}")).is_success


async def test_a_name_and_an_image_in_a_result_reach_chat_completions_in_a_form_that_it_takes(api, provider):
    session = await api.session()
    result = {"role": "tool", "tool_call_id": "call_1", "content": [image("data:image/png;base64,AAAA")]}
    await api.append(session, user("Look", name="Mary Ann"), assistant(None, tool_calls=[tool_call("look")]))
    answer = await api.turn(session, messages=[result])
    asked, _, sent_result, moved = provider.requests[0]["messages"]
    assert (asked["name"], sent_result["content"], moved["content"][1:]) == (
        "Mary_Ann",
        "See below.",
        result["content"],
    )
    assert answer["usage"]["prompt_tokens"] <= answer["context"]["prompt_tokens"]


@pytest.mark.parametrize("calls", [None, [tool_call("f")]])
@pytest.mark.parametrize(
    "extra",
    [
        {"reasoning_details": [{"type": "reasoning.text", "text": "think " * 20_000}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "Zm9v" * 25_000}]},
        {"thinking_blocks": [{"thinking": "think " * 20_000}]},
    ],
)
async def test_what_a_provider_would_bill_is_counted_or_left_out(api, provider, extra, calls):
    session = await api.session(context={"max_prompt_tokens": 200, "strategy": "window"})
    await api.append(session, "Hi", assistant("Yes.", tool_calls=calls, **extra))
    await api.turn(session, "Go on")
    assert len(str(provider.requests[0])) < 2000


async def test_streamed_calls_that_share_an_index_or_lack_an_id_stay_apart(api, provider):
    fragments = [{"index": 0, "id": "", "function": {"name": "weather", "arguments": f'{{"n":{n}}}'}} for n in (1, 2)]
    thought = [{"type": "reasoning.text", "index": 0, "text": "a"}, {"type": "reasoning.text", "index": 0, "text": "b"}]
    thought.append({"type": "reasoning.text", "index": 0, "signature": "s"})
    frames = [*(delta(reasoning_details=[each]) for each in thought), *(delta(tool_calls=[each]) for each in fragments)]
    provider.say(events(*frames, delta("tool_calls")))
    *deltas, (_, answer) = await api.stream_turn(await api.session(), "Hi", tools=TOOLS)
    sent = [(call["index"], call["id"]) for _, each in deltas for call in each.get("tool_calls", ())]
    assert sent == list(enumerate(call["id"] for call in answer["message"]["tool_calls"]))
    assert len({call_id for _, call_id in sent}) == 2
    assert answer["message"]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
    ]


async def test_a_call_whose_reasoning_outgrows_the_budget_can_still_be_answered(api, provider):
    session = await api.session(context={"max_prompt_tokens": 400, "strategy": "window"})
    details = [{"type": "reasoning.encrypted", "data": "Zm9v" * 25_000}]
    provider.say(Answer(tool_calls=[tool_call("weather")], extra={"reasoning_details": details}))
    await api.turn(session, "Weather?", tools=TOOLS)
    await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}], tools=TOOLS)
    assert "Sunny" in str(provider.requests[1])
    assert len(str(provider.requests[1])) < 2000
