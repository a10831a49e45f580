import asyncio
from contextlib import aclosing

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.conversation.errors import UpstreamFailed
from service.conversation.replies import Call, Usage
from service.providers.adapters.chat import ChatReader
from service.providers.adapters.reader import read_openai_usage
from service.providers.assembly import ReplyAssembler
from service.providers.refusals import Refusal
from service.tokens.openai import openai_counter
from tests.providers.calls import assistant, call_for, delta, dialogue, events, plain, streamed, until, user
from tests.support.model import Answer, tool_call

both_ways = pytest.mark.parametrize("ask", [plain, streamed])
COUNTER = openai_counter("gpt-4o-mini")
CALL = Call([user("Hello")], 8)


def assembled(*reads, cut=None):
    reader, assembler = ChatReader(), ReplyAssembler()
    for read in reads:
        assembler.add(reader.feed(read))
    return assembler.reply(CALL, COUNTER, cut)


@both_ways
async def test_a_reply_comes_without_null_noise_and_with_the_providers_usage(provider, chat, ask):
    provider.say(Answer("你好, world 🙂", usage={"prompt_tokens_details": {"cached_tokens": 3}}))
    call = call_for(chat, temperature=0.3)
    reply = await ask(chat, call)
    assert reply.message == assistant("你好, world 🙂")
    assert reply.finish_reason == "stop"
    assert reply.usage == Usage(call.prompt_tokens, COUNTER.text("你好, world 🙂"), cached_tokens=3)
    assert provider.requests[0]["temperature"] == 0.3
    assert provider.headers["x-longtalk-hop"] == "1"


@both_ways
async def test_tool_calls_and_unknown_fields_are_kept_and_can_be_sent_back(provider, chat, ask):
    signed = tool_call("weather", {"city": "北京", "days": 3}) | {"extra_content": {"google": {"signature": "abc"}}}
    calls = [signed, tool_call("time", id="call_2")]
    provider.say(Answer(tool_calls=calls, extra={"reasoning_content": "Let me look."}))
    reply = await ask(chat, call_for(chat))
    assert reply.message == assistant(None, tool_calls=calls, reasoning_content="Let me look.")
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    await ask(chat, call_for(chat, [user("Hello"), reply.message, *results]))
    assert provider.requests[1]["messages"][1] == reply.message


@both_ways
@pytest.mark.parametrize("answer", [Answer(None), Answer(None, extra={"refusal": "I cannot."})])
async def test_a_reply_without_content_can_be_sent_back(provider, chat, ask, answer):
    provider.say(answer)
    reply = await ask(chat, call_for(chat))
    await ask(chat, call_for(chat, [user("Hello"), reply.message, user("Why?")]))
    said = [assistant(answer.extra["refusal"])] if answer.extra else []
    assert provider.requests[1]["messages"] == [user("Hello"), *said, user("Why?")]


@both_ways
async def test_missing_usage_is_counted_here_and_marked(provider, chat, ask):
    provider.say(Answer("One two three.", usage=False))
    call = call_for(chat)
    assert (await ask(chat, call)).usage == Usage(call.prompt_tokens, 4, estimated=True)


@both_ways
async def test_logprobs_are_kept_and_none_is_not_zero(provider, chat, ask):
    provider.say(Answer("a b", logprobs=[-0.5, -9999]), Answer("a b", logprobs=[]))
    reply = await ask(chat, call_for(chat, logprobs=True))
    assert [each["logprob"] for each in reply.logprobs] == [-0.5, -9999]
    assert (await ask(chat, call_for(chat, logprobs=True))).logprobs is None


@both_ways
async def test_half_a_surrogate_pair_is_mended(provider, chat, ask):
    said = rb'{"content":"hi \ud83d\ude00 \ud83d"}'
    frame = b'{"choices":[{"finish_reason":"stop","message":%s,"delta":%s}]}' % (said, said)
    provider.say(frame if ask is plain else b"data: " + frame)
    assert (await ask(chat, call_for(chat))).message["content"] == "hi 😀 \ufffd"


async def test_closing_a_stream_closes_the_connection(provider, chat):
    provider.say(Answer("one two three", hold_after=1))
    async with aclosing(chat.stream(call_for(chat))) as stream:
        await anext(stream)
    await until(lambda: provider.disconnects == 1)


@both_ways
async def test_cancelling_closes_the_connection(provider, chat, ask):
    provider.say(Answer("one two three", gate=asyncio.Event(), hold_after=1))
    task = asyncio.create_task(ask(chat, call_for(chat)))
    await until(lambda: provider.requests)
    task.cancel()
    await until(lambda: provider.disconnects == 1)


async def test_many_streams_are_open_at_once(provider, chat):
    gate = asyncio.Event()
    provider.respond = lambda body: Answer("one two", gate=gate, hold_after=1)
    replies = asyncio.gather(*(streamed(chat, call_for(chat)) for _ in range(150)))
    await until(lambda: len(provider.requests) == 150)
    gate.set()
    assert {reply.message["content"] for reply in await replies} == {"one two"}


@pytest.mark.parametrize(
    ("name", "kind", "parameter"),
    [
        ("gpt-5", "generic", "max_completion_tokens"),
        ("o3-mini", "azure", "max_completion_tokens"),
        ("gpt-oss:20b", "ollama", "max_tokens"),
        ("qwen-plus", "qwen", "max_tokens"),
    ],
)
async def test_the_cap_goes_under_the_name_that_the_model_takes(provider, connect, name, kind, parameter):
    table = {"only": {"base_url": provider.url, "kind": kind}}
    model = await connect(openai_base_url=None, providers=table, context_window=8192).get(name)
    await model.complete(call_for(model, cap=100))
    assert {key: value for key, value in provider.requests[0].items() if key.startswith("max_")} == {parameter: 100}


async def test_no_cap_is_sent_unasked_and_a_callers_stays_within_the_window(provider, chat):
    await chat.complete(call_for(chat))
    call = call_for(chat, dialogue(20), cap=8000)
    await chat.complete(call)
    assert [body.get("max_tokens") for body in provider.requests] == [None, 8192 - call.prompt_tokens]


async def test_deepseek_gets_the_room_that_is_left_in_place_of_its_default_cap(provider, connect):
    model = await connect(context_window=8192).get("deepseek-chat")
    call = call_for(model, dialogue(90))
    await model.complete(call)
    room = 8192 - call.prompt_tokens
    assert 0.75 * room <= provider.requests[0]["max_tokens"] <= room


def test_a_cut_stream_keeps_its_text_and_never_half_a_call():
    call = {"index": 0, "id": "a", "function": {"name": "pay", "arguments": '{"amount": 1'}}
    reply = assembled(events(delta(content="Paying"), delta(tool_calls=[call])), cut="low_confidence")
    assert (reply.message, reply.finish_reason) == (assistant("Paying"), "low_confidence")
    assert reply.usage.estimated
    assert reply.usage.completion_tokens > COUNTER.text("Paying")


def test_calls_without_an_index_or_with_repeated_names_are_joined():
    first, second = tool_call("a", '{"x":', id="1"), tool_call("b", "", id="2")
    rest = {"id": "", "type": "function", "function": {"name": "a", "arguments": "1}"}}
    reply = assembled(events(*(delta(tool_calls=[call]) for call in (first, rest, second))))
    assert reply.message["tool_calls"] == [tool_call("a", '{"x":1}', id="1"), tool_call("b", "{}", id="2")]


def test_a_stream_reads_the_same_wherever_the_network_cuts_it():
    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    raw = events(
        delta(reasoning_content="想"), delta(reasoning_content="想"), delta(content="你好"), delta("stop"), usage
    )
    raw = (b": keep-alive\n\nevent: message\n" + raw + b"data:[DONE]\n\n").replace(b"\n", b"\r\n")
    whole = assembled(raw)
    assert (whole.message, whole.usage) == (assistant("你好", reasoning_content="想想"), Usage(5, 2))
    assert all(assembled(raw[:cut], raw[cut:]) == whole for cut in range(len(raw)))
    assert assembled(*(bytes([byte]) for byte in raw)) == whole


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 4}, Usage(9, 1, 4)),
        ({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 30}, Usage(9, 21)),
        ({"prompt_tokens": 9, "completion_tokens": -1, "prompt_tokens_details": {"cached_tokens": 99}}, Usage(9, 0, 9)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
    ],
)
def test_usage_in_each_dialect(reported, usage):
    assert read_openai_usage(reported) == usage


def _objects(keys, values):
    return st.dictionaries(st.sampled_from(keys.split()), values, max_size=4)


_ODD = st.sampled_from([None, "", "text", 0, 7, True, [], {}, ["x"], [{}], {"a": 1}, [{"type": "text"}]])
_FUNCTIONS = _objects("name arguments", _ODD)
_CALLS = st.lists(_objects("index id type function", _ODD | _FUNCTIONS), max_size=2)
_DELTAS = _objects("role content refusal reasoning tool_calls function_call audio name", _ODD | _CALLS | _FUNCTIONS)
_CHOICES = st.builds(
    lambda said, rest: {"delta": said, "message": said} | rest, _DELTAS, _objects("finish_reason logprobs delta", _ODD)
)
_FRAMES = st.fixed_dictionaries({"choices": st.lists(_CHOICES, min_size=1, max_size=1)}) | _ODD


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(_FRAMES, min_size=1, max_size=3), st.booleans())
def test_any_answer_is_a_storable_reply_or_a_provider_error(frames, is_stream):
    assembler = ReplyAssembler()
    try:
        assembler.add(ChatReader().feed(events(*frames)) if is_stream else ChatReader().whole(orjson.dumps(frames[0])))
    except (UpstreamFailed, Refusal):
        return
    message = assembler.reply(CALL, COUNTER).message
    assert message["role"] == "assistant"
    assert isinstance(message["content"], str | None)
    assert all(isinstance(call["id"], str) for call in message.get("tool_calls", ()))
    assert COUNTER.message(message) > 0
