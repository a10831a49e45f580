import asyncio
import contextvars
import time
from dataclasses import replace

import pytest

from service.conversation.errors import InvalidRequest, UpstreamOverflow
from tests.providers.calls import call_for, dialogue, events, plain, streamed, user
from tests.providers.overflows import TRUE_COUNT, shapes, truncating
from tests.support.model import Answer, Failure

both_ways = pytest.mark.parametrize("ask", [plain, streamed])


def filling(model):
    """The longest prompt that the model's window takes, with room for a reply."""
    messages = dialogue(161)
    while model.counter.prompt(messages, {}) > model.window - 100:
        del messages[:2]
    return call_for(model, messages)


async def turn(model, ask=plain):
    """Rebuilds and retries as the pipeline does, and gives the size of each prompt."""
    sizes = []
    for _ in range(4):
        call = filling(model)
        sizes.append(len(call.messages))
        try:
            await ask(model, call)
        except UpstreamOverflow:
            continue
        return sizes
    raise AssertionError(f"Still too long: {sizes}")


async def window_of_others(model):
    return contextvars.Context().run(lambda: model.window)


@both_ways
@pytest.mark.parametrize("shape", shapes(0, 0))
@pytest.mark.parametrize(("limit", "inflation"), [(5000, 1), (8192, 1.5)], ids=["smaller-window", "costlier-tokens"])
async def test_every_overflow_makes_the_rebuilt_prompt_fit(provider, chat, ask, shape, limit, inflation):
    def respond(body):
        prompt = int(TRUE_COUNT.prompt(body["messages"], body) * inflation)
        return Failure(400, shapes(limit, prompt)[shape]) if prompt > limit else "Okay."

    provider.respond = respond
    sizes = await turn(chat, ask)
    assert len(sizes) > 1
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] > sizes[0] / 2


async def test_a_stated_limit_is_known_to_all_and_forgotten_in_time(provider, chat, monkeypatch):
    provider.window = 1000
    assert len(await turn(chat)) == 2
    assert await window_of_others(chat) == 1000
    tomorrow = time.monotonic() + 86400
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: tomorrow)
        assert chat.window == 8192


async def test_an_overflow_after_http_200_is_an_overflow(provider, chat):
    provider.say(events(shapes(4000, 8000)["vllm"]))
    assert len(await turn(chat, streamed)) == 2


async def test_an_odd_request_shrinks_only_its_own_prompt(provider, chat):
    document = {"type": "file", "file": {"file_id": "file-1"}}
    call = call_for(chat, [*dialogue(10), user([document])])
    provider.say(Failure(400, shapes(8192, 900_000)["anthropic"]))
    with pytest.raises(UpstreamOverflow):
        await chat.complete(call)
    assert chat.window < call.prompt_tokens
    assert await window_of_others(chat) == 8192


async def test_one_request_costs_others_at_most_half_the_window(provider, chat):
    provider.respond = lambda body: Failure(400, shapes(0, 0)["openai-without-figures"])
    for _ in range(4):
        with pytest.raises(UpstreamOverflow):
            await chat.complete(call_for(chat))
    assert await window_of_others(chat) == 4096


async def test_an_error_that_quotes_the_request_teaches_nothing(provider, chat):
    words = "This model's maximum context length is 20 tokens"
    provider.say(Failure(400, f"Invalid value for 'tool_choice': '{words}'"))
    with pytest.raises(InvalidRequest) as caught:
        await chat.complete(call_for(chat, tool_choice=words))
    assert not isinstance(caught.value, UpstreamOverflow)
    assert chat.window == 8192


@pytest.mark.parametrize("name", ["gpt-4o-mini", "llama3.2"])
async def test_silent_truncation_is_an_overflow(provider, connect, name):
    model = await connect(context_window=8192).get(name)
    provider.respond = truncating(2048)
    assert len(await turn(model)) == 2
    assert 1400 < TRUE_COUNT.prompt(provider.requests[-1]["messages"], {}) <= 2048
    assert 1900 < await window_of_others(model) <= 2048


async def test_a_truncated_stream_teaches_the_next_turn(provider, chat):
    provider.respond = truncating(2048)
    assert len(await asyncio.create_task(turn(chat, streamed))) == 1
    assert 1900 < chat.window <= 2048


async def test_calibration_does_not_hide_truncation_that_sets_in_slowly(provider, connect):
    model = await connect(context_window=8192).get("llama3.2")
    provider.respond = truncating(2048)
    with pytest.raises(UpstreamOverflow):
        for messages in range(1, 50, 2):
            await model.complete(call_for(model, dialogue(messages)))


async def test_one_dropped_giant_does_not_pass_for_the_window(provider, chat):
    provider.respond = truncating(4096)
    with pytest.raises(UpstreamOverflow):
        await chat.complete(call_for(chat, [user("word " * 5000), *dialogue(6)]))
    assert await window_of_others(chat) >= 4096


@pytest.mark.parametrize(("report", "probes"), [(lambda true: int(true * 0.4), 1), (lambda true: 1000, 2)])
async def test_an_honest_lower_count_or_a_fixed_one_is_not_truncation(provider, chat, report, probes):
    def respond(body):
        return Answer("Okay.", usage={"prompt_tokens": report(TRUE_COUNT.prompt(body["messages"], body))})

    provider.respond = respond
    for messages in range(61, 140, 10):
        await chat.complete(call_for(chat, dialogue(messages)))
    assert chat.window == 8192
    assert sum(body.get("max_tokens") == 1 for body in provider.requests) == probes


async def test_an_estimate_that_was_too_low_rises_with_the_overflow(provider, connect):
    model = await connect(context_window=8192).get("unknown-model")
    call = call_for(model, dialogue(81))
    provider.say(Failure(400, shapes(8192, 9000)["llamacpp"]))
    with pytest.raises(UpstreamOverflow):
        await model.complete(call)
    assert call_for(model, call.messages).prompt_tokens >= 9000
    assert model.window == 8192


async def test_an_estimate_moves_towards_reported_usage(connect):
    models = connect(context_window=8192)
    model = await models.get("unknown-model")
    before = call_for(model, dialogue(41)).prompt_tokens
    for _ in range(40):
        reply = await model.complete(call_for(model, dialogue(41)))
    assert reply.usage.prompt_tokens <= call_for(model, dialogue(41)).prompt_tokens < before
    assert await models.counter("unknown-model") is model.counter


@both_ways
async def test_a_count_is_judged_against_the_counter_that_made_it(provider, connect, ask):
    model = await connect(context_window=8192).get("unknown-model")
    call = replace(call_for(model, dialogue(21)), counter_name=model.counter.name)
    reported = int(call.prompt_tokens * 1.4)
    provider.respond = lambda body: Answer("Okay.", usage={"prompt_tokens": reported})
    for _ in range(5):
        await ask(model, call)
    assert reported <= call_for(model, call.messages).prompt_tokens <= 1.1 * reported
